// What a run writes about itself: its settings, a line of metrics for each step, and its profile.
#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>

#include <lathe/io/json.hpp>
#include <lathe/train/callback.hpp>
#include <lathe/train/detail/output_folder.hpp>
#include <lathe/train/detail/run_settings.hpp>

namespace lathe::detail {

inline constexpr const char* metrics_file = "metrics.jsonl";

class RunRecord {
 public:
  /// Without `resumed_after`, the metrics start anew. The record of a run that it `replaces` is set aside
  /// until the new result is saved.
  RunRecord(const fs::path& folder, const Json& settings, std::optional<Index> resumed_after, bool replaces)
      : folder_(folder) {
    if (replaces && !has_entry(folder / earlier_settings)) {
      std::error_code none_to_keep;
      fs::rename(folder / metrics_file, folder / earlier_metrics, none_to_keep);
      fs::rename(folder / settings_file, folder / earlier_settings, none_to_keep);
      // Its presence tells an export that the new settings do not describe the result beside them.
      if (!has_entry(folder / earlier_settings)) write_json(folder / earlier_settings, Json::object());
    }
    write_json(folder / settings_file, settings);
    const fs::path path = folder / metrics_file;
    metrics_ = Descriptor::for_writing(path, O_APPEND, path);
    metrics_->cut_to(resumed_after ? bytes_through(path, *resumed_after) : 0);
  }

  /// Each line is written at once, so that `tail -f` follows the run.
  void append(const StepMetrics& step) const {
    metrics_->write(metrics_json(step).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) +
                    '\n');
  }

  /// Before a checkpoint, which must never be ahead of the metrics on the disk.
  void sync() const { metrics_->sync(); }

  void result_is_saved(const std::optional<Json>& profile) const {
    sync();
    std::error_code none_was_kept;
    if (profile) {
      write_json(folder_ / profile_file, *profile);
    } else if (has_entry(folder_ / earlier_settings)) {
      fs::remove(folder_ / profile_file, none_was_kept);
    }
    for (const char* name : {earlier_metrics, earlier_settings}) fs::remove(folder_ / name, none_was_kept);
  }

 private:
  /// Up to the first line of a later step, or to a last line that a kill left unfinished.
  static std::uint64_t bytes_through(const fs::path& path, Index step) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw Error(system_failure(path, "read"));
    std::uint64_t bytes = 0;
    for (std::string line; std::getline(file, line) && !file.eof(); bytes += line.size() + 1) {
      const Json values = Json::parse(line, nullptr, /*allow_exceptions=*/false);
      if (values.is_object() && values.value("step", Json()) > step) break;
    }
    return bytes;
  }

  static constexpr const char* earlier_metrics = "metrics.earlier.jsonl";
  static constexpr const char* earlier_settings = "lathe_settings.earlier.json";
  static constexpr const char* profile_file = "profile.json";

  fs::path folder_;
  std::optional<Descriptor> metrics_;
};

}  // namespace lathe::detail
