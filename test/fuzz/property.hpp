// What the fuzz targets share. Any exception but an InputError escapes them, and so is a finding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>

#include <lathe/core/error.hpp>

namespace lathe::fuzz {

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

inline void require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "This does not hold: %s\n", property);
  std::abort();
}

/// What `make` gives, or nothing if it refuses its input with a message that holds `place`.
template <class Make>
auto unless_refused(std::string_view place, const Make& make) -> std::optional<decltype(make())> {
  try {
    return make();
  } catch (const InputError& error) {
    require(std::string_view(error.what()).find(place) != std::string_view::npos,
            "a refusal names its place");
    return std::nullopt;
  }
}

}  // namespace lathe::fuzz
