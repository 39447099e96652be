#pragma once

#include <lathe/autograd/general.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::nn {

/// A table of (V, C). It is also the type of a model's head, so that tying the two is a copy.
template <Backend B>
struct Embedding {
  BOOST_HANA_DEFINE_STRUCT(Embedding, (Parameter<B>, weight));

  Embedding(Index rows, Index width) : weight({rows, width}) {}

  /// (N) ids to (N, C).
  Var<B> operator()(Tape<B>& tape, const typename B::Tensor& ids) const {
    return ops::gather(tape, weight.var(), ids);
  }
};

}  // namespace lathe::nn
