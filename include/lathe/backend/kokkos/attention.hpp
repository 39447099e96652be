// Causal attention within each sequence: checks the shapes, and hands the work to the device.
#pragma once

#include <span>

#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// Adds up the gradients that a group of query heads gave to the key or value head that they share.
template <class T>
struct SumHeadGroups {
  T* out;          // (N, kv_heads · D)
  const T* parts;  // (N, heads · D)
  AttentionSpec spec;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index group = spec.heads / spec.kv_heads;
    for (Index head = row * spec.heads; head < (row + 1) * spec.heads; ++head) {
      const T* part = parts + head * spec.head_size;
      store_sum(lanes, out, head % group == 0 ? static_cast<const T*>(nullptr) : out,
                head / group * spec.head_size, spec.head_size, [&](int i) { return float(part[i]); });
    }
  }
};

template <class T>
AttentionCall<T> attention_call(const AttentionSpec& spec, std::span<const Sequence> sequences,
                                const Noise<DenseTensor>& noise, const Qkv<DenseTensor>& in,
                                const Attended<DenseTensor>& result) {
  require_equal("attention: the heads must be a multiple of the key heads",
                round_up(spec.heads, spec.kv_heads), spec.heads);
  require_equal("attention: q's width must be heads · head size", spec.heads * spec.head_size, in.q.cols());
  require_equal("attention: k's width must be key heads · head size", spec.kv_heads * spec.head_size,
                in.k.cols());
  require_equal("attention: v must have k's shape", in.k.shape(), in.v.shape());
  Index queries = 0;
  for (const Sequence& sequence : sequences) {
    require_equal("attention: a sequence must begin where the last one ended", queries, sequence.begin);
    queries += sequence.length;
    if (const Index end = sequence.key_begin + sequence.past + sequence.length; end > in.k.rows()) {
      throw Error(cat("attention: k must reach the sequence's last key (row ", end, "), got ", in.k.rows()));
    }
  }
  require_equal("attention: q must have a row for each token", queries, in.q.rows());
  return {spec,           sequences,      DropoutMask(noise),   in.q.data<T>(),
          in.k.data<T>(), in.v.data<T>(), result.out.data<T>(), result.log_totals.data<float>()};
}

template <KernelEngine E, class T = typename E::Scalar>
Attended<DenseTensor> attention_forward(const E& engine, const AttentionSpec& spec,
                                        std::span<const Sequence> sequences, const Noise<DenseTensor>& noise,
                                        const Qkv<DenseTensor>& in) {
  Attended<DenseTensor> result{empty<T>(engine, in.q.shape()),
                               empty<float>(engine, {in.q.rows(), spec.heads})};
  engine.attention_forward(attention_call<T>(spec, sequences, noise, in, result));
  return result;
}

template <KernelEngine E, class T = typename E::Scalar>
Qkv<DenseTensor> attention_backward(const E& engine, const AttentionSpec& spec,
                                    std::span<const Sequence> sequences, const Noise<DenseTensor>& noise,
                                    const Qkv<DenseTensor>& in, const Attended<DenseTensor>& result,
                                    const DenseTensor& d_out) {
  require_equal("attention: the gradient must have q's shape", in.q.shape(), d_out.shape());
  require_equal("attention: cached keys have no gradient, so k must have q's rows", in.q.rows(), in.k.rows());
  const Shape& shape = in.q.shape();
  Qkv<DenseTensor> d{empty<T>(engine, shape), empty<T>(engine, shape), empty<T>(engine, shape)};
  AttentionCall<T> call = attention_call<T>(spec, sequences, noise, in, result);
  call.d_out = d_out.data<T>();
  call.d_q = d.q.data<T>();
  call.d_k = d.k.data<T>();
  call.d_v = d.v.data<T>();
  engine.attention_backward(call);
  if (spec.heads == spec.kv_heads) return d;

  for (DenseTensor* parts : {&d.k, &d.v}) {
    const DenseTensor summed = empty<T>(engine, in.k.shape());
    engine.launch("lathe::sum_head_groups", extent_of(*parts),
                  SumHeadGroups<T>{summed.data<T>(), parts->data<T>(), spec});
    *parts = summed;
  }
  return d;
}

}  // namespace lathe::detail
