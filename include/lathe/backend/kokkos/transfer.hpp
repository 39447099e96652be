// Making tensors, changing their element type, and moving values between them and the host.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

/// Elementwise kernels over a whole tensor take it in rows of this many elements.
inline constexpr Index flat_row = 4096;

inline Extent flat_extent(Index elements) { return {ceil_div(elements, flat_row), flat_row}; }

LATHE_HOST_DEVICE inline Index flat_width(Index row, Index elements) {
  const Index left = elements - row * flat_row;
  return left < flat_row ? left : flat_row;
}

struct ZeroBytes {
  unsigned char* out;
  Index bytes;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    lanes.each(flat_width(row, bytes), [to = out + row * flat_row](int i) { to[i] = 0; });
  }
};

template <class To, class From>
struct Convert {
  To* out;
  const From* in;
  Index elements;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * flat_row;
    lanes.each(flat_width(row, elements), [&](int i) { out[at + i] = To(float(in[at + i])); });
  }
};

template <KernelEngine E>
DenseTensor zeros(const E& engine, Element element, const Shape& shape) {
  DenseTensor out(engine.arena(), element, shape);
  const Index bytes = shape.elements() * bytes_of(element);
  engine.launch("lathe::zeros", flat_extent(bytes),
                ZeroBytes{reinterpret_cast<unsigned char*>(out.bytes()), bytes});
  return out;
}

template <KernelEngine E>
DenseTensor copy_as(const E& engine, const DenseTensor& x, Element element) {
  DenseTensor out(engine.arena(), element, x.shape());
  const Index elements = x.shape().elements();
  with_weight_scalar(element, [&]<class To>(To) {
    with_weight_scalar(x.element(), [&]<class From>(From) {
      engine.launch("lathe::convert", flat_extent(elements),
                    Convert<To, From>{out.data<To>(), x.data<From>(), elements});
    });
  });
  return out;
}

template <KernelEngine E>
DenseTensor convert(const E& engine, const DenseTensor& x, Element element) {
  return x.element() == element ? x : copy_as(engine, x, element);
}

/// `x`, or a copy of it, that may be written to.
template <KernelEngine E>
DenseTensor writable(const E& engine, DenseTensor x) {
  return x.is_sole_owner() ? std::move(x) : copy_as(engine, x, x.element());
}

inline void require_inside(const DenseTensor& x, Index offset, std::size_t count) {
  if (offset < 0 || offset + static_cast<Index>(count) > x.shape().elements()) {
    throw Error(cat("transfer: ", count, " elements from ", offset, " must lie inside ", x.shape()));
  }
}

/// `x` with `values` from element `offset` on. Large tensors are filled a piece at a time.
template <KernelEngine E>
DenseTensor write_floats(const E& engine, DenseTensor x, Index offset, std::span<const float> values) {
  require_inside(x, offset, values.size());
  x = writable(engine, std::move(x));
  const auto count = static_cast<Index>(values.size());
  const DenseTensor staged = empty<float>(engine, {count});
  engine.copy_in(staged.bytes(), values.data(), static_cast<Index>(values.size_bytes()));
  with_weight_scalar(x.element(), [&]<class To>(To) {
    engine.launch("lathe::convert", flat_extent(count),
                  Convert<To, float>{x.data<To>() + offset, staged.data<float>(), count});
  });
  return x;
}

template <KernelEngine E>
void read_floats(const E& engine, const DenseTensor& x, Index offset, std::span<float> values) {
  require_inside(x, offset, values.size());
  const auto count = static_cast<Index>(values.size());
  const DenseTensor staged = empty<float>(engine, {count});
  with_weight_scalar(x.element(), [&]<class From>(From) {
    engine.launch("lathe::convert", flat_extent(count),
                  Convert<float, From>{staged.data<float>(), x.data<From>() + offset, count});
  });
  engine.copy_out(values.data(), staged.bytes(), static_cast<Index>(values.size_bytes()));
}

template <KernelEngine E>
DenseTensor upload_ids(const E& engine, std::span<const std::int32_t> ids) {
  DenseTensor out = empty<std::int32_t>(engine, {static_cast<Index>(ids.size())});
  engine.copy_in(out.bytes(), ids.data(), static_cast<Index>(ids.size_bytes()));
  return out;
}

template <KernelEngine E>
void read_ids(const E& engine, const DenseTensor& x, std::span<std::int32_t> ids) {
  require_inside(x, 0, ids.size());
  engine.copy_out(ids.data(), x.data<std::int32_t>(), static_cast<Index>(ids.size_bytes()));
}

}  // namespace lathe::detail
