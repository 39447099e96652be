// Writes a run as a TensorBoard event file. The field numbers are those of TensorBoard's .proto files.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <ios>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/detail/descriptor.hpp>
#include <lathe/io/detail/protobuf.hpp>
#include <lathe/io/detail/record_framing.hpp>
#include <lathe/train/trackers/sink.hpp>

namespace lathe::detail::tracking {

/// TensorBoard renders text as Markdown. In a fence longer than any that it holds, text stays as it is.
inline std::string fenced(const std::string& text) {
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += fence;
  return cat(fence, '\n', text, '\n', fence, '\n');
}

/// Each `open` starts a file that gets the whole run, so no reader meets a step twice.
class TensorBoardSink : public Sink {
 public:
  Opened open(const TrackedRun& run) override {
    const fs::path folder = run.folder / "runs" / folder_name(run.name);
    make_tracker_folder(folder);
    retire_earlier_files(folder);
    const fs::path path = folder / cat("events.out.tfevents.", std::fixed, unix_seconds(), suffix);
    file_ = Descriptor::for_writing(path, O_TRUNC, path);

    constexpr int file_version = 3, session_log = 7, status = 1, start = 1;
    Proto settings;
    settings.message(summary_value, hyperparameters(run));
    settings.message(summary_value, text_value("settings", fenced(dumped(run.settings, 2))));
    // The start of a session makes a TensorBoard that is already running forget the earlier file's steps.
    file_->write(
        tf_record(event(0, run.started).text(file_version, "brain.Event:2").bytes()) +
        tf_record(event(0, run.started).message(session_log, Proto().integer(status, start)).bytes()) +
        tf_record(event(0, run.started).message(event_summary, settings).bytes()));
    return {.advice = cat("view the run with: tensorboard --logdir ", folder.parent_path())};
  }

  void write(const std::vector<TrackedStep>& steps) override {
    constexpr int simple_value = 2;
    std::string records;
    for (const TrackedStep& step : steps) {
      Proto summary;
      for (const auto& [name, number] : step.numbers) {
        summary.message(
            summary_value,
            Proto().text(value_tag, grouped_name(name)).real(simple_value, static_cast<float>(number)));
      }
      for (std::size_t i = 0; i < step.samples.size(); ++i) {
        const SampleReply& sample = step.samples[i];
        summary.message(summary_value,
                        text_value(sample_name(i), cat(fenced(sample.prompt), '\n', fenced(sample.text))));
      }
      records += tf_record(event(step.step, step.time).message(event_summary, summary).bytes());
    }
    file_->write(records);
  }

  void close(Ending /*ending*/) override { file_.reset(); }

 private:
  static constexpr std::string_view suffix = ".lathe";
  static constexpr int event_summary = 5, summary_value = 1, value_tag = 1, tensor_type = 1;

  static std::string folder_name(const std::string& run_name) {
    std::string name = shortened(run_name, 200);
    std::ranges::replace_if(name, [](unsigned char letter) { return letter < ' ' || letter == '/'; }, '_');
    return name.empty() || name == "." || name == ".." ? "run" : name;
  }

  /// They are emptied first and removed the next time: TensorBoard's Python reader never gets past a file
  /// that vanishes under it.
  static void retire_earlier_files(const fs::path& folder) {
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
      const std::string name = file.path().filename().string();
      if (!name.starts_with("events.out.tfevents.") || !name.ends_with(suffix)) continue;
      if (fs::is_empty(file.path())) {
        fs::remove(file.path());
      } else {
        fs::resize_file(file.path(), 0);
      }
    }
  }

  static Proto event(Index step, double time) {
    constexpr int wall_time = 1, step_number = 2;
    return Proto().real(wall_time, time).integer(step_number, step);
  }

  static Proto plugin_value(std::string_view tag, std::string_view plugin, const Proto& content,
                            const Proto& tensor) {
    constexpr int value_tensor = 8, metadata = 9, plugin_data = 1, plugin_name = 1, plugin_content = 2;
    const Proto data = Proto().text(plugin_name, plugin).message(plugin_content, content);
    return Proto()
        .text(value_tag, tag)
        .message(value_tensor, tensor)
        .message(metadata, Proto().message(plugin_data, data));
  }

  static Proto text_value(std::string_view tag, std::string_view markdown) {
    constexpr int string_type = 7, string_item = 8;
    return plugin_value(tag, "text", {},
                        Proto().integer(tensor_type, string_type).text(string_item, markdown));
  }

  static Proto hyperparameters(const TrackedRun& run) {
    constexpr int session_start = 3, entry = 1, start_time = 5, entry_key = 1, entry_value = 2;
    constexpr int number_value = 2, string_value = 3, bool_value = 4, float_type = 1, float_item = 5;
    Proto session;
    for (const auto& [name, setting] : run.settings.items()) {
      Proto value;
      if (setting.is_boolean()) {
        value.integer(bool_value, setting.get<bool>() ? 1 : 0);
      } else if (setting.is_number()) {
        value.real(number_value, setting.get<double>());
      } else {
        value.text(string_value, plain_text(setting));
      }
      session.message(entry, Proto().text(entry_key, name).message(entry_value, value));
    }
    return plugin_value("_hparams_/session_start_info", "hparams",
                        Proto().message(session_start, session.real(start_time, run.started)),
                        Proto().integer(tensor_type, float_type).real(float_item, 0.0F));
  }

  std::optional<Descriptor> file_;
};

}  // namespace lathe::detail::tracking
