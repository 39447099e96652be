// A model's weight, which outlives the tape.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include <lathe/autograd/var.hpp>

namespace lathe {

/// A handle: copies are one parameter, which is how weights are tied. A default one is absent, like a bias
/// that a layer lacks. It starts as a shape alone, so a model can be checked before any weight is loaded.
template <Backend B>
class Parameter {
 public:
  using Tensor = typename B::Tensor;

  Parameter() = default;
  explicit Parameter(const Shape& shape) : state_(std::make_shared<State>(State{shape})) {}

  explicit operator bool() const { return state_ != nullptr; }
  friend bool operator==(const Parameter&, const Parameter&) = default;

  const Shape& shape() const { return state_->shape; }
  const Tensor& value() const { return state_->value; }
  Tensor take_value() const { return std::exchange(state_->value, {}); }
  void set_value(Tensor value) const {
    detail::require_equal("a parameter's value must have its shape", shape(), value.shape());
    state_->value = std::move(value);
    if (state_->on_change) state_->on_change(state_->value);
  }

  bool trainable() const { return static_cast<bool>(state_->gradient); }
  void set_trainable(bool trainable) const {
    state_->gradient = trainable ? Gradient<B>::wanted() : Gradient<B>{};
  }
  const Gradient<B>& gradient() const { return state_->gradient; }

  /// Freezes this table, and has `rows` (K, C) stand for its rows `ids`: their gradient goes there, and each
  /// value that `rows` is given is written into the table.
  void train_only_rows(const B& backend, const Tensor& ids, const Parameter& rows) const {
    set_trainable(false);
    state_->rows = rows.state_;
    state_->row_ids = ids;
    rows.state_->on_change = [backend, ids, weak = std::weak_ptr(state_)](const Tensor& value) {
      if (const auto table = weak.lock())
        table->value = put_rows(backend, std::move(table->value), ids, value);
    };
  }

  /// For use in ops. The tape keeps this handle, never the tensor, and asks for the value when it needs it.
  Var<B> var() const {
    if (!state_) return {};
    if (!state_->value)
      throw Error(detail::cat("a parameter of shape ", shape(), " is used before it has a value"));
    return Var<B>(value(), state_->rows ? state_->rows->gradient.of_rows(state_->row_ids) : gradient())
        .remade_by([self = *this] { return self.value(); });
  }

 private:
  struct State {
    Shape shape;
    Tensor value{};
    Gradient<B> gradient = Gradient<B>::wanted();
    std::shared_ptr<State> rows{};  // of a table that trains only those
    Tensor row_ids{};
    std::function<void(const Tensor&)> on_change{};
  };

  std::shared_ptr<State> state_;
};

}  // namespace lathe
