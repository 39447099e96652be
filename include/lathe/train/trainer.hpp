// The one training loop.
#pragma once

#include <chrono>
#include <cmath>
#include <functional>
#include <iomanip>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/backend/select.hpp>
#include <lathe/data/sampler.hpp>
#include <lathe/optim/optimizer.hpp>
#include <lathe/policy/table.hpp>
#include <lathe/train/detail/run_record.hpp>
#include <lathe/train/model.hpp>
#include <lathe/train/step.hpp>

namespace lathe {

struct Preview {
  std::vector<Example> examples;
  std::optional<TextCodec> codec;  ///< to turn their ids back into text
};

/// A triple that this build lacks does not compile, and the error says what to use.
template <class Device, class Precision, class Parallelism = Single>
class Trainer {
  using Policies = decltype(detail::checked_triple<Device, Precision, Parallelism>());

 public:
  using Backend = BackendFor<typename Policies::Device, typename Policies::Precision>;
  using Model = lathe::Model<Backend>;

  /// Refuses wrong settings, and an output folder that is in use, before anything slow happens.
  explicit Trainer(TrainOptions options = {}) : options_(std::move(options)) {
    detail::check(options_);
    if (!options_.output_dir.empty())
      detail::require_free_folder(options_.output_dir, options_.overwrite_output_dir);
  }

  const Backend& backend() const { return backend_; }

  /// From a folder or by Hub name: to train every weight, a new LoRA, or an existing adapter.
  Model load(std::string_view name) const { return open(name, {}, {}); }
  Model load(std::string_view name, const Lora& lora) const { return open(name, lora, {}); }
  Model load(std::string_view name, const Adapter& adapter) const { return open(name, {}, adapter); }

  /// `callback` gets each step's metrics.
  void on_step(std::function<void(const StepMetrics&)> callback) { on_step_.push_back(std::move(callback)); }

  /// Trains `model` in place. With an output folder, it writes metrics there, and saves the result.
  TrainResult fit(Model& model, const Dataset& data, const std::optional<Dataset>& held_out = {}) const;

  Evaluation evaluate(const Model& model, const Dataset& data) const {
    return evaluate(model, tokenize(model, data));
  }

  /// The tokens that `fit` would train that model on. It neither downloads nor loads weights.
  Preview preview(std::string_view name, const Dataset& data,
                  const std::optional<Adapter>& adapter = {}) const;

 private:
  using Examples = std::vector<Example>;

  Model open(std::string_view name, const std::optional<Lora>& lora,
             const std::optional<Adapter>& adapter) const;
  Examples tokenize(const Model& model, const Dataset& data) const;
  Evaluation evaluate(const Model& model, const Examples& examples) const;
  TrainResult train(Model& model, const Examples& examples, const Examples& held_out) const;
  StepMetrics step(Model& model, Optimizer<Backend>& optimizer, const std::vector<Batch>& batches,
                   StepMetrics planned) const;
  Json settings(const Model& model, double learning_rate) const;

  TrainOptions options_;
  Backend backend_;
  std::vector<std::function<void(const StepMetrics&)>> on_step_;
};

template <class D, class P, class Par>
auto Trainer<D, P, Par>::open(std::string_view name, const std::optional<Lora>& lora,
                              const std::optional<Adapter>& adapter) const -> Model {
  if (lora) detail::check(*lora);
  return Model(backend_, detail::ModelFiles::open(name, adapter, options_), lora, options_);
}

template <class D, class P, class Par>
Preview Trainer<D, P, Par>::preview(std::string_view name, const Dataset& data,
                                    const std::optional<Adapter>& adapter) const {
  const auto files = detail::ModelFiles::open(name, adapter, options_);
  return {files.tokenize(data, make_network<Backend>(files.config), options_), files.codec};
}

template <class D, class P, class Par>
auto Trainer<D, P, Par>::tokenize(const Model& model, const Dataset& data) const -> Examples {
  return model.files_.tokenize(data, model.network(), options_);
}

template <class D, class P, class Par>
Evaluation Trainer<D, P, Par>::evaluate(const Model& model, const Examples& examples) const {
  const Index rows = options_.per_device_eval_batch_size.value_or(options_.per_device_train_batch_size);
  const Evaluation result = lathe::evaluate(model.backend(), model.network(), examples, rows);
  if (!std::isfinite(result.loss))
    throw Error("the evaluation loss is not finite: the model's activations overflow");
  return result;
}

template <class D, class P, class Par>
TrainResult Trainer<D, P, Par>::fit(Model& model, const Dataset& data,
                                    const std::optional<Dataset>& held_out) const {
  const bool splits = options_.val_set_size > 0;
  if (splits && held_out) throw InputError("give val_set_size or evaluation data, not both");
  if (!splits && !held_out && (options_.eval_steps > 0 || options_.per_device_eval_batch_size)) {
    throw InputError(detail::cat(options_.eval_steps > 0 ? "eval_steps" : "per_device_eval_batch_size",
                                 " has no effect without val_set_size or evaluation data"));
  }
  if (!options_.output_dir.empty())
    model.require_savable_at(options_.output_dir, options_.overwrite_output_dir);

  Examples examples = tokenize(model, data);
  Examples held_out_examples = held_out ? tokenize(model, *held_out) : Examples{};
  if (splits) {  // only now, so that every held-out row is usable
    auto parts = detail::split_rows(std::move(examples), options_.val_set_size, options_.seed, data.name());
    examples = std::move(parts.first);
    held_out_examples = std::move(parts.second);
  }
  model.trained_on_chats_ |= data.has_chats();
  return train(model, examples, held_out_examples);
}

template <class D, class P, class Par>
TrainResult Trainer<D, P, Par>::train(Model& model, const Examples& examples,
                                      const Examples& held_out) const {
  const Sampler sampler(std::ssize(examples),
                        {options_.per_device_train_batch_size, options_.gradient_accumulation_steps,
                         options_.shuffle, options_.seed});
  const Schedule schedule = detail::schedule_for(options_, sampler.steps_per_epoch());
  const double peak_rate = options_.learning_rate.value_or(model.lora() ? 2e-4 : 5e-5);
  std::optional<detail::RunRecord> record;
  if (!options_.output_dir.empty()) record.emplace(options_.output_dir, settings(model, peak_rate));
  options_.log(detail::describe_run(model, std::ssize(examples), schedule));
  Optimizer<Backend> optimizer(model.backend(), model.network().named_parameters(),
                               AdamW{options_.adam_beta1, options_.adam_beta2, options_.adam_epsilon,
                                     options_.weight_decay, options_.max_grad_norm});

  TrainResult result{.steps = schedule.total_steps};
  if (!held_out.empty()) {
    result.before = evaluate(model, held_out);
    options_.log(detail::cat("held-out loss before training: ", std::fixed, std::setprecision(4),
                             result.before->loss));
  }
  for (Index done = 0; done < schedule.total_steps; ++done) {
    std::vector<Batch> batches;
    for (const auto& rows : sampler.micro_batches(done)) batches.push_back(collate(examples, rows));
    StepMetrics metrics = step(model, optimizer, batches,
                               {.step = done + 1,
                                .total_steps = schedule.total_steps,
                                .epoch = static_cast<double>(done + 1) / sampler.steps_per_epoch(),
                                .learning_rate = peak_rate * schedule.factor(done)});

    const bool is_due = metrics.step == schedule.total_steps ||
                        (options_.eval_steps > 0 && metrics.step % options_.eval_steps == 0);
    if (is_due && !held_out.empty()) result.after = metrics.evaluation = evaluate(model, held_out);
    if (record) record->append(metrics);
    for (const auto& callback : on_step_) callback(metrics);
    result.tokens += metrics.tokens;
    result.seconds += metrics.seconds;
    result.last_loss = metrics.loss;
  }
  if (record) {
    model.save(options_.output_dir, {.overwrite = true});
    record->result_is_saved();
  }
  return result;
}

/// Makes the update that `planned` describes, and fills in the rest of its metrics.
template <class D, class P, class Par>
StepMetrics Trainer<D, P, Par>::step(Model& model, Optimizer<Backend>& optimizer,
                                     const std::vector<Batch>& batches, StepMetrics planned) const {
  const Backend& backend = model.backend();
  const auto start = std::chrono::steady_clock::now();
  const RandomKey random = RandomKey(options_.seed).fork("dropout").fork(planned.step);
  const auto loss = accumulate_gradients(backend, model.network(), batches, random);
  const auto norm = optimizer.step(planned.learning_rate);

  planned.loss = values_of(backend, loss).front();
  planned.grad_norm = values_of(backend, norm).front();
  if (!std::isfinite(planned.loss) || !std::isfinite(planned.grad_norm)) {
    throw Error(detail::cat("training diverged at step ", planned.step, " (loss ", planned.loss,
                            ", gradient norm ", planned.grad_norm,
                            "), so no model was saved; try a lower learning rate"));
  }
  for (const Batch& batch : batches) planned.tokens += std::ssize(batch.tokens);
  planned.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  planned.peak_memory_bytes = backend.peak_memory_bytes();
  return planned;
}

template <class D, class P, class Par>
Json Trainer<D, P, Par>::settings(const Model& model, double learning_rate) const {
  Json all{{"format_version", detail::settings_format_version},
           {"model", model.files_.name},
           {"method", model.lora() ? "lora" : "full"},
           {"device", D::name},
           {"precision", P::name},
           {"parallel", Par::name}};
  detail::add_settings(all, options_);
  if (model.lora()) detail::add_settings(all, *model.lora());
  all["learning_rate"] = learning_rate;
  all["max_length"] = detail::max_length_for(options_, model.network().max_positions());
  return all;
}

}  // namespace lathe
