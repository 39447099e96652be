// A model's weight, which outlives the tape.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include <lathe/autograd/detail/distribution.hpp>
#include <lathe/autograd/var.hpp>
#include <lathe/backend/communicator.hpp>

namespace lathe {
namespace detail {

template <Backend B>
struct ParameterState {
  using Tensor = typename B::Tensor;

  Shape shape;
  Tensor value{};  // of a sharded one: only while it is gathered
  Gradient<B> gradient = Gradient<B>::wanted();
  Parameter<B> rows{};  // of a table that trains only those
  Tensor row_ids{};
  std::function<void()> on_change{};

  std::weak_ptr<Distribution<B>> distribution{};
  SharedLayout layout{};  // null unless it is sharded
  int shard_rank = 0;
  Tensor shard{};
  Tensor scattered{};  // the gradient of its group of shards, until that is summed over the replicas
  Tensor reduced{};    // the gradient of all ranks, for this one's part
};

template <Backend B>
ParameterState<B>& state_of(const Parameter<B>& parameter) {
  return *parameter.state_;
}

}  // namespace detail

/// A handle: copies are one parameter, which is how weights are tied. A default one is absent, like a bias
/// that a layer lacks. It starts as a shape alone, so a model can be checked before any weight is loaded.
template <Backend B>
class Parameter {
 public:
  using Tensor = typename B::Tensor;

  Parameter() = default;
  explicit Parameter(const Shape& shape) : state_(std::make_shared<State>(State{shape})) {}

  explicit operator bool() const { return state_ != nullptr; }
  // Not defaulted, which would have nvcc complete the state, and so a Parameter, from inside this class.
  friend bool operator==(const Parameter& a, const Parameter& b) { return a.state_ == b.state_; }

  /// These are of the whole. Under FSDP they gather it, so every rank must call them.
  const Shape& shape() const { return state_->shape; }
  const Tensor& value() const {
    if (is_sharded() && !state_->value) distribution()->gather(*this);
    return state_->value;
  }
  Tensor take_value() const { return is_sharded() ? distribution()->whole_of(*this) : take_own_value(); }
  void set_value(Tensor value) const {
    detail::require_equal("a parameter's value must have its shape", shape(), value.shape());
    set_own_value(is_sharded() ? distribution()->shard_of(*this, value) : std::move(value));
  }

  /// These are of what this rank holds: under FSDP some slices of the first size, and otherwise the whole.
  bool is_sharded() const { return state_->layout != nullptr; }
  Shape own_shape() const { return is_sharded() ? state_->layout->shape_on(state_->shard_rank) : shape(); }
  Index own_offset() const { return is_sharded() ? state_->layout->bounds[state_->shard_rank] : 0; }
  const Tensor& own_value() const { return is_sharded() ? state_->shard : state_->value; }
  Tensor take_own_value() const { return std::exchange(is_sharded() ? state_->shard : state_->value, {}); }
  void set_own_value(Tensor value) const {
    detail::require_equal("a parameter's value must have its shape", own_shape(), value.shape());
    state_->value = {};
    (is_sharded() ? state_->shard : state_->value) = std::move(value);
    if (state_->on_change) state_->on_change();
  }

  bool trainable() const { return static_cast<bool>(state_->gradient); }
  void set_trainable(bool trainable) const {
    state_->gradient = trainable ? Gradient<B>::wanted() : Gradient<B>{};
  }
  /// Where this rank's passes add their gradient. With several ranks, it is taken from there to be reduced.
  const Gradient<B>& gradient() const { return state_->gradient; }
  /// All ranks' gradient for `own_value`, after `accumulate_gradients`. Empty if none has arrived.
  Tensor take_own_gradient() const {
    return state_->distribution.expired() ? gradient().take() : std::exchange(state_->reduced, {});
  }

  /// Freezes this table, and has `rows` (K, C) stand for its rows `ids`: their gradient goes there, and each
  /// value that `rows` is given is written into the table.
  void train_only_rows(const B& backend, const Tensor& ids, const Parameter& rows) const {
    set_trainable(false);
    state_->rows = rows;
    state_->row_ids = ids;
    rows.state_->on_change = [backend, weak = std::weak_ptr(state_)] {
      const auto table = weak.lock();
      if (!table) return;
      table->value = table->layout  // a sharded one takes them whenever it is gathered
                         ? Tensor()
                         : put_rows(backend, std::move(table->value), table->row_ids, table->rows.value());
    };
  }

  /// For use in ops. The tape keeps this handle, never the tensor, and asks for the value when it needs it.
  Var<B> var() const {
    if (!state_) return {};
    if (!value())
      throw Error(detail::cat("a parameter of shape ", shape(), " is used before it has a value"));
    return Var<B>(value(), state_->rows ? state_->rows.gradient().of_rows(state_->row_ids) : gradient())
        .remade_by([self = *this] { return self.value(); });
  }

 private:
  using State = detail::ParameterState<B>;
  friend State& detail::state_of<B>(const Parameter& parameter);

  std::shared_ptr<detail::Distribution<B>> distribution() const {
    auto shared = state_->distribution.lock();
    if (!shared) throw Error("a sharded parameter is used without its model");
    return shared;
  }

  std::shared_ptr<State> state_;
};

namespace detail {

/// Null on one rank.
template <Backend B>
std::shared_ptr<Distribution<B>> distribution_of(const Parameter<B>& parameter) {
  return state_of(parameter).distribution.lock();
}

}  // namespace detail
}  // namespace lathe
