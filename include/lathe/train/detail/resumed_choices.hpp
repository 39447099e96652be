// A resumed run keeps what `auto` chose at its start, however much memory is free by then.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include <lathe/train/checkpoint/checkpoints.hpp>
#include <lathe/train/detail/decide.hpp>
#include <lathe/train/options.hpp>

namespace lathe::detail {

class ResumedChoices {
 public:
  /// What the user `asked` for comes first.
  ResumedChoices(const TrainOptions& options, bool trains, const FixedChoices& asked)
      : asked_(asked), fixed_(asked) {
    const std::optional<JsonFields> saved =
        trains && options.resume ? newest_settings(options.output_dir) : std::nullopt;
    if (!saved) return;
    if (!asked.precision) fixed_.precision = saved->get<std::string>("precision");
    if (!asked.micro_batch_tokens) fixed_.micro_batch_tokens = saved->get<Index>("micro_batch_tokens");
    const auto names = value_names(Recompute{});
    const auto named = std::ranges::find(names, saved->get<std::string>("recompute"));
    if (!asked.recompute && named != names.end())
      fixed_.recompute = static_cast<Recompute>(named - names.begin());
  }

  const FixedChoices& fixed() const { return fixed_; }

  Choices explained(Choices choices) const {
    constexpr const char* reason = "as before the resume";
    if (fixed_.precision != asked_.precision) choices.precision.reason = reason;
    if (fixed_.micro_batch_tokens != asked_.micro_batch_tokens) choices.micro_batch_tokens.reason = reason;
    if (fixed_.recompute != asked_.recompute) choices.recompute.reason = reason;
    return choices;
  }

 private:
  static std::optional<JsonFields> newest_settings(const fs::path& folder) {
    const Checkpoints checkpoints(folder);
    for (const Index step : checkpoints.steps()) {
      try {
        return read_manifest(checkpoints.path_of(step)).object("settings");
      } catch (const Error&) {
        continue;  // the run itself reports the damage
      }
    }
    return std::nullopt;
  }

  FixedChoices asked_, fixed_;
};

}  // namespace lathe::detail
