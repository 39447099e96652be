// The one training loop.
#pragma once

#include <chrono>
#include <cmath>
#include <functional>
#include <iomanip>
#include <optional>
#include <string>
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
Evaluation evaluate_in_passes(const Model<B>& model, const Examples& examples, const TrainOptions& options,
                              const Choices& choices) {
  const PassLimits limits = Batching(options, 0).evaluation_pass(choices.micro_batch_tokens.value);
  Evaluation all;
  for (Index first = 0; first < examples.size(); first += evaluation_group_rows) {
    const RowIds group = evaluation_group(examples, first);
    for (const RowRun& pass : split_into_passes(sizes_of(examples, group), limits)) {
      std::vector<Example> rows;
      for (const Index row : pass.in(group)) rows.push_back(examples[row]);
      const Evaluation part = evaluate(model.backend(), model.network(), rows, pass.count);
      all.loss += part.loss * part.tokens;
      all.tokens += part.tokens;
    }
  }
  if (!std::isfinite(all.loss)) {
    throw Error(cat("the evaluation loss is not finite: the model's activations overflow",
                    overflow_advice(model.backend())));
  }
  return {all.loss / all.tokens, all.tokens};
}

/// Freezes parameters by name for as long as it lives, so that the next run on the model starts as this did.
template <Backend B>
class FrozenForARun {
 public:
  FrozenForARun(const Network<B>& network, const std::vector<std::string>& patterns) {
    const auto parameters = network.named_parameters();
    for (const auto& named : parameters) {
      if (named.parameter.trainable()) trainable_.push_back(named.parameter);
    }
    apply_freeze(parameters, patterns);
  }
  FrozenForARun(const FrozenForARun&) = delete;
  FrozenForARun& operator=(const FrozenForARun&) = delete;
  ~FrozenForARun() {
    for (const Parameter<B>& parameter : trainable_) parameter.set_trainable(true);
  }

 private:
  std::vector<Parameter<B>> trainable_;
};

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
        batching_(options, rows.max_length),
        sampler_(rows.sampler.value()),
        schedule_(schedule_for(options, sampler_.steps_per_epoch())),
        peak_rate_(peak_learning_rate(options, model.lora().has_value())),
        frozen_(model.network(), options.freeze),
        optimizer_(model.backend(), model.network().named_parameters(),
                   AdamW{options.adam_beta1, options.adam_beta2, options.adam_epsilon, options.weight_decay,
                         options.max_grad_norm},
                   peak_rates(model.network().named_parameters(), options.learning_rates, peak_rate_)) {}

  TrainResult run(const std::function<void(const StepMetrics&)>& report);

  std::optional<Json> profile() const {
    return options_.profile ? std::optional<Json>(std::in_place, profiler_.json()) : std::nullopt;
  }

 private:
  std::vector<Batch> batches_of(Index step) const;
  StepMetrics take_step(Index done, double peak_flops);
  void judge(StepMetrics& step);
  std::vector<SampleReply> sample_replies() const;

  const Model<B>& model_;
  const TokenizedRows& rows_;
  const TrainOptions& options_;
  const Choices& choices_;
  FlopRates rates_;
  Batching batching_;
  const Sampler& sampler_;
  Schedule schedule_;
  double peak_rate_;
  FrozenForARun<B> frozen_;
  Optimizer<B> optimizer_;
  LossScale loss_scale_;
  Profiler profiler_;
};

template <Backend B>
TrainResult TrainingLoop<B>::run(const std::function<void(const StepMetrics&)>& report) {
  options_.log(describe_run(model_, rows_.trained.size(), schedule_));
  describe_batches(rows_.trained, sampler_, batching_, options_.log);
  if (options_.save_steps > schedule_.total_steps)
    options_.log(cat("save_steps is ", options_.save_steps, ", so only the run's result is saved"));
  for (const std::string& prompt : options_.sample_prompts)
    model_.generate(prompt, {.max_new_tokens = 1});  // a prompt is refused now, or never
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
    if (is_due) step.samples = sample_replies();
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
  const PassLimits limits = batching_.training_pass(choices_.micro_batch_tokens.value);
  const RowIds rows = rows_of_step(sampler_, step);
  std::vector<Batch> batches;
  for (const RowRun& pass : split_into_passes(sizes_of(rows_.trained, rows), limits))
    batches.push_back(collate(rows_.trained, pass.in(rows)));
  return batches;
}

template <Backend B>
StepMetrics TrainingLoop<B>::take_step(Index done, double peak_flops) {
  const B& backend = model_.backend();
  StepMetrics step{.step = done + 1,
                   .total_steps = schedule_.total_steps,
                   .epoch = static_cast<double>(done + 1) / sampler_.steps_per_epoch(),
                   .learning_rate = peak_rate_ * schedule_.factor(done)};
  const double flops_before = backend.flops();
  const auto start = std::chrono::steady_clock::now();
  std::optional<Profiler::Step> profiled;
  // The first step also pays for the first touch of every page.
  if (options_.profile && (done > 0 || step.total_steps == 1)) profiled.emplace(profiler_);

  const std::vector<Batch> batches = batches_of(done);
  const RandomKey random = RandomKey(options_.seed).fork("dropout").fork(step.step);
  const auto loss = accumulate_gradients(backend, model_.network(), batches, random,
                                         {choices_.recompute.value, loss_scale_.value()});
  const auto norm = optimizer_.step(schedule_.factor(done), loss_scale_.value());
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

template <Backend B>
std::vector<SampleReply> TrainingLoop<B>::sample_replies() const {
  std::vector<SampleReply> replies;
  for (const std::string& prompt : options_.sample_prompts) {
    try {
      std::string text = model_.generate(prompt, {.max_new_tokens = sample_tokens_for(options_)});
      replies.push_back({prompt, std::move(text)});
    } catch (const InputError& error) {  // an overflow in a sample is not worth the run
      options_.log(cat("there is no sample reply: ", error.what()));
    }
  }
  return replies;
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
