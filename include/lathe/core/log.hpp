// Where the library says what a person should know: a row left out, a template substituted.
#pragma once

#include <functional>
#include <iostream>
#include <string_view>

namespace lathe {

/// Receives one message at a time, with no final newline.
using Log = std::function<void(std::string_view)>;

inline void log_to_stderr(std::string_view message) { std::cerr << message << '\n'; }

inline void log_nothing(std::string_view /*message*/) {}

}  // namespace lathe
