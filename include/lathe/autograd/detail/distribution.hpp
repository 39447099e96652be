// What parameters, stacks and optimizers know of other ranks. parallel/ implements it, and a model on one
// rank has none.
#pragma once

#include <memory>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/ranks/mesh.hpp>

namespace lathe {

template <Backend B>
class Parameter;

namespace detail {

/// Told by a Stack which of its blocks comes next.
class BlockWatcher {
 public:
  virtual ~BlockWatcher() = default;
  virtual void before_forward(Index block) = 0;
  /// `goes_on` if the block below it will follow.
  virtual void before_backward(Index block, bool goes_on) = 0;
};

/// The part of every Stack that reflection finds.
struct WatchedStack {
  Index blocks = 0;
  std::shared_ptr<BlockWatcher> watcher{};
};

/// Every rank makes the same calls, in the same order.
template <Backend B>
class Distribution {
 public:
  using Tensor = typename B::Tensor;

  virtual ~Distribution() = default;
  virtual const Mesh& mesh() const = 0;

  /// Gives a sharded parameter its value, as ops take it, until others need the room.
  virtual void gather(const Parameter<B>& parameter) = 0;
  /// These two round nothing.
  virtual Tensor whole_of(const Parameter<B>& parameter) const = 0;
  virtual Tensor shard_of(const Parameter<B>& parameter, const Tensor& whole) const = 0;

  /// Around each pass whose loss is a share of all ranks' loss, so that their gradients are summed. Those of
  /// any other pass are averaged.
  virtual void begin_pass(bool is_last) = 0;
  virtual void end_pass() = 0;
  /// Brings all gradients so far to `Parameter::take_own_gradient`.
  virtual void reduce_gradients() = 0;

  virtual Tensor sum_over_shards(Tensor x) const = 0;
  virtual Tensor sum_over_all(Tensor x) const = 0;
};

}  // namespace detail
}  // namespace lathe
