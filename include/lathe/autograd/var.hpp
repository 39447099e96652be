// A tensor that the tape can differentiate with respect to.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <utility>

#include <lathe/backend/concept.hpp>

namespace lathe {

/// Where one value's gradient adds up. Copies share it. A default one is false, and ignores what it is given.
template <Backend B>
class Gradient {
 public:
  using Tensor = typename B::Tensor;

  /// A parameter's is f32, and an op's result has one of its own element.
  static Gradient wanted(Element element = Element::f32) {
    Gradient gradient;
    gradient.sum_ = std::make_shared<Tensor>();
    gradient.element_ = element;
    return gradient;
  }

  /// This (K, C) gradient, as that of a table of which only the rows `ids` train. Only `gather` and the head
  /// take such a one.
  Gradient of_rows(Tensor ids) const {
    Gradient gradient = *this;
    if (sum_) gradient.rows_ = std::move(ids);
    return gradient;
  }

  /// Empty, unless it came from `of_rows`.
  const Tensor& rows() const { return rows_; }

  explicit operator bool() const { return sum_ != nullptr; }
  Element element() const { return element_; }

  /// The sum so far, which starts again from nothing. Empty if nothing has arrived.
  Tensor take() const { return sum_ ? std::exchange(*sum_, {}) : Tensor{}; }

  /// Replaces the sum by `add_to(sum)`: for ops that take an addend, and so add in the same pass.
  template <class AddTo>
  void update(const AddTo& add_to) const {
    if (sum_) *sum_ = add_to(take());
  }

  void add(const B& backend, Tensor part) const {
    update([&](Tensor sum) {
      if (sum) part = scale_add(backend, part, 1, std::move(sum));
      return convert(backend, part, element_);
    });
  }

 private:
  std::shared_ptr<Tensor> sum_;
  Tensor rows_;
  Element element_ = Element::f32;
};

namespace detail {

/// Adds the sum of `products` to `gradient`, if that is wanted, and rounds only to the gradient's element.
template <Backend B>
void add_products(const B& backend, const Gradient<B>& gradient,
                  std::initializer_list<Product<typename B::Tensor>> products) {
  gradient.update([&](typename B::Tensor sum) {
    return matmul(backend, products, {.addend = std::move(sum), .element = gradient.element()});
  });
}

}  // namespace detail

/// What a derivative keeps of a value: the tensor, or a cheap way to get it again.
template <Backend B>
class Saved {
 public:
  using Tensor = typename B::Tensor;

  Saved() = default;
  explicit Saved(Tensor value) : value_(std::move(value)) {}

  /// `remake` runs at most once for all copies, and its result lasts as long as they do.
  static Saved by_recipe(std::function<Tensor()> remake) {
    Saved saved;
    saved.recipe_ = std::make_shared<Recipe>(Recipe{std::move(remake)});
    return saved;
  }

  bool is_recipe() const { return recipe_ != nullptr; }

  const Tensor& get() const {
    if (!recipe_) return value_;
    if (recipe_->remake) recipe_->result = std::exchange(recipe_->remake, nullptr)();
    return recipe_->result;
  }

  /// Lets go of the tensor, so that an op may overwrite it.
  Tensor take() {
    Tensor value = get();
    *this = {};
    return value;
  }

 private:
  struct Recipe {
    std::function<Tensor()> remake;
    Tensor result{};
  };

  Tensor value_;
  std::shared_ptr<Recipe> recipe_;
};

/// Move a Var into the op that uses it last, which may then work in place. A default one means "none".
template <Backend B>
class Var {
 public:
  using Tensor = typename B::Tensor;

  Var() = default;

  /// With no gradient, it is a constant.
  explicit Var(Tensor value, Gradient<B> gradient = {})
      : value_(std::move(value)), gradient_(std::move(gradient)) {}

  explicit operator bool() const { return static_cast<bool>(value_); }
  const Tensor& value() const { return value_; }
  Tensor take_value() { return std::exchange(value_, {}); }
  const Shape& shape() const { return value_.shape(); }
  const Gradient<B>& gradient() const { return gradient_; }

  /// What a derivative that needs this value should hold.
  Saved<B> saved() const { return recipe_.is_recipe() ? recipe_ : Saved<B>(value_); }

  /// Has derivatives call `remake` in place of keeping the tensor.
  Var remade_by(std::function<Tensor()> remake) && {
    recipe_ = Saved<B>::by_recipe(std::move(remake));
    return std::move(*this);
  }

 private:
  Tensor value_;
  Gradient<B> gradient_;
  Saved<B> recipe_;
};

}  // namespace lathe
