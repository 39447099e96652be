// One run of a model over one batch: a tape, and what layers need to know about the tokens.
#pragma once

#include <span>
#include <utility>

#include <lathe/autograd/detail/pass_context.hpp>
#include <lathe/autograd/tape.hpp>

namespace lathe {

template <Backend B>
class Pass;

namespace detail {
template <Backend B>
PassContext<B>& context_of(Pass<B>& pass) {
  return pass.context_;
}

/// A pass that goes on from where `pass` is, on a tape of its own.
template <Backend B>
Pass<B> branch_of(const Pass<B>& pass) {
  return Pass<B>(Tape<B>(pass.backend()), pass);
}
}  // namespace detail

template <Backend B>
struct PassOptions {
  bool training = false;  ///< records derivatives, and turns dropout on
  RandomKey random{};     ///< dropout's key for this step
  /// With a cache, each row's positions go on from its slot's length.
  KvCache<B>* cache = nullptr;
  std::span<const Index> cache_slots{};  ///< (R); by default, row r has slot r
  Recompute recompute = Recompute::cheap;
};

template <Backend B>
class Pass : public Tape<B> {
 public:
  using Tensor = typename B::Tensor;

  Pass(const B& backend, const Batch& batch, const PassOptions<B>& options = {})
      : Tape<B>(backend, options.training, options.recompute),
        context_(batch),
        tokens_(upload_ids(backend, batch.tokens)),
        positions_(upload_ids(backend, batch.positions)) {
    if (options.cache != nullptr && this->recompute() == Recompute::blocks)
      throw Error("a pass with a KV cache cannot recompute blocks, which would add their keys twice");
    if (options.cache != nullptr) context_.use_cache(backend, batch, *options.cache, options.cache_slots);
    if (options.training) context_.turn_noise_on(backend, batch, options.random);
  }

  const Tensor& tokens() const { return tokens_; }        ///< (N) i32
  const Tensor& positions() const { return positions_; }  ///< (N) i32

 private:
  friend detail::PassContext<B>& detail::context_of<B>(Pass& pass);
  friend Pass detail::branch_of<B>(const Pass& pass);

  Pass(Tape<B> tape, const Pass& trunk)
      : Tape<B>(std::move(tape)),
        context_(trunk.context_),
        tokens_(trunk.tokens_),
        positions_(trunk.positions_) {}

  detail::PassContext<B> context_;
  Tensor tokens_, positions_;
};

}  // namespace lathe
