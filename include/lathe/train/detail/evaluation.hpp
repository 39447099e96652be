// The loss on held-out rows, in passes that the plan has room for.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include <lathe/train/choices.hpp>
#include <lathe/train/detail/batching.hpp>
#include <lathe/train/model.hpp>
#include <lathe/train/step.hpp>

namespace lathe::detail {

template <Backend B>
const char* overflow_advice(const B& backend) {
  return backend.element() == Element::f16 ? "; fp16 ends at 65504, so try --precision bf16" : "";
}

/// Nothing if `gives_up`, which it asks before each pass.
template <Backend B>
std::optional<Evaluation> evaluate_in_passes(const Model<B>& model, const Examples& examples,
                                             const TrainOptions& options, const Choices& choices,
                                             const std::function<bool()>& gives_up = {}) {
  const PassLimits limits{evaluation_rows_for(options), choices.micro_batch_tokens.value};
  Evaluation all;
  for (Index first = 0; first < examples.size(); first += evaluation_group_rows) {
    const RowIds group = evaluation_group(examples, first);
    for (const RowRun& pass : split_into_passes(sizes_of(examples, group), limits)) {
      if (gives_up && gives_up()) return std::nullopt;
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
  return Evaluation{all.loss / all.tokens, all.tokens};
}

}  // namespace lathe::detail
