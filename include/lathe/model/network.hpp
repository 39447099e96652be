// A language model of any family, behind one type.
#pragma once

#include <algorithm>
#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <lathe/nn/embedding.hpp>
#include <lathe/nn/lora.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe {

/// A reflected struct of layers. `forward` gives the (N, C) states that the (V, C) `lm_head.weight` reads.
template <class Family, class B>
concept LanguageModel = boost::hana::Struct<Family>::value && requires(const Family model, Pass<B>& pass) {
  { model.forward(pass) } -> std::same_as<Var<B>>;
  { model.lm_head.weight } -> std::convertible_to<Parameter<B>>;
  { model.max_positions } -> std::convertible_to<Index>;
};

template <Backend B>
class Network;

namespace detail {

/// The layers that LoRA can adapt.
template <Backend B>
std::vector<NamedLinear<B>> linears_of(const Network<B>& network) {
  return network.family_->linears();
}

template <Backend B>
struct NamedTable {
  std::string name;
  nn::Embedding<B>* table;
};

/// The embeddings and the head, in the order of declaration.
template <Backend B>
std::vector<NamedTable<B>> tables_of(const Network<B>& network) {
  return network.family_->tables();
}

}  // namespace detail

/// The family is known only once config.json is read. Hiding it costs one virtual call for each batch, and
/// lets training, loading and saving be compiled once.
template <Backend B>
class Network {
 public:
  template <LanguageModel<B> Family>
  explicit Network(Family family)
      : head_(family.lm_head.weight),
        max_positions_(family.max_positions),
        family_(std::make_unique<Holder<Family>>(std::move(family))) {}

  const Parameter<B>& head() const { return head_; }
  Index vocabulary() const { return head_.shape().rows(); }
  Index max_positions() const { return max_positions_; }

  /// Kernels trust their indices, so check a batch before its pass.
  void check(const Batch& batch) const {
    require_below("token id", batch.tokens, vocabulary());
    require_below("label", batch.target_ids, vocabulary());
    require_below("position", batch.positions, max_positions_);
    require_below("target row", batch.target_rows, std::ssize(batch.tokens));
  }

  Var<B> forward(Pass<B>& pass) const { return family_->forward(pass); }

  std::vector<nn::NamedParameter<B>> named_parameters() const { return family_->named_parameters(); }

 private:
  friend std::vector<detail::NamedLinear<B>> detail::linears_of<B>(const Network& network);
  friend std::vector<detail::NamedTable<B>> detail::tables_of<B>(const Network& network);

  struct AnyFamily {
    virtual ~AnyFamily() = default;
    virtual Var<B> forward(Pass<B>& pass) const = 0;
    virtual std::vector<nn::NamedParameter<B>> named_parameters() const = 0;
    virtual std::vector<detail::NamedLinear<B>> linears() = 0;
    virtual std::vector<detail::NamedTable<B>> tables() = 0;
  };

  template <class Family>
  struct Holder final : AnyFamily {
    Family family;

    explicit Holder(Family given) : family(std::move(given)) {}
    Var<B> forward(Pass<B>& pass) const override { return family.forward(pass); }
    std::vector<nn::NamedParameter<B>> named_parameters() const override {
      return nn::named_parameters<B>(family);
    }
    std::vector<detail::NamedLinear<B>> linears() override {
      return named<detail::NamedLinear<B>, nn::Linear<B>>();
    }
    std::vector<detail::NamedTable<B>> tables() override {
      return named<detail::NamedTable<B>, nn::Embedding<B>>();
    }

    template <class Named, class Layer>
    std::vector<Named> named() {
      std::vector<Named> all;
      nn::for_each_part<Layer>(family,
                               [&](const std::string& name, Layer& layer) { all.push_back({name, &layer}); });
      return all;
    }
  };

  static void require_below(const char* what, const std::vector<std::int32_t>& values, Index limit) {
    const auto wrong = std::ranges::find_if(values, [&](Index value) { return value < 0 || value >= limit; });
    if (wrong != values.end()) {
      throw InputError(
          detail::cat("a ", what, " must be from 0 to ", limit - 1, " for this model, got ", *wrong));
    }
  }

  Parameter<B> head_;
  Index max_positions_;
  std::unique_ptr<AnyFamily> family_;
};

}  // namespace lathe
