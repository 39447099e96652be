// A resumed run keeps what `auto` chose at its start, however much memory is free by then.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include <lathe/train/checkpoint/checkpoints.hpp>
#include <lathe/train/detail/decide.hpp>
#include <lathe/train/options.hpp>

namespace lathe::detail {

class ResumedChoices {
 public:
  /// What the user `asked` for comes first.
  ResumedChoices(const TrainOptions& options, bool trains, const FixedChoices& asked, const Ranks& ranks)
      : asked_(asked), fixed_(asked) {
    if (!trains || !options.resume) return;
    const Json saved = found_by_first(ranks, [&] { return newest_choices(options.output_dir); });
    if (saved.is_null()) return;
    if (!asked.precision) fixed_.precision = saved["precision"].get<std::string>();
    if (!asked.micro_batch_tokens) fixed_.micro_batch_tokens = saved["micro_batch_tokens"].get<Index>();
    const auto names = value_names(Recompute{});
    const auto named = std::ranges::find(names, saved["recompute"].get<std::string>());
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
  static Json newest_choices(const fs::path& folder) {
    const Checkpoints checkpoints(folder);
    for (const Index step : checkpoints.steps()) {
      try {
        const JsonFields settings = read_manifest(checkpoints.path_of(step)).object("settings");
        return {{"precision", settings.get<std::string>("precision")},
                {"micro_batch_tokens", settings.get<Index>("micro_batch_tokens")},
                {"recompute", settings.get<std::string>("recompute")}};
      } catch (const Error&) {
        continue;  // the run itself reports the damage
      }
    }
    return nullptr;
  }

  FixedChoices asked_, fixed_;
};

}  // namespace lathe::detail
