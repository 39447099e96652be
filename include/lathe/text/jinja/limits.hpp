// What a template may use. Templates come from strangers, so each resource has a bound.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include <lathe/core/error.hpp>

namespace lathe::detail::jinja {

inline constexpr std::size_t max_source_bytes = 1 << 20;
inline constexpr std::size_t max_name_bytes = 256;
inline constexpr int max_nesting = 64;  // tags and brackets open at once in the source
inline constexpr int max_depth = 512;   // tags, expressions, calls and nested values in progress
inline constexpr std::size_t max_steps = 10'000'000;  // real templates take about 100 for each turn
inline constexpr std::size_t max_text_bytes = 64 << 20;
inline constexpr std::size_t max_items = 1 << 22;
inline constexpr std::size_t max_range = 100'000;  // as in Jinja's sandbox
inline constexpr std::size_t max_memory_bytes = 256 << 20;

/// Throws the cause alone. ChatTemplate adds the template's name and the line.
[[noreturn]] inline void fail(std::initializer_list<std::string_view> parts) {
  std::string cause;
  for (const std::string_view part : parts) cause += part;
  throw InputError(cause);
}

/// Unlike a template's other failures, this one is never worth another try with other variables.
class LimitError : public InputError {
 public:
  using InputError::InputError;
};

[[noreturn]] inline void fail_limit(std::size_t limit, std::string_view unit) {
  throw LimitError(cat("the template exceeds the limit of ", limit, " ", unit));
}

/// Counts one level of recursion for as long as it lives.
class Descent {
 public:
  Descent(int& depth, int limit) : depth_(depth) {
    if (depth_ >= limit) fail_limit(limit, "levels of nesting");
    ++depth_;
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace lathe::detail::jinja
