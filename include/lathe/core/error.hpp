// The two kinds of failure, and a way to compose their messages.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace lathe {

/// Something failed that the user's input did not cause: a full disk, a dead network. Exit status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong option, file or model. The message names the place and the cause. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// Streams the parts into one string.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

/// Streams a range's items into one string, with `separator` between them.
template <class Range>
std::string join(const Range& items, const char* separator = ", ") {
  std::ostringstream text;
  const char* before = "";
  for (const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return std::move(text).str();
}

}  // namespace detail
}  // namespace lathe
