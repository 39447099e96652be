// What a device gives the ops in this folder: memory, a way to launch a kernel, GEMM and attention.
//
// A kernel is a named functor, `void operator()(Index row, const Lanes& lanes) const`. Rows are independent.
// Within a row, `lanes` spreads work over a CPU's vector or a GPU's team:
//   lanes.each(n, f)   calls f(i) for i < n; for one n, a given i always falls to the same lane
//   lanes.sum(n, f)    Σ f(i), and lanes.max(n, f) the largest f(i), known to every lane
//   lanes.once(f)      calls f() on one lane
//   lanes.sync()       waits for the other lanes
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>

#include <Kokkos_Macros.hpp>

#include <lathe/backend/arguments.hpp>
#include <lathe/backend/kokkos/noise.hpp>
#include <lathe/backend/kokkos/tensor.hpp>

namespace lathe::detail {

/// A matrix whose element (i, j) is at i · row_stride + j · col_stride. One of the strides is 1.
struct MatrixRef {
  const std::byte* data = nullptr;
  Element element = Element::f32;
  Index row_stride = 0;
  Index col_stride = 1;

  MatrixRef from(Index row, Index col) const {
    return {data + (row * row_stride + col * col_stride) * bytes_of(element), element, row_stride,
            col_stride};
  }
  MatrixRef transposed() const { return {data, element, col_stride, row_stride}; }
};

inline MatrixRef matrix_of(const DenseTensor& tensor) {
  return {tensor.bytes(), tensor.element(), tensor.cols()};
}
inline MatrixRef matrix_of(const float* data, Index row_stride) {
  return {reinterpret_cast<const std::byte*>(data), Element::f32, row_stride};
}

struct GemmTerm {
  MatrixRef left;   // (rows, depth)
  MatrixRef right;  // (depth, cols)
  Index depth = 0;
};

/// out = scale · Σ left · right + bias + addend. A LoRA update is a second term, so it costs no extra pass.
struct Gemm {
  static constexpr std::size_t max_terms = 2;

  Index rows = 0;
  Index cols = 0;
  std::span<const GemmTerm> terms{};
  float* out = nullptr;
  Index out_stride = 0;
  const float* addend = nullptr;  // laid out as `out`, and may be `out`
  const float* bias = nullptr;    // (cols)
  float scale = 1;
};

template <class T>
struct AttentionCall {
  AttentionSpec spec;
  std::span<const Sequence> sequences;
  DropoutMask mask;
  const T *q, *k, *v;  // as in Qkv
  T* out;              // as in Attended
  float* log_totals;
  // Backward only. All four are (N, heads · D): the heads that share a key each get their own part.
  const T* d_out = nullptr;
  T *d_q = nullptr, *d_k = nullptr, *d_v = nullptr;
};

/// The kernels' rows, and a typical row's elements, from which a CPU judges how many threads pay.
struct Extent {
  Index rows = 0;
  Index width = 1;
};

template <class E>
concept KernelEngine = std::same_as<typename E::Tensor, DenseTensor> &&
                       requires(const E engine, void* memory, Index count, std::int32_t* ids, Gemm gemm,
                                AttentionCall<typename E::Scalar> call) {
                         { engine.arena() } -> std::same_as<Arena&>;
                         engine.copy_in(memory, memory, count);
                         engine.copy_out(memory, memory, count);
                         engine.sort_by_key(ids, ids, count);
                         engine.gemm(gemm);
                         engine.attention_forward(call);
                         engine.attention_backward(call);
                         // and engine.launch(label, extent, kernel), for any kernel
                       };

/// A tensor with unset elements.
template <class T, KernelEngine E>
DenseTensor empty(const E& engine, const Shape& shape) {
  return {engine.arena(), element_of<T>, shape};
}

/// Room for a result: `candidate` itself if nobody else can see it change. It is not const, so that an op
/// cannot offer a tensor that it only borrowed.
template <class T, KernelEngine E>
DenseTensor reuse_or_empty(const E& engine, DenseTensor& candidate, const Shape& shape) {
  return candidate.is_sole_owner() && candidate.shape() == shape ? candidate : empty<T>(engine, shape);
}

/// Room for a result that `addend`, if there is one, will be added to.
template <class T, KernelEngine E>
DenseTensor room_for_sum(const E& engine, DenseTensor& addend, const Shape& shape) {
  if (!addend) return empty<T>(engine, shape);
  require_equal("an addend must have the result's rows", shape.rows(), addend.rows());
  require_equal("an addend must have the result's columns", shape.cols(), addend.cols());
  return reuse_or_empty<T>(engine, addend, addend.shape());
}

/// Ops take (C) and (1, C) alike: either may arrive as the other's gradient.
inline void require_same_matrix(std::string_view rule, const DenseTensor& want, const DenseTensor& got) {
  if (got.rows() != want.rows() || got.cols() != want.cols()) require_equal(rule, want.shape(), got.shape());
}

inline Extent extent_of(const DenseTensor& tensor) { return {tensor.rows(), tensor.cols()}; }

/// out[i] = value(i) + addend[i] for i in [begin, begin + count), with the test for null outside the loop.
template <class Lanes, class T, class Value>
LATHE_KERNEL void store_sum(const Lanes& lanes, T* out, const T* addend, Index begin, Index count,
                            const Value& value) {
  if (addend != nullptr) {
    lanes.each(count, [&](int i) { out[begin + i] = T(value(i) + float(addend[begin + i])); });
  } else {
    lanes.each(count, [&](int i) { out[begin + i] = T(value(i)); });
  }
}

}  // namespace lathe::detail
