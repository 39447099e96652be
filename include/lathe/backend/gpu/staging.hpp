// What a vendor's GEMM leaves to us: bringing its sides to one element, and epilogues that it lacks.
#pragma once

#include <cstddef>

#include <lathe/backend/gpu/wide/pack.hpp>
#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

template <class T>
struct FloatSource {
  const T* data;

  bool has_packs(Index row_stride) const { return is_packed(row_stride, data); }
  LATHE_KERNEL float operator[](Index at) const { return float(data[at]); }
  LATHE_KERNEL Pack pack(Index at) const { return load_pack(data + at); }
};

struct FourBitSource {
  const std::byte* tensor;
  Index first;

  bool has_packs(Index row_stride) const { return is_packed(row_stride) && is_packed(first); }
  LATHE_KERNEL float operator[](Index at) const { return QuantizedView(tensor)[first + at]; }
  LATHE_KERNEL Pack pack(Index at) const { return load_four_bit_pack(tensor, first + at); }
};

template <class T, class Source>
struct CopyMatrix {
  T* out;
  Source source;
  Index out_stride, row_stride, col_stride, width;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    lanes.each(width,
               [&](int c) { out[row * out_stride + c] = T(source[row * row_stride + c * col_stride]); });
  }
};

template <class T, class Source>
struct Wide<CopyMatrix<T, Source>> {
  CopyMatrix<T, Source> k;

  bool fits(Extent /*extent*/) const {
    return k.col_stride == 1 && is_packed(k.width) && is_packed(k.out_stride, k.out) &&
           k.source.has_packs(k.row_stride);
  }
  Threads grid(Extent extent) const { return thread_per_pack(extent); }
  LATHE_KERNEL void operator()(Index pack) const {
    const PackPlace place(pack, k.width);
    const Pack x = k.source.pack(place.row * k.row_stride + place.column);
    store_pack(k.out + place.row * k.out_stride + place.column, [&](int j) { return x[j]; });
  }
};

/// `to` is f32, or of the engine's element.
template <KernelEngine E>
void copy_matrix(const E& engine, const MatrixRef& from, Extent extent, const MatrixOut& to) {
  const auto copy_from = [&]<class Source>(const Source& source) {
    launch_as(engine, to.element, "lathe::copy_matrix", extent, [&]<class T>(T) {
      return CopyMatrix<T, Source>{reinterpret_cast<T*>(to.data),
                                   source,
                                   to.row_stride,
                                   from.row_stride,
                                   from.col_stride,
                                   extent.width};
    });
  };
  if (from.element == Element::q4) return copy_from(FourBitSource{from.data, from.first});
  with_float_scalar(from.element, [&]<class From>(From) {
    copy_from(FloatSource<From>{reinterpret_cast<const From*>(from.data)});
  });
}

/// out = sums + bias + addend, each of which may be absent.
template <class T>
struct FinishProduct {
  T* out;             // (N, out_stride)
  const T* addend;    // likewise
  const float* sums;  // (N, sums_stride)
  const float* bias;  // (width)
  Index out_stride, sums_stride, width;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    store_sum(lanes, out, addend, row * out_stride, width, [&](int c) {
      return (sums != nullptr ? sums[row * sums_stride + c] : 0) + (bias != nullptr ? bias[c] : 0);
    });
  }
};

template <class T>
struct Wide<FinishProduct<T>> {
  FinishProduct<T> k;

  bool fits(Extent /*extent*/) const {
    return is_packed(k.width, k.bias) && is_packed(k.out_stride, k.out, k.addend) &&
           is_packed(k.sums_stride, k.sums);
  }
  Threads grid(Extent extent) const { return thread_per_pack(extent); }
  LATHE_KERNEL void operator()(Index pack) const {
    const PackPlace place(pack, k.width);
    const Index at = place.row * k.out_stride + place.column;
    const Pack sums = load_pack_or(k.sums, place.row * k.sums_stride + place.column, 0);
    const Pack bias = load_pack_or(k.bias, place.column, 0), addend = load_pack_or(k.addend, at, 0);
    store_pack(k.out + at, [&](int j) { return sums[j] + bias[j] + addend[j]; });
  }
};

/// `sums` is empty, or f32 with padded rows.
template <KernelEngine E>
void finish_product(const E& engine, const Gemm& gemm, const DenseTensor& sums) {
  with_float_scalar(gemm.out.element, [&]<class T>(T) {
    engine.launch("lathe::finish_product", {gemm.rows, gemm.cols},
                  FinishProduct<T>{reinterpret_cast<T*>(gemm.out.data),
                                   reinterpret_cast<const T*>(gemm.addend), sums.data<float>(), gemm.bias,
                                   gemm.out.row_stride, sums ? sums.cols() : 0, gemm.cols});
  });
}

}  // namespace lathe::detail
