// Writes a run as the Weights & Biases client does when it is offline, for `wandb sync` to upload. The field
// numbers are those of the client's wandb_internal.proto.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <iomanip>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include <lathe/io/detail/descriptor.hpp>
#include <lathe/io/detail/hub_settings.hpp>
#include <lathe/io/detail/protobuf.hpp>
#include <lathe/io/detail/record_framing.hpp>
#include <lathe/train/trackers/sink.hpp>

namespace lathe::detail::tracking {

/// Each `open` replaces the run's file with one that gets the whole run.
class WandbSink : public Sink {
 public:
  Opened open(const TrackedRun& run) override {
    const fs::path folder = run_folder(run);
    make_tracker_folder(folder / "files");
    const fs::path path = folder / cat("run-", run.id, ".wandb");
    fs::remove(path.string() + ".synced");  // with which `wandb sync` would skip the new steps
    fs::remove(path);
    file_ = Descriptor::for_writing(path, O_EXCL, path);
    framing_ = {};
    records_ = 0;
    started_ = run.started;

    constexpr int run_record = 17, run_id = 1, config = 4, display_name = 8, start_time = 17, seconds = 1;
    Proto record = place_;
    record.text(run_id, run.id).text(display_name, run.name).message(config, items(run.settings));
    record.message(start_time, Proto().integer(seconds, static_cast<std::int64_t>(run.started)));
    add(run_record, record);
    file_->write(framing_.take());
    return {.advice = cat("upload the run with: wandb sync ", folder)};
  }

  void write(const std::vector<TrackedStep>& steps) override {
    constexpr int history_record = 2, summary_record = 3, history_step = 2, step_number = 1;
    Json latest = Json::object();
    for (const TrackedStep& step : steps) {
      Json row{{"_step", step.step}, {"_timestamp", step.time}, {"_runtime", step.time - started_}};
      for (const auto& [name, number] : step.numbers) row[grouped_name(name)] = number;
      for (std::size_t i = 0; i < step.samples.size(); ++i) {
        row[sample_name(i) + "/prompt"] = step.samples[i].prompt;
        row[sample_name(i) + "/text"] = step.samples[i].text;
      }
      add(history_record, items(row).message(history_step, Proto().integer(step_number, step.step)));
      latest.update(row);
    }
    add(summary_record, items(latest));
    file_->write(framing_.take());
  }

  void close(Ending ending) override {
    constexpr int exit_record = 18, exit_code = 1, runtime = 2;
    const int code = ending == Ending::failed ? 1 : ending == Ending::interrupted ? 255 : 0;
    const auto seconds = static_cast<std::int64_t>(unix_seconds() - started_);
    add(exit_record, Proto().integer(exit_code, code).integer(runtime, seconds));
    file_->write(framing_.take());
    file_.reset();
  }

 private:
  /// The fields of a run's record that say where it belongs.
  static Proto place_from_environment() {
    constexpr int entity = 2, project = 3, group = 6, job_type = 7, notes = 9, tag = 10;
    Proto place;
    place.text(project, valid_utf8(environment_text({"WANDB_PROJECT"}, "lathe")));
    place.text(entity, valid_utf8(environment_text({"WANDB_ENTITY"})));
    place.text(group, valid_utf8(environment_text({"WANDB_RUN_GROUP"})));
    place.text(job_type, valid_utf8(environment_text({"WANDB_JOB_TYPE"})));
    place.text(notes, valid_utf8(environment_text({"WANDB_NOTES"})));
    std::istringstream tags(valid_utf8(environment_text({"WANDB_TAGS"})));
    for (std::string text; std::getline(tags, text, ',');) {
      if (const std::string trimmed = trim_blanks(text); !trimmed.empty()) place.text(tag, trimmed);
    }
    return place;
  }

  /// A resumed run keeps its folder.
  static fs::path run_folder(const TrackedRun& run) {
    const fs::path parent = run.folder / "wandb";
    make_tracker_folder(parent);
    for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
      if (entry.path().string().ends_with(run.id)) return entry.path();
    }
    const auto started = static_cast<std::time_t>(run.started);
    std::tm utc{};
    ::gmtime_r(&started, &utc);
    return parent / cat("offline-run-", std::put_time(&utc, "%Y%m%d_%H%M%S"), '-', run.id);
  }

  /// A config, a row of history and a summary all list their values in this way.
  static Proto items(const Json& values) {
    constexpr int item = 1, key = 1, value_json = 16;
    Proto list;
    for (const auto& [name, value] : values.items())
      list.message(item, Proto().text(key, name).text(value_json, dumped(value)));
    return list;
  }

  void add(int kind, const Proto& content) {
    constexpr int record_number = 1;
    framing_.add(Proto().integer(record_number, ++records_).message(kind, content).bytes());
  }

  Proto place_ = place_from_environment();
  std::optional<Descriptor> file_;
  WandbFraming framing_;
  std::int64_t records_ = 0;
  double started_ = 0;
};

}  // namespace lathe::detail::tracking
