// Cuts parameters among the ranks of a group, each as soon as it is loaded.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include <lathe/autograd/parameter.hpp>
#include <lathe/backend/arguments.hpp>

namespace lathe::detail {

/// Every rank asks for the same layouts in the same order.
class ShardPlanner {
 public:
  explicit ShardPlanner(int ranks) : held_(ranks) {}

  /// Adafactor needs whole rows, and 8-bit moments whole blocks. So no state depends on the number of ranks.
  ShardLayout floats(const Shape& shape) {
    const Index slice = shape.with_first(1).elements();
    const bool may_have_codes = shape.elements() >= least_for_moment_codes;
    return {shape, cut(shape.elements(), may_have_codes ? std::lcm(slice, moment_block) : slice)};
  }

  ShardLayout quantized(const Shape& shape, Index bytes) { return {shape, cut(bytes, 64), true}; }

 private:
  /// What does not divide goes to the ranks that hold the least, so that over a model it evens out.
  std::vector<Index> cut(Index total, Index unit) {
    const Index ranks = std::ssize(held_), units = ceil_div(total, unit);
    std::vector<Index> counts(ranks, units / ranks), order(ranks);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Index rank) { return std::pair(held_[rank], rank); });
    for (Index place = 0; place < units % ranks; ++place) ++counts[order[place]];
    std::vector<Index> bounds{0};
    for (Index rank = 0; rank < ranks; ++rank) {
      bounds.push_back(std::min(total, bounds.back() + unit * counts[rank]));
      held_[rank] += bounds[rank + 1] - bounds[rank];
    }
    return bounds;
  }

  std::vector<Index> held_;  // by each rank so far
};

/// With one rank in a group, it does nothing.
template <Backend B>
class Sharder {
 public:
  Sharder(const B& backend, const Mesh& mesh)
      : communicator_(communicator_for(backend, mesh.shards)), planner_(mesh.shards.size()) {}

  /// Of one that has no value yet, so that each rank can load only its `own_shape`.
  void lay_out(const Parameter<B>& parameter) {
    if (is_needed(parameter)) adopt(parameter, planner_.floats(parameter.shape()));
  }

  /// Of one that has its whole value. If that is q4, it has `quantized_bytes`.
  void cut(const Parameter<B>& parameter, Index quantized_bytes = 0) {
    if (!is_needed(parameter)) return;
    const typename B::Tensor whole = parameter.take_value();
    adopt(parameter, whole.element() == Element::q4 ? planner_.quantized(parameter.shape(), quantized_bytes)
                                                    : planner_.floats(parameter.shape()));
    state_of(parameter).shard = communicator_.own_shard(whole, *state_of(parameter).layout);
  }

 private:
  bool is_needed(const Parameter<B>& parameter) const {
    return communicator_.ranks().size() > 1 && !parameter.is_sharded();
  }

  void adopt(const Parameter<B>& parameter, ShardLayout layout) const {
    state_of(parameter).layout = std::make_shared<const ShardLayout>(std::move(layout));
    state_of(parameter).shard_rank = communicator_.ranks().rank();
  }

  CommunicatorOf<B> communicator_;
  ShardPlanner planner_;
};

}  // namespace lathe::detail
