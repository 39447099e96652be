// Loads, trains and evaluates models on one device, in one precision.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/backend/select.hpp>
#include <lathe/policy/table.hpp>
#include <lathe/train/callback.hpp>
#include <lathe/train/detail/device_work.hpp>
#include <lathe/train/model.hpp>
#include <lathe/train/planner.hpp>
#include <lathe/train/trackers/trackers.hpp>

namespace lathe {

struct Preview {
  Examples examples;
  std::optional<TextCodec> codec;  ///< to turn their ids back into text
};

/// A triple that this build lacks does not compile, and the error says what to use. Work that would not fit
/// in memory is refused before it starts, with the settings that would.
template <class Device, class Precision, class Parallelism = Single>
class Trainer {
  using Policies = decltype(detail::checked_triple<Device, Precision, Parallelism>());

 public:
  using Backend = BackendFor<typename Policies::Device, typename Policies::Precision>;
  using Model = lathe::Model<Backend>;

  /// Refuses wrong settings, and an output folder that is in use, before anything slow happens.
  explicit Trainer(TrainOptions options = {}) : options_(std::move(options)) {
    detail::check(options_);
    detail::check_trackers(options_);
    if (options_.output_dir.empty()) {
      detail::require_nothing_to_save(options_);
    } else {
      detail::FolderLock::require_free(options_.output_dir);
      detail::require_room_for_run(options_);
    }
  }

  const Backend& backend() const { return backend_; }

  /// From a folder or by Hub name. `method` is a Lora, an Adapter or Quantized; with none, every weight
  /// trains.
  Model load(std::string_view name, const Method& method = {}) const;

  /// Each `fit` calls them in the order in which they were added.
  void add_callback(Callback callback) { callbacks_.push_back(std::move(callback)); }

  /// A callback that only gets each step's metrics.
  void on_step(std::function<void(const StepMetrics&)> callback) {
    add_callback(detail::StepCallback{std::move(callback)});
  }

  /// Trains `model` in place. With an output folder, it writes metrics and checkpoints there, and saves the
  /// result. SIGTERM and Ctrl-C then wait for a checkpoint before they end the process, unless the program
  /// handles them itself.
  TrainResult fit(Model& model, const Dataset& data, const std::optional<Dataset>& held_out = {}) const;

  Evaluation evaluate(const Model& model, const Dataset& data) const;

  /// The tokens that `fit` would train that model on. It neither downloads nor loads weights.
  Preview preview(std::string_view name, const Dataset& data,
                  const std::optional<Adapter>& adapter = {}) const;

  /// The choices that `fit` would make, and the memory that it would take. Nor does this touch the weights.
  Plan plan(std::string_view name, const Method& method, const Dataset& data,
            const std::optional<Dataset>& held_out = {}) const;

  /// These follow a plan, whose rows are tokenised already.
  Model load(const Plan& plan) const;
  TrainResult fit(Model& model, const Plan& plan) const;
  Evaluation evaluate(const Model& model, const Plan& plan) const;

 private:
  Planner planner() const;
  TrainResult run(const Model& model, const Plan& plan) const;
  void require_usable(const Plan& plan, const Model* model) const;

  TrainOptions options_;
  Backend backend_;
  std::vector<Callback> callbacks_;
};

template <class D, class P, class Par>
auto Trainer<D, P, Par>::load(std::string_view name, const Method& method) const -> Model {
  const Planner plans = planner();
  return load(
      plans.loading(plans.open(name, method), {.spare = detail::HeldBytes::in(backend_.arena()).spare}));
}

template <class D, class P, class Par>
TrainResult Trainer<D, P, Par>::fit(Model& model, const Dataset& data,
                                    const std::optional<Dataset>& held_out) const {
  model.require_trainable();
  const Planner plans = planner();
  return fit(model, plans.over(plans.rows_to_train(model.files_, data, held_out), model.files_, model.recipe_,
                               detail::HeldBytes::in(model.backend().arena())));
}

template <class D, class P, class Par>
Evaluation Trainer<D, P, Par>::evaluate(const Model& model, const Dataset& data) const {
  const Planner plans = planner();
  return evaluate(model, plans.over({.evaluated = plans.tokenize(model.files_, data)}, model.files_,
                                    model.recipe_, detail::HeldBytes::in(model.backend().arena())));
}

template <class D, class P, class Par>
Preview Trainer<D, P, Par>::preview(std::string_view name, const Dataset& data,
                                    const std::optional<Adapter>& adapter) const {
  const Planner plans = planner();
  const detail::ModelFiles files = plans.open(name, adapter ? Method(*adapter) : Method()).files;
  return {plans.tokenize(files, data), files.codec};
}

template <class D, class P, class Par>
Plan Trainer<D, P, Par>::plan(std::string_view name, const Method& method, const Dataset& data,
                              const std::optional<Dataset>& held_out) const {
  return planner().training(name, method, data, held_out);
}

template <class D, class P, class Par>
auto Trainer<D, P, Par>::load(const Plan& plan) const -> Model {
  require_usable(plan, nullptr);
  return Model(backend_, plan.source_->files, plan.source_->new_lora, options_);
}

template <class D, class P, class Par>
TrainResult Trainer<D, P, Par>::fit(Model& model, const Plan& plan) const {
  if (!plan.rows_ || plan.rows_->trained.empty()) throw InputError("fit takes a plan for training");
  require_usable(plan, &model);
  model.require_trainable();
  model.trained_on_chats_ |= plan.rows_->trained.report().has_chats;
  if (options_.output_dir.empty()) return run(model, plan);

  model.require_savable_at(options_.output_dir, /*overwrite=*/true);
  const detail::DeferredSignals signals;
  const TrainResult result = run(model, plan);
  detail::DeferredSignals::deliver();
  return result;
}

template <class D, class P, class Par>
TrainResult Trainer<D, P, Par>::run(const Model& model, const Plan& plan) const {
  const detail::TokenizedRows& rows = *plan.rows_;
  const Schedule schedule = detail::schedule_for(options_, rows.sampler->steps_per_epoch());
  const Json settings = detail::run_settings(model.files_.name, model.recipe_, options_, plan, Par::name,
                                             rows.max_length, schedule.total_steps);
  options_.log(describe(plan));
  detail::DeviceWork<Backend> work(model, model.recipe_, rows, options_, plan, schedule,
                                   planner().rates_of(model.recipe_));

  std::optional<detail::RunFolder> folder;
  if (!options_.output_dir.empty()) {
    const Json identity =
        detail::model_identity(model.recipe_);  // now: its files may be gone by the first save
    folder.emplace(options_, settings, [&rows, identity] {
      return detail::inputs_identity(identity, rows.trained, rows.evaluated, rows.sampler->step_size());
    });
  }
  std::vector<Callback> callbacks = detail::trackers_for(options_);
  callbacks.insert(callbacks.end(), callbacks_.begin(), callbacks_.end());
  const detail::RunOutline outline{settings, schedule.total_steps, rows.sampler->steps_per_epoch(),
                                   !rows.evaluated.empty()};
  return detail::TrainingLoop(work, options_, outline, folder ? &*folder : nullptr, std::move(callbacks))
      .run();
}

template <class D, class P, class Par>
Evaluation Trainer<D, P, Par>::evaluate(const Model& model, const Plan& plan) const {
  if (!plan.rows_ || plan.rows_->evaluated.empty())
    throw InputError("evaluate takes a plan with rows to evaluate");
  require_usable(plan, &model);
  return *detail::evaluate_in_passes(model, plan.rows_->evaluated, options_, plan);
}

template <class D, class P, class Par>
Planner Trainer<D, P, Par>::planner() const {
  return Planner(options_, {std::string(D::name), std::string(P::name), std::string(Par::name)});
}

template <class D, class P, class Par>
void Trainer<D, P, Par>::require_usable(const Plan& plan, const Model* model) const {
  if (plan.device.value != D::name || plan.precision.value != P::name) {
    throw InputError(detail::cat("the plan is for ", plan.device.value, '/', plan.precision.value,
                                 ", but the trainer is ", D::name, '/', P::name));
  }
  if (model != nullptr && plan.source_) {
    const auto& [files, new_lora] = *plan.source_;
    const std::string planned = detail::cat(files.name, files.recipe(new_lora).method_text());
    const std::string given = detail::cat(model->files_.name, model->recipe_.method_text());
    if (planned != given) throw InputError(detail::cat("the plan is for ", planned, ", not for ", given));
  }
  plan.require_fit();
}

}  // namespace lathe
