// The one training loop.
#pragma once

#include <chrono>
#include <cmath>
#include <functional>
#include <iomanip>
#include <optional>
#include <span>
#include <vector>

#include <lathe/optim/loss_scale.hpp>
#include <lathe/optim/optimizer.hpp>
#include <lathe/train/detail/profiler.hpp>
#include <lathe/train/detail/rehearsal.hpp>
#include <lathe/train/detail/run_record.hpp>
#include <lathe/train/model.hpp>
#include <lathe/train/plan.hpp>
#include <lathe/train/step.hpp>

namespace lathe::detail {

template <Backend B>
const char* overflow_advice(const B& backend) {
  return backend.element() == Element::f16 ? "; fp16 ends at 65504, so try --precision bf16" : "";
}

template <Backend B>
Evaluation evaluate_in_passes(const Model<B>& model, std::span<const Example> examples,
                              const TrainOptions& options, const Choices& choices) {
  Evaluation all;
  for (const RowIds& rows : passes_over_all(
           sizes_of(examples), {evaluation_batch_rows(options), choices.micro_batch_tokens.value})) {
    const Evaluation part = evaluate(model.backend(), model.network(),
                                     examples.subspan(rows.front(), rows.size()), std::ssize(rows));
    all.loss += part.loss * part.tokens;
    all.tokens += part.tokens;
  }
  if (!std::isfinite(all.loss)) {
    throw Error(cat("the evaluation loss is not finite: the model's activations overflow",
                    overflow_advice(model.backend())));
  }
  return {all.loss / all.tokens, all.tokens};
}

/// It borrows all its arguments.
template <Backend B>
class TrainingLoop {
 public:
  TrainingLoop(const Model<B>& model, const TokenizedRows& rows, const TrainOptions& options,
               const Choices& choices, FlopRates rates)
      : model_(model),
        rows_(rows),
        options_(options),
        choices_(choices),
        rates_(rates),
        sizes_(sizes_of(rows.trained)),
        sampler_(sampler_for(options, std::ssize(rows.trained))),
        schedule_(schedule_for(options, sampler_.steps_per_epoch())),
        optimizer_(model.backend(), model.network().named_parameters(),
                   AdamW{options.adam_beta1, options.adam_beta2, options.adam_epsilon, options.weight_decay,
                         options.max_grad_norm}) {}

  TrainResult run(const std::function<void(const StepMetrics&)>& report);

  std::optional<Json> profile() const {
    return options_.profile ? std::optional<Json>(std::in_place, profiler_.json()) : std::nullopt;
  }

 private:
  std::vector<Batch> batches_of(Index step) const;
  StepMetrics take_step(Index done, double peak_flops);
  void judge(StepMetrics& step);

  const Model<B>& model_;
  const TokenizedRows& rows_;
  const TrainOptions& options_;
  const Choices& choices_;
  FlopRates rates_;
  std::vector<RowSize> sizes_;
  Sampler sampler_;
  Schedule schedule_;
  Optimizer<B> optimizer_;
  LossScale loss_scale_;
  Profiler profiler_;
};

template <Backend B>
TrainResult TrainingLoop<B>::run(const std::function<void(const StepMetrics&)>& report) {
  options_.log(describe_run(model_, std::ssize(sizes_), schedule_));
  const double peak_flops = model_.backend().peak_flops();
  if (model_.backend().element() == Element::f16) {
    Index targets = 0;
    for (const Batch& batch : batches_of(0)) targets += std::ssize(batch.target_ids);
    loss_scale_ = LossScale::dynamic(targets);
  }

  TrainResult result{.steps = schedule_.total_steps};
  const auto evaluate_held_out = [&] {
    return evaluate_in_passes(model_, rows_.evaluated, options_, choices_);
  };
  if (!rows_.evaluated.empty()) {
    result.before = evaluate_held_out();
    options_.log(
        cat("held-out loss before training: ", std::fixed, std::setprecision(4), result.before->loss));
  }
  bool has_updated = false;
  for (Index done = 0; done < schedule_.total_steps; ++done) {
    StepMetrics step = take_step(done, peak_flops);
    judge(step);
    const bool is_due =
        step.step == step.total_steps || (options_.eval_steps > 0 && step.step % options_.eval_steps == 0);
    if (is_due && !rows_.evaluated.empty()) result.after = step.evaluation = evaluate_held_out();
    report(step);
    has_updated |= !step.skipped;
    result.tokens += step.tokens;
    result.seconds += step.seconds;
    result.last_loss = step.loss;
  }
  if (!has_updated) {
    throw Error(cat("the gradients overflowed in every step, so nothing was trained and no model was saved",
                    overflow_advice(model_.backend())));
  }
  if (options_.profile) options_.log(profiler_.table());
  return result;
}

template <Backend B>
std::vector<Batch> TrainingLoop<B>::batches_of(Index step) const {
  const PassLimits limits{options_.per_device_train_batch_size, choices_.micro_batch_tokens.value};
  std::vector<Batch> batches;
  for (const RowIds& rows : passes_of_step(sizes_, sampler_, step, limits))
    batches.push_back(collate(rows_.trained, rows));
  return batches;
}

template <Backend B>
StepMetrics TrainingLoop<B>::take_step(Index done, double peak_flops) {
  const B& backend = model_.backend();
  StepMetrics step{
      .step = done + 1,
      .total_steps = schedule_.total_steps,
      .epoch = static_cast<double>(done + 1) / sampler_.steps_per_epoch(),
      .learning_rate = peak_learning_rate(options_, model_.lora().has_value()) * schedule_.factor(done)};
  const double flops_before = backend.flops();
  const auto start = std::chrono::steady_clock::now();
  std::optional<Profiler::Step> profiled;
  // The first step also pays for the first touch of every page.
  if (options_.profile && (done > 0 || step.total_steps == 1)) profiled.emplace(profiler_);

  const std::vector<Batch> batches = batches_of(done);
  const RandomKey random = RandomKey(options_.seed).fork("dropout").fork(step.step);
  const auto loss = accumulate_gradients(backend, model_.network(), batches, random,
                                         {choices_.recompute.value, loss_scale_.value()});
  const auto norm = optimizer_.step(step.learning_rate, loss_scale_.value());
  step.loss = values_of(backend, loss).front();
  step.grad_norm = values_of(backend, norm).front();

  profiled.reset();
  step.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  for (const Batch& batch : batches) {
    step.tokens += std::ssize(batch.tokens);
    step.flops += rates_.of(batch);
  }
  step.executed_flops = backend.flops() - flops_before;
  step.mfu = step.flops / step.seconds / peak_flops;
  step.peak_memory_bytes = backend.peak_memory_bytes();
  return step;
}

/// Ends a run that has diverged. In fp16, gradients that overflow only cost their step.
template <Backend B>
void TrainingLoop<B>::judge(StepMetrics& step) {
  if (loss_scale_.is_dynamic()) step.loss_scale = loss_scale_.value();
  step.skipped = !std::isfinite(step.grad_norm);
  if (!std::isfinite(step.loss) || !loss_scale_.update(!step.skipped)) {
    throw Error(cat("training diverged at step ", step.step, " (loss ", step.loss, ", gradient norm ",
                    step.grad_norm, "), so no model was saved; try a lower learning rate",
                    overflow_advice(model_.backend())));
  }
  if (step.skipped) {
    options_.log(cat("step ", step.step,
                     " is skipped, as its gradients overflowed fp16; the loss scale is now ",
                     static_cast<Index>(loss_scale_.value())));
  }
}

}  // namespace lathe::detail
