// One run of a model over one batch: a tape, and what layers need to know about the tokens.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include <lathe/autograd/tape.hpp>
#include <lathe/core/random.hpp>
#include <lathe/data/batch.hpp>

namespace lathe {

template <Backend B>
class Pass;

/// The keys and values of one sequence's earlier tokens, for each attention layer.
template <Backend B>
class KvCache {
 public:
  explicit KvCache(Index capacity) : capacity_(capacity) {}

 private:
  friend class Pass<B>;

  Index capacity_;
  std::vector<detail::Qkv<typename B::Tensor>> layers_;
};

template <Backend B>
struct PassOptions {
  bool training = false;  ///< records derivatives, and turns dropout on
  RandomKey random{};     ///< dropout's key for this step
  /// With a cache, the batch is one row, and its positions go on from the tokens that the cache holds.
  KvCache<B>* cache = nullptr;
};

template <Backend B>
class Pass : public Tape<B> {
 public:
  using Tensor = typename B::Tensor;

  Pass(const B& backend, const Batch& batch, const PassOptions<B>& options = {})
      : Tape<B>(backend, options.training),
        tokens_(upload_ids(backend, batch.tokens)),
        positions_(upload_ids(backend, batch.positions)),
        cache_(options.cache) {
    for (std::size_t row = 0; row + 1 < batch.offsets.size(); ++row) {
      const Index begin = batch.offsets[row];
      sequences_.push_back({begin, batch.offsets[row + 1] - begin, begin});
    }
    if (cache_ != nullptr) {
      detail::require_equal("a batch with a KV cache must have one row", std::size_t{1}, sequences_.size());
      sequences_.front().past = batch.positions.at(0);
    }
    if (options.training) seeds_ = upload_ids(backend, token_seeds(batch, options.random));
  }

  const Tensor& tokens() const { return tokens_; }        ///< (N) i32
  const Tensor& positions() const { return positions_; }  ///< (N) i32
  const std::vector<detail::Sequence>& sequences() const { return sequences_; }

  /// The noise of the model's next dropout. There is none outside training.
  detail::Noise<Tensor> next_noise(float rate) {
    if (!seeds_ || rate == 0) return {};
    return {rate, seeds_, ++noise_sites_};
  }

  /// The next attention layer's inputs, with its earlier keys and values if there is a cache.
  detail::Qkv<Tensor> with_cached_keys(detail::Qkv<Tensor> fresh) {
    if (cache_ == nullptr) return fresh;
    const B& backend = this->backend();
    if (attention_sites_ == cache_->layers_.size()) {
      const auto room = [&] {
        return zeros(backend, fresh.k.element(), {cache_->capacity_, fresh.k.shape().cols()});
      };
      cache_->layers_.push_back({.k = room(), .v = room()});
    }
    auto& kept = cache_->layers_[attention_sites_++];
    kept.k = add_to_block(backend, std::move(kept.k), sequences_.front().past, 0, fresh.k);
    kept.v = add_to_block(backend, std::move(kept.v), sequences_.front().past, 0, fresh.v);
    return {std::move(fresh.q), kept.k, kept.v};
  }

 private:
  // A seed depends on the row's place in the data, not in the batch, so splitting a batch changes nothing.
  static std::vector<std::int32_t> token_seeds(const Batch& batch, RandomKey step) {
    std::vector<std::int32_t> seeds(batch.tokens.size());
    for (std::size_t row = 0; row < batch.row_ids.size(); ++row) {
      const RandomKey key = step.fork(batch.row_ids[row]);
      for (auto token = batch.offsets[row]; token < batch.offsets[row + 1]; ++token) {
        seeds[token] = static_cast<std::int32_t>(key.bits(batch.positions[token]));
      }
    }
    return seeds;
  }

  Tensor tokens_, positions_, seeds_;
  std::vector<detail::Sequence> sequences_;
  KvCache<B>* cache_;
  std::uint32_t noise_sites_ = 0;
  std::size_t attention_sites_ = 0;
};

}  // namespace lathe
