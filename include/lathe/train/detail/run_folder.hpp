// A run's output folder, from before its first step until its result is saved.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/detail/hub_settings.hpp>
#include <lathe/train/checkpoint/checkpoints.hpp>
#include <lathe/train/checkpoint/identity.hpp>
#include <lathe/train/checkpoint/run_state.hpp>
#include <lathe/train/detail/folder_lock.hpp>
#include <lathe/train/detail/run_record.hpp>

namespace lathe::detail {

/// Refuses a folder in which the run would destroy something, or mix its files with another run's.
inline void require_room_for_run(const TrainOptions& options) {
  const fs::path& folder = options.output_dir;
  const Checkpoints checkpoints(folder);
  if (const std::vector<Index> steps = checkpoints.steps(); !steps.empty()) {
    if (options.resume || (options.overwrite_output_dir && checkpoints.can_be_replaced())) return;
    throw InputError(
        cat(checkpoints.path_of(steps.front()).string(),
            ": is of an earlier run; pass --resume to go on from it, or to start again, ",
            checkpoints.can_be_replaced() ? "pass --overwrite-output-dir" : "move the checkpoints away",
            " or choose another output folder"));
  }
  if (options.resume && !options.overwrite_output_dir && holds_a_result(folder)) {
    throw InputError(cat(folder.string(), ": holds a result, and no checkpoint to resume; choose another ",
                         "output folder, or pass --overwrite-output-dir"));
  }
  const bool has_others_metrics = has_entry(folder / metrics_file) && !has_entry(folder / settings_file);
  require_free_folder(folder, options.overwrite_output_dir || (options.resume && !has_others_metrics));
}

/// It borrows the options. Every rank has one and makes the same calls, and the first keeps the books.
class RunFolder {
 public:
  /// `inputs` identifies the model and the data, which takes time, so it is called only for a checkpoint.
  /// Nothing in the folder changes if the run is refused.
  RunFolder(const TrainOptions& options, Json settings, std::function<Json()> inputs, const Ranks& ranks = {})
      : options_(options),
        settings_(std::move(settings)),
        identify_inputs_(std::move(inputs)),
        ranks_(ranks),
        checkpoints_(options.output_dir, ranks) {
    const fs::path& folder = options.output_dir;
    ranks.on_first([&] {
      make_folder(folder);
      lock_.emplace(folder);
      require_room_for_run(options);
    });
    require_shared(FolderLock::path_in(folder), ranks);
    bool replaces_a_run = false;
    ranks.on_first([&] {
      replaces_a_run = holds_a_result(folder) || !checkpoints_.steps().empty();
      if (!options.resume) set_earlier_checkpoints_aside();
    });
    if (const std::optional<Index> step = checkpoints_.newest_sound(options.log)) resume(*step);
    ranks.on_first([&] {
      checkpoints_.remove_leftovers(/*with_files=*/true);
      record_.emplace(folder, settings_, resumed_ ? std::optional(resumed_->steps_reported()) : std::nullopt,
                      replaces_a_run && !resumed_);
    });
  }

  const std::optional<RunState>& resumed() const { return resumed_; }
  fs::path checkpoint_of(Index step) const { return checkpoints_.path_of(step); }

  void record(const StepMetrics& step) const {
    if (record_) record_->append(step);
  }

  /// `write_tensors(folder)` saves the model and the optimizer. False if the step had its checkpoint already,
  /// which then only gets the new state.
  bool save(const RunState& state, const std::function<void(const fs::path&)>& write_tensors) {
    if (record_) record_->sync();
    Json content{{"state", state_json(state)}, {"settings", settings_}, {"inputs", inputs()}};
    const fs::path path = checkpoints_.path_of(state.step);
    if (ranks_.any(ranks_.is_first() && has_entry(path))) {
      ranks_.on_first([&] {
        content["files"] = read_manifest(path).get<Json>("files");
        write_manifest(path, content);
      });
      return false;
    }
    checkpoints_.add(state.step, std::move(content), [&](const fs::path& staging) {
      write_tensors(staging);
      ranks_.on_first([&] { write_json(staging / settings_file, settings_); });
    });
    return true;
  }

  void remove(Index step) const {
    ranks_.on_first([&] { checkpoints_.remove(step); });
  }

  void apply_limit(const RunState& state) const {
    if (!options_.save_total_limit) return;
    ranks_.on_first([&] {
      checkpoints_.keep_only(*options_.save_total_limit,
                             state.best ? std::optional(state.best->step) : std::nullopt);
    });
  }

  void result_is_saved(const std::optional<Json>& profile) const {
    ranks_.on_first([&] {
      record_->result_is_saved(profile);
      if (options_.overwrite_output_dir || resumed_) checkpoints_.remove_earlier();
    });
  }

 private:
  const Json& inputs() {
    if (inputs_.is_null()) inputs_ = identify_inputs_();
    return inputs_;
  }

  void set_earlier_checkpoints_aside() const {
    for (const Index step : checkpoints_.steps()) {
      const fs::path path = checkpoints_.path_of(step);
      for (const char* name : {"model", "adapter"}) {
        if (std::error_code other; fs::equivalent(expand_home(settings_.value(name, "")), path, other))
          throw InputError(cat(path.string(), ": is this run's ", name,
                               ", and overwriting would remove it; choose another output folder"));
      }
    }
    checkpoints_.set_all_aside(options_.log);
  }

  void resume(Index step) {
    const fs::path path = checkpoints_.path_of(step);
    const JsonFields manifest = read_manifest(path);
    RunState state = state_from(manifest.object("state"));
    if (state.step != step)
      throw InputError(
          cat(path.string(), ": holds step ", state.step, ", so its name must end in that number"));
    const Json saved = manifest.get<Json>("settings");
    require_the_same_run(path, saved, manifest.get<Json>("inputs"), step);

    ranks_.on_first([&] {
      for (const Index later : checkpoints_.steps()) {
        if (later > step) checkpoints_.set_aside(later, options_.log);
      }
    });
    options_.log(cat("resuming from ", path.string()));
    for (const char* name : {"device", "precision", "attn_impl", "micro_batch_tokens",
                             "per_device_train_batch_size", "parallel", "world_size"}) {
      if (const Json then = saved.value(name, settings_[name]); then != settings_[name])
        options_.log(
            cat(name, " was ", then.dump(), ", so the steps may round otherwise than an unbroken run's"));
    }
    if (state.best && state.best->step != step) forget_if_unsound(state.best);
    if (options_.load_best_model_at_end && state.lowest_loss && !state.best)
      options_.log("the best model will be chosen among the evaluations from here on");
    resumed_ = std::move(state);
  }

  void require_the_same_run(const fs::path& path, const Json& settings, const Json& saved_inputs,
                            Index step) {
    Differences differences;
    differences.in_settings(settings, settings_);
    if (differences.all().empty())
      differences.in_inputs(saved_inputs, inputs());  // a setting may change them
    if (!differences.all().empty()) {
      throw InputError(cat(path.string(), ": cannot be resumed: ", join(differences.all(), "; "),
                           ". For a new run, choose another output folder"));
    }
    if (const Index total = settings_["total_steps"].get<Index>(); step > total)
      throw InputError(cat(path.string(), ": cannot be resumed: the run now has only ", total, " steps"));
  }

  void forget_if_unsound(std::optional<BestCheckpoint>& best) const {
    try {
      verify(checkpoints_.path_of(best->step), ranks_);
    } catch (const Error& damage) {
      options_.log(cat("the best checkpoint so far is lost: ", damage.what()));
      best.reset();
    }
  }

  const TrainOptions& options_;
  Json settings_, inputs_;
  std::function<Json()> identify_inputs_;
  Ranks ranks_;
  std::optional<FolderLock> lock_;
  Checkpoints checkpoints_;
  std::optional<RunState> resumed_;
  std::optional<RunRecord> record_;
};

}  // namespace lathe::detail
