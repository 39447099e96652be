// Reverse-mode differentiation: each op leaves its derivative here, and `backward` runs them last to first.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include <lathe/autograd/recompute.hpp>
#include <lathe/autograd/var.hpp>

namespace lathe {

template <Backend B>
class Tape {
 public:
  using Tensor = typename B::Tensor;

  /// One that does not record keeps nothing alive: for evaluation and generation.
  explicit Tape(B backend, bool records = true, Recompute recompute = Recompute::cheap)
      : backend_(std::move(backend)), records_(records), recompute_(records ? recompute : Recompute::none) {}

  const B& backend() const { return backend_; }
  Recompute recompute() const { return recompute_; }

  /// Whether an op on these inputs needs a derivative.
  template <class... Inputs>
  bool follows(const Inputs&... inputs) const {
    return records_ && (static_cast<bool>(inputs.gradient()) || ...);
  }

  /// Makes `value` an op's result. If a gradient reaches it, `derivative(backend, gradient)` is called once,
  /// with a gradient of the value's element.
  template <class Derivative>
  Var<B> record(Tensor value, bool is_followed, Derivative derivative) {
    if (!is_followed) return Var<B>(std::move(value));
    const auto gradient = Gradient<B>::wanted(value.element());
    steps_.emplace_back([gradient, derivative = std::move(derivative)](const B& backend) mutable {
      Tensor arrived = gradient.take();
      if (!arrived) return;
      arrived = convert(backend, arrived, gradient.element());
      derivative(backend, std::move(arrived));
    });
    return Var<B>(std::move(value), gradient);
  }

  /// Has `backward` call `action` before the derivatives of all that has been recorded so far.
  void on_the_way_back(std::function<void()> action) {
    if (records_) steps_.emplace_back([action = std::move(action)](const B& /*backend*/) { action(); });
  }

  /// For a result that costs little to compute again: derivatives call `remake` and do not keep it, unless
  /// the tape recomputes nothing.
  Var<B> remakeable(Var<B> result, std::function<Tensor()> remake) const {
    if (recompute_ == Recompute::none) return result;
    return std::move(result).remade_by(std::move(remake));
  }

  /// Carries the gradients that have been added to results back to the parameters, and empties the tape.
  /// Each step's saved tensors are freed as soon as it has run.
  void backward() {
    for (; !steps_.empty(); steps_.pop_back()) steps_.back()(backend_);
  }

  /// Differentiates the sum of `result`'s elements.
  void backward(const Var<B>& result) {
    const float one = 1;
    const Tensor seed = write_floats(backend_, zeros(backend_, Element::f32, {1}), 0, {&one, 1});
    result.gradient().add(backend_, broadcast_to(backend_, seed, result.shape()));
    backward();
  }

 private:
  B backend_;
  bool records_;
  Recompute recompute_;
  std::vector<std::function<void(const B&)>> steps_;
};

/// A tensor of these values, in row-major order.
template <Backend B>
typename B::Tensor tensor_from(const B& backend, const Shape& shape, std::span<const float> values) {
  detail::require_equal("tensor_from: there must be a value for each element", shape.elements(),
                        static_cast<Index>(values.size()));
  return write_floats(backend, zeros(backend, Element::f32, shape), 0, values);
}

/// A tensor's values on the host, in row-major order. It waits for the device.
template <Backend B>
std::vector<float> values_of(const B& backend, const typename B::Tensor& tensor) {
  std::vector<float> values(tensor.shape().elements());
  read_floats(backend, tensor, 0, values);
  return values;
}

}  // namespace lathe
