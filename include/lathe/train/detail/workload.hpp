// What a run will do, by sizes alone, and the few passes of it that set its peak memory.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <lathe/backend/kokkos/head.hpp>
#include <lathe/model/detail/recipe.hpp>
#include <lathe/train/detail/check_options.hpp>
#include <lathe/train/detail/passes.hpp>

namespace lathe::detail {

/// It trains if it has `trained` rows.
struct Workload {
  NetworkRecipe recipe;
  std::vector<RowSize> trained{}, evaluated{};
  Index prompt_tokens = 0, reply_tokens = 0;
};

using PassRows = std::vector<RowSize>;

/// A short run with the peak of the whole one.
struct Script {
  std::vector<std::vector<PassRows>> steps{};
  std::vector<PassRows> evaluation{};

  friend bool operator==(const Script&, const Script&) = default;
};

/// A pass's tokens set its activations, and its targets the chunk of logits that the head holds.
struct PassLoad {
  Index tokens = 0, logit_rows = 0;

  PassLoad(std::span<const RowSize> sizes, const RowIds& rows) {
    Index targets = 0;
    for (const Index row : rows) {
      tokens += sizes[row].tokens;
      targets += sizes[row].targets;
    }
    logit_rows = even_piece(targets, head_chunk_tokens);
  }

  std::pair<Index, Index> by_tokens() const { return {tokens, logit_rows}; }
  std::pair<Index, Index> by_logits() const { return {logit_rows, tokens}; }
};

inline PassRows pass_rows(std::span<const RowSize> sizes, const RowIds& rows) {
  PassRows pass;
  for (const Index row : rows) pass.push_back(sizes[row]);
  return pass;
}

/// The steps with the most tokens in a pass, the most logits, and the most tokens in a pass that comes after
/// another, when the gradients are already there. Each is cut to its first pass and that one.
inline std::vector<std::vector<PassRows>> worst_steps(std::span<const RowSize> sizes, TrainOptions options,
                                                      Index pass_tokens) {
  constexpr Index enough_rows = 1 << 16;  // after an epoch and this many, further shuffles bring little new
  options.log = log_nothing;
  const Sampler sampler = sampler_for(options, std::ssize(sizes));
  const Index total_steps = schedule_for(options, sampler.steps_per_epoch()).total_steps;
  const Index epochs = options.shuffle ? ceil_div(enough_rows, std::ssize(sizes)) : 1;
  const auto passes_of = [&](Index step) {
    return passes_of_step(sizes, sampler, step, {options.per_device_train_batch_size, pass_tokens});
  };

  struct Record {
    std::pair<Index, Index> load{};
    Index step = 0;
    std::size_t pass = 0;
  };
  std::array<Record, 3> records{};
  for (Index step = 0; step < std::min(total_steps, epochs * sampler.steps_per_epoch()); ++step) {
    const std::vector<RowIds> passes = passes_of(step);
    for (std::size_t pass = 0; pass < passes.size(); ++pass) {
      const PassLoad load(sizes, passes[pass]);
      if (load.by_tokens() > records[0].load) records[0] = {load.by_tokens(), step, pass};
      if (load.by_logits() > records[1].load) records[1] = {load.by_logits(), step, pass};
      if (pass > 0 && load.by_tokens() > records[2].load) records[2] = {load.by_tokens(), step, pass};
    }
  }

  std::map<Index, std::set<std::size_t>> chosen;
  for (const Record& record : records) {
    if (record.load.first > 0) chosen[record.step].insert({0, record.pass});
  }
  std::vector<std::vector<PassRows>> steps;
  for (const auto& [step, places] : chosen) {
    const std::vector<RowIds> passes = passes_of(step);
    steps.emplace_back();
    for (const std::size_t place : places) steps.back().push_back(pass_rows(sizes, passes[place]));
  }
  if (steps.size() == 1 && total_steps > 1) steps.push_back(steps.front());  // it meets the first one's holes
  return steps;
}

inline Script script_for(const Workload& work, const TrainOptions& options, Index pass_tokens) {
  Script script;
  if (!work.trained.empty()) script.steps = worst_steps(work.trained, options, pass_tokens);
  if (work.evaluated.empty()) return script;
  const auto passes = passes_over_all(work.evaluated, {evaluation_batch_rows(options), pass_tokens});
  for (const auto measure : {&PassLoad::by_tokens, &PassLoad::by_logits}) {
    const auto load = [&](const RowIds& rows) { return (PassLoad(work.evaluated, rows).*measure)(); };
    script.evaluation.push_back(pass_rows(work.evaluated, *std::ranges::max_element(passes, {}, load)));
  }
  return script;
}

}  // namespace lathe::detail
