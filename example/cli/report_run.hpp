// Reads a run's folder, whether the run has ended, was killed or is still going.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/io/json.hpp>
#include <lathe/train/metrics.hpp>

#include "report_curve.hpp"

namespace cli::reporting {

namespace fs = std::filesystem;

inline constexpr const char* metrics_file = "metrics.jsonl";
inline constexpr const char* settings_file = "lathe_settings.json";

struct Metric {
  Curve values{};
  Curve nulls{};  ///< the steps at which it was not finite

  std::optional<double> read(const lathe::JsonFields& line, const char* key, lathe::Index step) {
    if (!line.has(key)) {
      if (line.json().contains(key)) nulls.add({step, 0});
      return std::nullopt;
    }
    const auto value = line.get<double>(key);
    values.add({step, value});
    return value;
  }
};

/// The replies of evenly spaced evaluations, among them the first and the last.
class ReplyHistory {
 public:
  struct Round {
    lathe::Index step = 0;
    std::vector<lathe::SampleReply> replies{};
    lathe::Index number = 0;
  };

  void add(lathe::Index step, std::vector<lathe::SampleReply> replies) {
    if (rounds_.size() == most_rounds && rounds_.back().number % stride_ == 0) stride_ *= 2;
    std::erase_if(rounds_, [this](const Round& round) { return round.number % stride_ != 0; });
    rounds_.push_back({step, std::move(replies), seen_++});
  }

  const std::vector<Round>& rounds() const { return rounds_; }
  lathe::Index seen() const { return seen_; }

 private:
  static constexpr std::size_t most_rounds = 16;

  std::vector<Round> rounds_;
  lathe::Index seen_ = 0, stride_ = 1;
};

struct Run {
  fs::path folder{};  ///< absolute, and with no links
  std::string name{};
  lathe::Json settings = lathe::Json::object();
  std::optional<lathe::Index> total_steps{};

  lathe::Index steps = 0;
  std::optional<double> epochs{}, eval_loss_before{};
  Metric loss{}, eval_loss{}, learning_rate{}, grad_norm{}, tokens_per_second{}, peak_memory_bytes{};
  double tokens = 0;
  double timed_tokens = 0, seconds = 0;  ///< of the steps that have a speed
  double useful_seconds = 0;             ///< what those would take at the device's peak
  ReplyHistory replies{};
};

inline void add_replies(Run& run, const lathe::JsonFields& line) {
  const auto samples = line.get<std::vector<lathe::Json>>("samples", {});
  if (samples.empty()) return;
  const std::string where = line.where() + ": \"samples\"";
  std::vector<lathe::SampleReply> replies;
  replies.reserve(samples.size());
  for (const lathe::Json& sample : samples) {
    const lathe::JsonFields fields(sample, where);
    replies.push_back({fields.get<std::string>("prompt"), fields.get<std::string>("text")});
  }
  run.replies.add(run.steps, std::move(replies));
}

inline void add_step(Run& run, const lathe::JsonFields& line) {
  constexpr lathe::Index most_steps = lathe::Index{1} << 53;  // that a browser can count
  const auto step = line.get<lathe::Index>("step");
  if (step < 1 || step > most_steps)
    line.refuse("step", "must be from 1 to 2^53, not " + std::to_string(step));
  if (step <= run.steps) {
    line.refuse("step", "is " + std::to_string(step) + " after " + std::to_string(run.steps) +
                            "; does the file hold more than one run?");
  }
  if (!line.json().contains("loss")) line.refuse("loss", "is missing");

  if (run.steps == 0) run.eval_loss_before = run.eval_loss.read(line, "eval_loss_before", 0);
  run.steps = step;
  if (line.has("epoch")) run.epochs = line.get<double>("epoch");
  run.loss.read(line, "loss", step);
  run.eval_loss.read(line, "eval_loss", step);
  run.learning_rate.read(line, "learning_rate", step);
  run.grad_norm.read(line, "grad_norm", step);
  run.peak_memory_bytes.read(line, "peak_memory_bytes", step);
  const double speed = run.tokens_per_second.read(line, "tokens_per_second", step).value_or(0);
  const auto tokens = line.get<double>("tokens", 0);
  run.tokens += tokens;
  if (speed > 0) {
    run.timed_tokens += tokens;
    run.seconds += tokens / speed;
    run.useful_seconds += line.get<double>("mfu", 0) * tokens / speed;
  }
  add_replies(run, line);
}

/// Whether a last line with no line end is the start of a step, or the zeros that a power cut leaves.
inline bool is_cut_short(const std::string& line) {
  const bool is_one_line = line.find('\r') == std::string::npos;
  return line.ends_with('\0') || (line.starts_with('{') && is_one_line && !lathe::Json::accept(line));
}

/// A stream, not a mapping: a run that resumes makes the file shorter.
inline void read_metrics(Run& run, const fs::path& path, const lathe::Log& log) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw lathe::InputError(path.string() + ": cannot open: " + std::generic_category().message(errno));
  const auto place = [&path](lathe::Index number) {
    return path.string() + ": line " + std::to_string(number);
  };
  std::string line;
  for (lathe::Index number = 1; std::getline(file, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::string where = place(number);
    if (file.eof() && is_cut_short(line)) {
      log(where + " is unfinished, and is left out");
    } else {
      add_step(run, {lathe::parse_json(line, where), where});
    }
  }
  if (file.bad())
    throw lathe::Error(path.string() + ": cannot read: " + std::generic_category().message(errno));
  if (run.steps == 0) log(path.string() + ": has no steps yet");
}

inline void read_settings(Run& run, const fs::path& path, const lathe::Log& log) {
  if (std::error_code unknown; !fs::exists(path, unknown))
    return log(path.string() + ": is missing, so the report lacks this run's settings");
  const lathe::JsonFields settings(lathe::read_json(path), path.string());
  run.name = settings.get<std::string>("run_name", "");
  if (settings.has("total_steps")) run.total_steps = settings.get<lathe::Index>("total_steps");
  run.settings = settings.json();
  run.settings.erase("format_version");
}

inline void require_run_folder(const fs::path& folder) {
  const auto refusal = [&folder](const std::string& cause) {
    return lathe::InputError(folder.string() + ": " + cause);
  };
  const auto has_metrics = [](const fs::path& path) {
    std::error_code absent;
    return fs::exists(path / metrics_file, absent);
  };
  if (folder.empty()) throw lathe::InputError("the name of a run's folder must not be empty");
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (error) throw refusal("cannot open: " + error.message());
  if (!fs::is_directory(status)) throw refusal("is a file; name a run's output folder");
  if (fs::is_directory(folder / metrics_file, error)) throw refusal("its metrics.jsonl is a folder");
  if (has_metrics(folder)) return;

  const fs::directory_iterator inside(folder, error);
  if (error) throw refusal("cannot open: " + error.message());
  if (std::any_of(inside, {}, has_metrics))
    throw refusal("has no metrics.jsonl, but folders in it do: name " + (folder / "*" / "").string());
  if (has_metrics(folder / "..")) throw refusal("has no metrics.jsonl; name the run's folder above it");
  throw refusal("has no metrics.jsonl, so it is not the output folder of a run");
}

inline Run read_run(const fs::path& folder, const lathe::Log& log) {
  require_run_folder(folder);
  Run run;
  run.folder = fs::canonical(folder);
  read_metrics(run, folder / metrics_file, log);
  read_settings(run, folder / settings_file, log);
  if (run.name.empty()) run.name = run.folder.filename().string();
  return run;
}

}  // namespace cli::reporting
