// How a run describes itself: its settings, and a line of metrics for each step.
#pragma once

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <lathe/io/json.hpp>
#include <lathe/model/detail/recipe.hpp>
#include <lathe/train/choices.hpp>
#include <lathe/train/detail/check_options.hpp>
#include <lathe/train/detail/output_folder.hpp>
#include <lathe/train/metrics.hpp>
#include <lathe/train/options.hpp>

namespace lathe::detail {

inline constexpr int settings_format_version = 1;

template <class Value>
Json setting_json(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return value_names(value).at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_same_v<Value, fs::path>) {
    return value.string();
  } else if constexpr (requires { value.has_value(); }) {
    return value ? setting_json(*value) : Json();
  } else {
    return value;
  }
}

template <class Options>
void add_settings(Json& settings, const Options& options) {
  for_each_option(options, [&](std::string_view name, const auto& value, std::string_view /*help*/) {
    settings[std::string(name)] = setting_json(value);
  });
}

/// The options, with every one that was left open as it was settled.
inline Json run_settings(const std::string& model, const NetworkRecipe& recipe, const TrainOptions& options,
                         const Choices& choices, std::string_view parallelism, Index max_positions) {
  Json all{{"format_version", settings_format_version},
           {"model", model},
           {"method", !recipe.lora            ? "full"
                      : recipe.is_quantized() ? "qlora"
                                              : "lora"},
           {"quantization", recipe.is_quantized() ? Json(recipe.quantization_name()) : Json()},
           {"device", choices.device.value},
           {"precision", choices.precision.value},
           {"parallel", parallelism},
           {"threads", choices.threads.value}};
  if (recipe.adapter) all["adapter"] = recipe.adapter->string();
  add_settings(all, options);
  if (recipe.lora) add_settings(all, *recipe.lora);
  all["learning_rate"] = peak_learning_rate(options, recipe.lora.has_value());
  all["max_length"] = max_length_for(options, max_positions);
  all["micro_batch_tokens"] = choices.micro_batch_tokens.value;
  all["recompute"] = setting_json(choices.recompute.value);
  return all;
}

template <class Model>
std::string describe_run(const Model& model, Index rows, const Schedule& schedule) {
  Index all = 0, trained = 0;
  for (const auto& [name, parameter, aliases] : model.network().named_parameters()) {
    all += parameter.shape().elements();
    if (parameter.trainable()) trained += parameter.shape().elements();
  }
  const auto millions = [](Index count) { return cat(std::fixed, std::setprecision(2), count / 1e6, 'M'); };
  return cat("training ", millions(trained), " of ", millions(all), " parameters on ",
             model.backend().description(), ": ", rows, rows == 1 ? " row, " : " rows, ",
             schedule.total_steps, schedule.total_steps == 1 ? " step" : " steps");
}

/// An earlier result's metrics are set aside, and its settings left, until the new result has replaced it.
class RunRecord {
 public:
  RunRecord(const fs::path& folder, Json settings)
      : folder_(folder),
        path_(folder / "metrics.jsonl"),
        earlier_(folder / "metrics.earlier.jsonl"),
        settings_(std::move(settings)) {
    make_folder(folder);
    std::error_code none_to_keep;
    replaces_a_result_ = fs::exists(folder / settings_file, none_to_keep);
    if (replaces_a_result_ && !fs::exists(earlier_, none_to_keep)) {
      fs::rename(path_, earlier_, none_to_keep);
    }
    file_.open(path_);
    check();
  }

  void result_is_saved(const std::optional<Json>& profile) const {
    write_json(folder_ / settings_file, settings_);
    std::error_code none_was_kept;
    if (profile) {
      write_json(folder_ / profile_file, *profile);
    } else if (replaces_a_result_) {
      fs::remove(folder_ / profile_file, none_was_kept);
    }
    fs::remove(earlier_, none_was_kept);
  }

  /// Each line is flushed, so that `tail -f` follows the run.
  void append(const StepMetrics& step) {
    Json line;
    line["step"] = step.step;
    line["epoch"] = step.epoch;
    line["loss"] = step.loss;
    line["grad_norm"] = step.skipped ? Json() : Json(step.grad_norm);
    line["learning_rate"] = step.learning_rate;
    line["tokens"] = step.tokens;
    line["tokens_per_second"] = step.tokens_per_second();
    line["mfu"] = step.mfu;
    line["flops"] = step.flops;
    line["executed_flops"] = step.executed_flops;
    line["peak_memory_bytes"] = step.peak_memory_bytes;
    if (step.loss_scale) line["loss_scale"] = *step.loss_scale;
    if (step.evaluation) line["eval_loss"] = step.evaluation->loss;
    for (const auto& [prompt, text] : step.samples)
      line["samples"].push_back({{"prompt", prompt}, {"text", text}});
    file_ << line.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) << '\n' << std::flush;
    check();
  }

 private:
  void check() const {
    if (!file_) throw Error(cat(path_.string(), ": cannot write: ", std::strerror(errno)));
  }

  static constexpr const char* settings_file = "lathe_settings.json";
  static constexpr const char* profile_file = "profile.json";

  fs::path folder_, path_, earlier_;
  Json settings_;
  std::ofstream file_;
  bool replaces_a_result_ = false;
};

}  // namespace lathe::detail
