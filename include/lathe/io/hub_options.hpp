// The options of resolve_model and resolve_adapter, apart from the HTTP client that they need.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <lathe/core/log.hpp>

namespace lathe {

struct DownloadProgress {
  std::string file{};
  std::uint64_t done = 0, total = 0;  ///< Bytes. A resumed download starts above 0.
};

struct HubOptions {
  bool weights = true;            ///< False fetches only the configuration and the tokenizer.
  std::string revision = "main";  ///< A branch, a tag or a commit.
  Log log = log_to_stderr;
  /// Called as bytes arrive; it may throw to cancel. Without it, `log` announces each large file.
  std::function<void(const DownloadProgress&)> progress{};
};

}  // namespace lathe
