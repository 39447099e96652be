// What a tracker is given, and what it must do with it.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/train/callback.hpp>

namespace lathe::detail::tracking {

/// All text in these two is UTF-8, and their times are Unix seconds.
struct TrackedRun {
  fs::path folder{};
  std::string id{}, name{};
  Json settings = Json::object();  ///< those that are set
  double started = 0;              ///< before any resume
};

struct TrackedStep {
  Index step = 0;  ///< 0 has the held-out loss before training
  double time = 0;
  std::vector<std::pair<std::string, double>> numbers{};  ///< finite, by their names in metrics.jsonl
  std::vector<SampleReply> samples{};
};

/// One tracker. Its members may block and throw: a Relay calls them on its own thread, and after a failure
/// starts again with `open`.
class Sink {
 public:
  struct Opened {
    Index last_step = 0;   ///< that the tracker has already
    std::string advice{};  ///< where the user finds the run
  };

  virtual ~Sink() = default;

  virtual Opened open(const TrackedRun& run) = 0;
  virtual void write(const std::vector<TrackedStep>& steps) = 0;
  virtual void close(Ending ending) = 0;

  /// Comes from another thread, and asks a call that is blocked to fail.
  virtual void cancel() noexcept {}
};

inline double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// "train/loss" or "eval/loss", as transformers names them for the trackers that group charts by folder.
inline std::string grouped_name(const std::string& name) {
  constexpr std::string_view held_out = "eval_";
  return name.starts_with(held_out) ? "eval/" + name.substr(held_out.size()) : "train/" + name;
}

inline std::string sample_name(std::size_t index) { return cat("samples/", index + 1); }

/// Bytes that are not UTF-8, as a path or a variable may have, become U+FFFD.
inline std::string dumped(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

inline std::string valid_utf8(const std::string& text) {
  return Json::parse(dumped(text)).get<std::string>();
}

/// A string as it is, and anything else as JSON.
inline std::string plain_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dumped(value);
}

/// At most `bytes` of UTF-8, in whole characters. An ellipsis marks a cut.
inline std::string shortened(std::string text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  constexpr std::string_view ellipsis = "...";
  std::size_t end = bytes - ellipsis.size();
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  text.resize(end);
  return text.append(ellipsis);
}

inline void make_tracker_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw Error(cat(folder.string(), ": cannot make the folder: ", error.message()));
}

}  // namespace lathe::detail::tracking
