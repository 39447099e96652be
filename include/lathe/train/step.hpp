// The loss and its gradients. Both are means over all the target tokens, so splitting a batch changes
// nothing.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <lathe/autograd/general.hpp>
#include <lathe/autograd/head.hpp>
#include <lathe/model/network.hpp>
#include <lathe/train/metrics.hpp>

namespace lathe {
namespace detail {

/// (T, C): the head runs only where there is a label to predict.
template <Backend B>
ops::HeadInput<B> target_states(Pass<B>& pass, const Network<B>& network, const Batch& batch) {
  network.check(batch);
  return network.head_input(pass, network.forward(pass), upload_ids(pass.backend(), batch.target_rows));
}

}  // namespace detail

struct GradientOptions {
  Recompute recompute = Recompute::cheap;
  float loss_scale = 1;  ///< multiplies the gradients but not the loss: give Optimizer::step the same
};

/// Adds the gradients of the mean cross-entropy over all of `batches` to the parameters, and returns that
/// loss (1). Dropout draws from `random`, so give each step its own. Nothing is read back from the device.
template <Backend B>
typename B::Tensor accumulate_gradients(const B& backend, const Network<B>& network,
                                        std::span<const Batch> batches, RandomKey random,
                                        const GradientOptions& options = {}) {
  std::size_t targets = 0;
  for (const Batch& batch : batches) targets += batch.target_ids.size();
  if (targets == 0) throw InputError("a step needs at least one label to predict");
  const float share = -1.0F / static_cast<float>(targets);
  const float scaled_share = share * options.loss_scale;
  const auto factor = tensor_from(backend, {1}, {&scaled_share, 1});

  typename B::Tensor log_likelihood;
  for (const Batch& batch : batches) {
    Pass<B> pass(backend, batch, {.training = true, .random = random, .recompute = options.recompute});
    const auto log_probs =
        ops::log_probs_and_gradients(pass, detail::target_states(pass, network, batch), network.head().var(),
                                     upload_ids(backend, batch.target_ids),
                                     broadcast_to(backend, factor, {std::ssize(batch.target_ids), 1}));
    log_likelihood = sum_along(backend, log_probs, Axis::rows, std::move(log_likelihood));
    pass.backward();
  }
  return scale_add(backend, log_likelihood, share, {});
}

/// The loss over `examples`, `batch_rows` at a time, with no dropout.
template <Backend B>
Evaluation evaluate(const B& backend, const Network<B>& network, std::span<const Example> examples,
                    Index batch_rows) {
  std::vector<Index> rows(examples.size());
  std::iota(rows.begin(), rows.end(), 0);
  double total = 0;
  Index tokens = 0;
  for (std::span<const Index> left = rows; !left.empty();) {
    const Index count = std::clamp<Index>(batch_rows, 1, std::ssize(left));
    const Batch batch = collate(examples, left.first(count));
    left = left.subspan(count);
    Pass<B> pass(backend, batch);
    const Var<B> log_probs = ops::log_probs(pass, detail::target_states(pass, network, batch),
                                            network.head().var(), upload_ids(backend, batch.target_ids));
    for (const float log_prob : values_of(backend, log_probs.value())) total -= log_prob;
    tokens += std::ssize(batch.target_ids);
  }
  if (tokens == 0) throw InputError("an evaluation needs at least one label to predict");
  return {total / tokens, tokens};
}

}  // namespace lathe
