// The part of a run that happens on a device: a step, an evaluation, and moving tensors to and from files.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/optim/loss_scale.hpp>
#include <lathe/optim/optimizer.hpp>
#include <lathe/train/checkpoint/tensors.hpp>
#include <lathe/train/detail/effort.hpp>
#include <lathe/train/detail/evaluation.hpp>
#include <lathe/train/detail/parameter_rules.hpp>
#include <lathe/train/detail/profiler.hpp>
#include <lathe/train/detail/reference.hpp>
#include <lathe/train/detail/rehearsal.hpp>
#include <lathe/train/detail/training_loop.hpp>
#include <lathe/train/detail/update_rule.hpp>
#include <lathe/train/plan.hpp>

namespace lathe::detail {

/// It borrows the model, the mesh, the recipe, the rows, the options and the choices.
template <Backend B>
class DeviceWork final : public Work {
 public:
  DeviceWork(const Model<B>& model, const Mesh& mesh, const NetworkRecipe& recipe, const TokenizedRows& rows,
             const TrainOptions& options, const Choices& choices, Schedule schedule, FlopRates rates)
      : model_(model),
        mesh_(mesh),
        recipe_(recipe),
        rows_(rows),
        options_(options),
        choices_(choices),
        rates_(rates),
        batching_(options, rows.max_length, mesh.all.size() * layout_for(model.backend()).cores,
                  layout_for(model.backend())),
        lines_(batching_.training_lines(rows.trained.report().longest_row, choices.micro_batch_tokens.value)),
        sampler_(rows.sampler.value()),
        schedule_(schedule),
        peak_rate_(peak_learning_rate(options, model.lora().has_value())),
        frozen_(model.network().named_parameters(), options.freeze),
        optimizer_(model.backend(), model.network().named_parameters(), update_rule(options),
                   peak_rates(model.network().named_parameters(), options.learning_rates, peak_rate_)) {
    model.backend().peak_flops();  // measured while the device's memory is still free
    model.backend().reserve(choices.memory.peak_bytes() - choices.memory.process);
    options.log(describe_run(model, rows.trained.size(), schedule));
    describe_batches(rows.trained, sampler_, batching_, options.log);
    note_padding(rows.trained.report(), batching_, lines_, options.log);
    for (const std::string& prompt : options.sample_prompts)
      model.generate(prompt, {.max_new_tokens = 1});  // a prompt is refused now, or never
  }

  void begin(Index done) override;
  LossScale loss_scale_after(const LossScale& saved) const override;
  StepMetrics take_step(Index done, LossScale& loss_scale) override;
  std::vector<SampleReply> sample_replies() const override;

  std::optional<Evaluation> evaluate() const override {
    const auto gives_up = [this] { return is_interrupted(); };
    if (!objective_) return evaluate_in_passes(model_, rows_.evaluated, options_, choices_, gives_up);
    return evaluate_objective(model_, rows_.evaluated, *objective_, held_out_reference_.lookup(),
                              evaluation_limits(), gives_up);
  }

  void save_tensors(const fs::path& checkpoint) override {
    model_.save(checkpoint);
    save_optimizer(model_.backend(), mesh_, checkpoint, optimizer_);
  }
  void load_weights(const fs::path& checkpoint) override {
    load_trained_weights(model_.backend(), checkpoint, model_.network(), recipe_);
  }
  void load_optimizer(const fs::path& checkpoint) override {
    restore_optimizer(model_.backend(), checkpoint, optimizer_);
  }
  void save_result(const fs::path& folder) const override { model_.save(folder, {.overwrite = true}); }

  std::optional<Json> profile() const override {
    if (!has_profiled_) return std::nullopt;
    options_.log(profiler_.table());
    return std::optional<Json>(std::in_place, profiler_.json());
  }
  const char* overflow_advice() const override { return detail::overflow_advice(model_.backend()); }

 private:
  bool is_interrupted() const {
    return !options_.output_dir.empty() && DeferredSignals::any_is_pending(mesh_.all);
  }
  /// Where an objective's passes are cut by their rows, one process's cores share each.
  PassLimits for_all_cores(PassLimits limits) const {
    const Index cores = objective_ ? batching_.layout.cores : 1;
    return {std::min(limits.rows, std::numeric_limits<Index>::max() / cores) * cores,
            std::min(limits.tokens, std::numeric_limits<Index>::max() / cores) * cores};
  }
  PassLimits evaluation_limits() const {
    return for_all_cores(batching_.evaluation_pass(choices_.micro_batch_tokens.value));
  }
  std::vector<Batch> batches_of(Index step) const;
  void prepare(Index step);
  void judge(StepMetrics& step, LossScale& loss_scale) const;

  const Model<B>& model_;
  const Mesh& mesh_;
  const NetworkRecipe& recipe_;
  const TokenizedRows& rows_;
  const TrainOptions& options_;
  const Choices& choices_;
  FlopRates rates_;
  Batching batching_;
  LineSizes lines_;
  const Sampler& sampler_;
  Schedule schedule_;
  double peak_rate_;
  FrozenForARun<B> frozen_;
  Optimizer<B> optimizer_;
  std::optional<AnyObjective> objective_ = objective_of<B>(options_);
  ReferenceScores reference_, held_out_reference_;
  Profiler profiler_;
  std::optional<Index> next_step_;
  std::vector<Batch> next_batches_;
  bool is_warm_ = false, has_profiled_ = false;
};

template <Backend B>
void DeviceWork<B>::begin(Index done) {
  if (!objective_ || !objective_->needs.reference) return;
  const auto gives_up = [this] { return is_interrupted(); };
  const Examples& trained = rows_.trained;
  const RowIds all = rows_of_steps(sampler_, 0, schedule_.total_steps, trained.size());
  const RowIds wanted =
      done == 0 ? all : rows_of_steps(sampler_, done, schedule_.total_steps, trained.size());
  RowIds held_out(rows_.evaluated.size());
  std::iota(held_out.begin(), held_out.end(), 0);
  options_.log(cat("scoring ", wanted.size() + held_out.size(),
                   " rows with the model as it starts, which is the reference"));
  reference_.compute(model_, trained, all, wanted,
                     for_all_cores(batching_.training_pass(choices_.micro_batch_tokens.value)), gives_up);
  held_out_reference_.compute(model_, rows_.evaluated, held_out, held_out, evaluation_limits(), gives_up);
}

template <Backend B>
LossScale DeviceWork<B>::loss_scale_after(const LossScale& saved) const {
  if (model_.backend().element() != Element::f16) return {};
  if (saved.is_dynamic()) return saved;
  const bool counts_rows = objective_ && !objective_->needs.mean_over_targets;
  Index targets = 0;
  for (const RowIds& item : sampler_.items(0)) {
    for (const RowSize& row : sizes_of(rows_.trained, item)) targets += counts_rows ? 1 : row.targets;
  }
  return LossScale::dynamic(targets);
}

template <Backend B>
std::vector<Batch> DeviceWork<B>::batches_of(Index step) const {
  const PassLimits limits = for_all_cores(batching_.training_pass(choices_.micro_batch_tokens.value));
  const RowIds rows = rows_of_ranks(rows_.trained, sampler_, step, mesh_.all.size())[mesh_.all.rank()];
  std::vector<Batch> batches;
  for (const RowRun& pass : split_into_passes(sizes_of(rows_.trained, rows), limits))
    batches.push_back(collate(rows_.trained, pass.in(rows)));
  return batches;
}

/// While the device is still at work on the step before.
template <Backend B>
void DeviceWork<B>::prepare(Index step) {
  next_batches_ = batches_of(step);
  next_step_ = step;
  std::vector<std::span<const std::byte>> uploads;
  for (const Batch& batch : next_batches_) {
    for (const auto* ids : {&batch.tokens, &batch.positions, &batch.target_rows, &batch.target_ids})
      uploads.push_back(std::as_bytes(std::span(*ids)));
  }
  model_.backend().expect_uploads(uploads);
}

template <Backend B>
StepMetrics DeviceWork<B>::take_step(Index done, LossScale& loss_scale) {
  const B& backend = model_.backend();
  StepMetrics step{.step = done + 1,
                   .total_steps = schedule_.total_steps,
                   .epoch = static_cast<double>(done + 1) / sampler_.steps_per_epoch(),
                   .learning_rate = peak_rate_ * schedule_.factor(done)};
  const double flops_before = backend.flops();
  const auto start = std::chrono::steady_clock::now();
  std::optional<Profiler::Step> profiled;
  // The first step also pays for the first touch of every page.
  if (options_.profile && (std::exchange(is_warm_, true) || step.step == step.total_steps)) {
    profiled.emplace(profiler_);
    has_profiled_ = true;
  }

  const std::vector<Batch> batches = next_step_ == done ? std::move(next_batches_) : batches_of(done);
  next_step_.reset();
  const RandomKey random = RandomKey(options_.seed).fork("dropout").fork(step.step);
  const StepMeans<B> means =
      accumulate_step(backend, model_.network(), objective_, batches, reference_.lookup(), random,
                      GradientOptions{choices_.recompute.value, loss_scale.value()}, lines_);
  const auto norm = optimizer_.step(schedule_.factor(done), loss_scale.value(), means.loss);
  auto all =
      add_to_block(backend, zeros(backend, Element::f32, {2 + std::ssize(means.names)}), 0, 0, means.loss);
  all = add_to_block(backend, std::move(all), 0, 1, norm);
  if (means.reports) all = add_to_block(backend, std::move(all), 0, 2, means.reports);
  if (step.step < step.total_steps) prepare(step.step);
  const std::vector<float> results = values_of(backend, all);  // the step's one wait for the device
  step.loss = results[0];
  step.grad_norm = results[1];
  for (std::size_t i = 0; i < means.names.size(); ++i) step.reported[means.names[i]] = results[2 + i];
  optimizer_.count_last_step(results[1]);

  profiled.reset();
  RankEffort own{
      .seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
      .ended_at = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(),
      .executed_flops = backend.flops() - flops_before,
      .peak_memory_bytes = backend.peak_memory_bytes()};
  for (const Batch& batch : batches) {
    own.tokens += std::ssize(batch.tokens);
    own.flops += rates_.of(batch);
  }
  own.peak_flops = backend.peak_flops(own.executed_flops / own.seconds);
  count_efforts(step, mesh_.all.all_gather(own));
  judge(step, loss_scale);
  return step;
}

template <Backend B>
std::vector<SampleReply> DeviceWork<B>::sample_replies() const {
  std::vector<SampleReply> replies;
  for (const std::string& prompt : options_.sample_prompts) {
    if (is_interrupted()) break;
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
void DeviceWork<B>::judge(StepMetrics& step, LossScale& loss_scale) const {
  if (loss_scale.is_dynamic()) step.loss_scale = loss_scale.value();
  step.skipped = !std::isfinite(step.grad_norm);
  if (!std::isfinite(step.loss) || !loss_scale.update(!step.skipped)) {
    throw Error(cat("training diverged at step ", step.step, " (loss ", step.loss, ", gradient norm ",
                    step.grad_norm, "), so no model was saved; try a lower learning rate",
                    overflow_advice()));
  }
  if (step.skipped) {
    options_.log(cat("step ", step.step,
                     " is skipped, as its gradients overflowed fp16; the loss scale is now ",
                     static_cast<Index>(loss_scale.value())));
  }
}

}  // namespace lathe::detail
