// What attention and dropout need to know about a batch: its rows' bounds, its noise, and its cached keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include <lathe/autograd/kv_cache.hpp>
#include <lathe/core/random.hpp>
#include <lathe/data/batch.hpp>

namespace lathe::detail {

template <Backend B>
class PassContext {
 public:
  using Tensor = typename B::Tensor;

  PassContext(const Batch& batch, KvCache<B>* cache) : cache_(cache) {
    require_equal("a batch must have a position for each token", batch.tokens.size(), batch.positions.size());
    if (batch.offsets.empty() || batch.offsets.front() != 0 ||
        batch.offsets.back() != std::ssize(batch.tokens) || !std::ranges::is_sorted(batch.offsets)) {
      throw Error(cat("a batch's offsets must rise from 0 to its ", batch.tokens.size(), " tokens"));
    }
    for (std::size_t row = 0; row + 1 < batch.offsets.size(); ++row) {
      const Index begin = batch.offsets[row];
      sequences_.push_back({begin, batch.offsets[row + 1] - begin, begin});
    }
    if (cache_ == nullptr) return;
    require_equal("a batch with a KV cache must have one row", std::size_t{1}, sequences_.size());
    require_equal("a batch must go on from the KV cache's length", cache_->length_,
                  batch.positions.empty() ? cache_->length_ : Index{batch.positions.front()});
    sequences_.front().past = cache_->length_;
    cache_->length_ += sequences_.front().length;
  }

  const std::vector<Sequence>& sequences() const { return sequences_; }

  /// A token's seed depends on its row's place in the data, not in the batch, so splitting a batch changes
  /// nothing.
  void turn_noise_on(const B& backend, const Batch& batch, RandomKey step) {
    require_equal("a batch to train on must have an id for each row", sequences_.size(),
                  batch.row_ids.size());
    std::vector<std::int32_t> seeds(batch.tokens.size());
    for (std::size_t row = 0; row < batch.row_ids.size(); ++row) {
      const RandomKey key = step.fork(batch.row_ids[row]);
      for (auto token = batch.offsets[row]; token < batch.offsets[row + 1]; ++token) {
        seeds[token] = static_cast<std::int32_t>(key.bits(batch.positions[token]));
      }
    }
    seeds_ = upload_ids(backend, seeds);
  }

  /// The noise of the model's next dropout.
  Noise<Tensor> next_noise(float rate) {
    if (!seeds_ || rate == 0) return {};
    return {rate, seeds_, ++noise_sites_};
  }

  /// The next attention layer's inputs, with its earlier keys and values if there is a cache.
  Qkv<Tensor> with_cached_keys(const B& backend, Qkv<Tensor> fresh) {
    if (cache_ == nullptr) return fresh;
    if (attention_sites_ == cache_->layers_.size()) {
      const auto room = [&] {
        return zeros(backend, fresh.k.element(), {cache_->capacity_, fresh.k.shape().cols()});
      };
      cache_->layers_.push_back({.k = room(), .v = room()});
    }
    Qkv<Tensor>& kept = cache_->layers_[attention_sites_++];
    kept.k = add_to_block(backend, std::move(kept.k), sequences_.front().past, 0, fresh.k);
    kept.v = add_to_block(backend, std::move(kept.v), sequences_.front().past, 0, fresh.v);
    return {std::move(fresh.q), kept.k, kept.v};
  }

 private:
  std::vector<Sequence> sequences_;
  Tensor seeds_;
  KvCache<B>* cache_;
  std::uint32_t noise_sites_ = 0;
  std::size_t attention_sites_ = 0;
};

}  // namespace lathe::detail
