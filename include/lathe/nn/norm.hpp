#pragma once

#include <lathe/autograd/norm.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::nn {

template <Backend B>
struct Norm {
  BOOST_HANA_DEFINE_STRUCT(Norm, (Parameter<B>, weight), (Parameter<B>, bias));
  NormSpec spec;

  /// It takes rows of `groups` · `width`.
  static Norm rms(Index width, float epsilon, Index groups = 1) {
    return {Parameter<B>({width}), {}, {epsilon, false, groups}};
  }
  static Norm layer(Index width, float epsilon, bool has_bias = true) {
    return {Parameter<B>({width}), has_bias ? Parameter<B>({width}) : Parameter<B>(), {epsilon, true}};
  }

  Var<B> operator()(Tape<B>& tape, const Var<B>& x) const {
    return ops::norm(tape, x, weight.var(), bias.var(), spec);
  }
};

}  // namespace lathe::nn
