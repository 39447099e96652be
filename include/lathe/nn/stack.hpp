#pragma once

#include <utility>
#include <vector>

#include <lathe/autograd/detail/run_twice.hpp>
#include <lathe/autograd/pass.hpp>

namespace lathe::nn {

/// A model's blocks, run in order and named by their numbers.
template <class Block>
class Stack {
 public:
  /// Block i is `make(i)`.
  template <class Make>
  Stack(Index count, const Make& make) {
    for (Index i = 0; i < count; ++i) blocks_.push_back(make(i));
  }

  auto begin() { return blocks_.begin(); }
  auto end() { return blocks_.end(); }
  auto begin() const { return blocks_.begin(); }
  auto end() const { return blocks_.end(); }

  /// Every block also gets `shared`, such as the rotary angles. Under Recompute::blocks the tape keeps
  /// copies of those and of the block, so a view among them must outlive the backward pass.
  template <Backend B, class... Shared>
  Var<B> operator()(Pass<B>& pass, Var<B> x, const Shared&... shared) const {
    for (const Block& block : blocks_) x = run(pass, block, std::move(x), shared...);
    return x;
  }

 private:
  template <Backend B, class... Shared>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): a block that takes x by value may write over it
  Var<B> run(Pass<B>& pass, const Block& block, Var<B> x, const Shared&... shared) const {
    // The backward pass starts at the last block, so dropping its activations would save little.
    if (pass.recompute() == Recompute::blocks && &block != &blocks_.back())
      return detail::run_twice(pass, block, x, shared...);
    return block(pass, std::move(x), shared...);
  }

  std::vector<Block> blocks_;
};

}  // namespace lathe::nn
