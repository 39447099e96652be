#pragma once

#include <utility>

#include <lathe/autograd/activation.hpp>
#include <lathe/autograd/general.hpp>
#include <lathe/nn/linear.hpp>

namespace lathe::nn {

/// How the last layer of a block's branch joins the residual stream.
struct Residual {
  float dropout = 0;
  float scale = 1;

  /// x + scale · dropout(projection(inner)). With nothing between them, the sum is part of the GEMM.
  template <Backend B>
  Var<B> add(Pass<B>& pass, Var<B> x, const Linear<B>& projection, const Var<B>& inner) const {
    if (dropout == 0 && scale == 1) return projection(pass, inner, std::move(x));
    Var<B> branch = ops::dropout(pass, projection(pass, inner), dropout);
    return scale == 1 ? ops::add(pass, std::move(branch), x) : ops::add(pass, std::move(x), branch, scale);
  }
};

}  // namespace lathe::nn
