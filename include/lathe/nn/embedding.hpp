#pragma once

#include <optional>
#include <vector>

#include <lathe/autograd/general.hpp>
#include <lathe/core/token.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::nn {

/// The rows of a frozen table that train beside a LoRA, under PEFT's names. They replace the table's own.
template <Backend B>
struct TrainedRows {
  BOOST_HANA_DEFINE_STRUCT(TrainedRows, (Parameter<B>, trainable_tokens_delta));
  std::vector<TokenId> ids;
};

/// A table of (V, C). It is also the type of a model's head, so that tying the two is a copy.
template <Backend B>
struct Embedding {
  BOOST_HANA_DEFINE_STRUCT(Embedding, (Parameter<B>, weight), (TrainedRows<B>, token_adapter));
  std::optional<Index> padding;  ///< a row that starts at zero, and that looking up does not train

  Embedding(Index rows, Index width, std::optional<Index> padding_row = {})
      : weight({rows, width}), padding(padding_row) {}

  /// (N) ids to (N, C).
  Var<B> operator()(Tape<B>& tape, const typename B::Tensor& ids) const {
    return ops::gather(tape, weight.var(), ids, padding.value_or(-1));
  }
};

}  // namespace lathe::nn
