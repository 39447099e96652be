#pragma once

#include <lathe/autograd/norm.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::nn {

template <Backend B>
struct Norm {
  BOOST_HANA_DEFINE_STRUCT(Norm, (Parameter<B>, weight), (Parameter<B>, bias));
  NormSpec spec;

  static Norm rms(Index width, float epsilon) { return {Parameter<B>({width}), {}, {epsilon, false}}; }
  static Norm layer(Index width, float epsilon) {
    return {Parameter<B>({width}), Parameter<B>({width}), {epsilon, true}};
  }

  Var<B> operator()(Tape<B>& tape, const Var<B>& x) const {
    return ops::norm(tape, x, weight.var(), bias.var(), spec);
  }
};

}  // namespace lathe::nn
