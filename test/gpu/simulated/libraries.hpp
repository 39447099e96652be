// BLAS and fused attention as their makers' manuals define them. They know of a call only what the real ones
// are told, and refuse what those refuse.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <vector>

#include <lathe/backend/gpu/attention/fused_call.hpp>
#include <lathe/backend/gpu/blas_call.hpp>

namespace lathe::test {

inline float element_at(const void* data, Element element, Index at) {
  if (element == Element::bf16) return float(static_cast<const BFloat16*>(data)[at]);
  if (element == Element::f16) return float(static_cast<const Float16*>(data)[at]);
  return static_cast<const float*>(data)[at];
}

inline void set_element(void* data, Element element, Index at, double value) {
  detail::with_float_scalar(element,
                            [&]<class T>(T) { static_cast<T*>(data)[at] = T(static_cast<float>(value)); });
}

inline void require_of_call(bool holds, const char* rule) {
  if (!holds) throw Error(detail::cat("the vendor's library refuses a call: ", rule));
}

inline void check_blas_call(const detail::BlasCall& call) {
  for (const detail::BlasMatrix* x : {&call.a, &call.b, &call.d}) {
    require_of_call(x->rows > 0 && x->cols > 0 && call.batches > 0, "no size may be 0");
    require_of_call(x->leading >= x->rows, "a leading dimension must cover the rows");
  }
  require_of_call(!call.d.is_transposed, "the result cannot be transposed");
  require_of_call((call.a.is_transposed ? call.a.cols : call.a.rows) == call.d.rows &&
                      (call.b.is_transposed ? call.b.rows : call.b.cols) == call.d.cols &&
                      (call.b.is_transposed ? call.b.cols : call.b.rows) == call.depth(),
                  "the sizes must agree");
  require_of_call(call.inputs == Element::f32 || call.inputs == Element::bf16 || call.inputs == Element::f16,
                  "the sides must be floats");
  require_of_call(call.output == call.inputs || call.output == Element::f32,
                  "the result must have the sides' type, or be f32");
  require_of_call(call.d.data != call.a.data && call.d.data != call.b.data, "the result cannot be a side");
}

inline void reference_blas(const detail::BlasCall& call) {
  const Index depth = call.depth();
  for (Index batch = 0; batch < call.batches; ++batch) {
    const auto lines_of = [&](const detail::BlasMatrix& x, Index lines, bool lines_are_rows) {
      std::vector<double> values(lines * depth);
      for (Index at = 0; at < lines * depth; ++at) {
        const Index row = lines_are_rows ? at / depth : at % depth,
                    col = lines_are_rows ? at % depth : at / depth;
        values[at] = element_at(x.data, call.inputs, row + col * x.leading + batch * x.batch_stride);
      }
      return values;
    };
    const std::vector<double> a = lines_of(call.a, call.d.rows, !call.a.is_transposed);
    const std::vector<double> b = lines_of(call.b, call.d.cols, call.b.is_transposed);
    for (Index j = 0; j < call.d.cols; ++j) {
      for (Index i = 0; i < call.d.rows; ++i) {
        const Index at = i + j * call.d.leading + batch * call.d.batch_stride;
        const double* row = a.data() + i * depth;
        double sum = call.alpha * std::inner_product(row, row + depth, b.data() + j * depth, 0.0);
        if (call.c != nullptr) sum += element_at(call.c, call.output, at);
        if (call.bias != nullptr) sum += element_at(call.bias, call.output, i);
        set_element(call.result(), call.output, at, sum);
      }
    }
  }
}

/// A tensor's element lies at its sequence's offset, or else at its batch's stride, plus the other strides.
class ReferenceFusedAttention {
 public:
  explicit ReferenceFusedAttention(const detail::FusedCall& call) : call_(call), shape_(call.shape) {}

  void run() {
    require_of_call(shape_.element != Element::f32 && shape_.head_size % 8 == 0 && shape_.length > 1,
                    "attention takes 16 bits, heads in multiples of 8, and more than one token");
    require_of_call(reinterpret_cast<std::uintptr_t>(call_.workspace) % 128 == 0,
                    "the workspace is misaligned");
    Index tokens = 0;
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      const Index length = shape_.is_ragged ? call_.offsets.lengths[batch] : shape_.length;
      require_of_call(length <= shape_.length && (tokens += length) <= shape_.tokens, "a size is too small");
      for (Index at = 0; at < length * shape_.heads; ++at)
        attend(batch, at % shape_.heads, at / shape_.heads);
    }
    for (const auto& [at, sum] : d_k_) set_element(call_.d_k, shape_.element, at, sum);
    for (const auto& [at, sum] : d_v_) set_element(call_.d_v, shape_.element, at, sum);
  }

 private:
  static Index place(const detail::StridedLayout& layout, const std::int64_t* offsets, Index batch,
                     Index head, Index position) {
    return (offsets != nullptr ? offsets[batch] : batch * layout.strides[0]) + head * layout.strides[1] +
           position * layout.strides[2];
  }

  double at(const std::byte* tensor, Index index) const { return element_at(tensor, shape_.element, index); }

  double dot(const std::byte* a, Index a_first, const std::byte* b, Index b_first) const {
    double sum = 0;
    for (Index i = 0; i < shape_.head_size; ++i) sum += at(a, a_first + i) * at(b, b_first + i);
    return sum;
  }

  void attend(Index batch, Index head, Index position) {
    const detail::SequenceOffsets offsets = shape_.is_ragged ? call_.offsets : detail::SequenceOffsets{};
    const Index query = place(shape_.queries(), offsets.queries, batch, head, position);
    float& statistic =
        call_.statistics[place(shape_.statistics(), shape_.statistics_by_token ? offsets.statistics : nullptr,
                               batch, head, position)];
    std::vector<Index> keys;
    std::vector<double> scores;
    for (Index j = position; j >= 0 && (shape_.window == 0 || position - j < shape_.window); --j) {
      keys.push_back(place(shape_.keys(), offsets.keys, batch, head * shape_.kv_heads / shape_.heads, j));
      scores.push_back(shape_.scale * dot(call_.q, query, call_.k, keys.back()));
    }
    if (!shape_.is_backward) {
      double total = 0;
      for (const double score : scores) total += std::exp(score);
      statistic = static_cast<float>(std::log(total));
    }

    std::vector<double> result(shape_.head_size);
    for (std::size_t j = 0; j < keys.size(); ++j) {
      const double weight = std::exp(scores[j] - statistic);
      if (!shape_.is_backward) {
        for (Index i = 0; i < shape_.head_size; ++i) result[i] += weight * at(call_.v, keys[j] + i);
        continue;
      }
      const double d_score =
          shape_.scale * weight *
          (dot(call_.d_out, query, call_.v, keys[j]) - dot(call_.d_out, query, call_.out, query));
      for (Index i = 0; i < shape_.head_size; ++i) {
        result[i] += d_score * at(call_.k, keys[j] + i);
        d_k_[keys[j] + i] += d_score * at(call_.q, query + i);
        d_v_[keys[j] + i] += weight * at(call_.d_out, query + i);
      }
    }
    for (Index i = 0; i < shape_.head_size; ++i)
      set_element(shape_.is_backward ? call_.d_q : call_.out, shape_.element, query + i, result[i]);
  }

  detail::FusedCall call_;
  detail::FusedShape shape_;
  std::map<Index, double> d_k_, d_v_;
};

}  // namespace lathe::test
