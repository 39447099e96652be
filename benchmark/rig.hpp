// What the benchmark of one op works with: a fresh back end, random operands, and a timer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/backend/concept.hpp>
#include <lathe/core/quantized.hpp>

#include "suite.hpp"

namespace bench {

using lathe::Element;
using lathe::Shape;

/// In NF4's layout, with double quantisation. Speed does not depend on the levels.
inline std::vector<std::byte> random_four_bit_bytes(const lathe::detail::QuantizedLayout& layout) {
  const auto weights = random_values(256);
  lathe::detail::QuantizedHeader header{{}, {}, 1, layout};
  std::copy_n(weights.begin(), std::size(header.levels), header.levels);
  std::ranges::copy(weights, header.scale_levels);
  const std::vector<float> groups(layout.groups(), 1);

  const lathe::RandomKey key(2);
  std::vector<std::byte> bytes(layout.bytes());
  std::memcpy(bytes.data(), &header, sizeof header);
  for (Index i = layout.codes_at; i < layout.groups_at(); ++i) bytes[i] = static_cast<std::byte>(key.bits(i));
  std::ranges::copy(std::as_bytes(std::span(groups)), bytes.begin() + layout.groups_at());
  return bytes;
}

template <class Tensor>
Index bytes_in(const Tensor& x) {
  return x.shape().elements() * lathe::detail::bytes_of(x.element());
}

template <lathe::Backend B>
struct Rig : Sizes {
  using Tensor = typename B::Tensor;

  Timer time;
  B backend;

  Tensor random(const Shape& shape, Element element) const {
    if (element == Element::q4) {
      const lathe::detail::QuantizedLayout layout{.elements = shape.elements()};
      return upload_quantized(backend, shape, layout, random_four_bit_bytes(layout));
    }
    static const std::vector<float> block = random_values(65537);  // repeated, which is quick
    Tensor x = zeros(backend, element, shape);
    for (Index at = 0; at < shape.elements(); at += std::ssize(block)) {
      const auto piece = std::span(block).first(std::min<Index>(std::ssize(block), shape.elements() - at));
      x = write_floats(backend, std::move(x), at, piece);
    }
    return x;
  }

  /// As the back end stores activations and frozen weights.
  Tensor stored(const Shape& shape) const { return random(shape, backend.element()); }
  Tensor activations(Index cols) const { return stored({tokens(), cols}); }
  Tensor floats(const Shape& shape) const { return random(shape, Element::f32); }
  Tensor ids(Index count, Index limit) const { return upload_ids(backend, random_ids(count, limit)); }
};

/// Of a conversion between tensors far larger than any cache.
template <lathe::Backend B>
Bandwidth bandwidth_of(const B& backend, Index elements) {
  const auto x = zeros(backend, Element::f32, {elements});
  Bandwidth best{std::numeric_limits<std::size_t>::max()};
  for (int trial = 0; trial < 5; ++trial) {
    backend.synchronize();
    const auto start = std::chrono::steady_clock::now();
    const auto narrow = convert(backend, x, Element::bf16);
    backend.synchronize();
    best.bytes_per_second =
        std::max(best.bytes_per_second, (bytes_in(x) + bytes_in(narrow)) / seconds_since(start));
  }
  return best;
}

template <lathe::Backend B>
void add_op(const Suite& suite, const std::string& name, const std::function<void(const Rig<B>&)>& body) {
  suite
      .add(name,
           [suite, body](State& state) {
             const B backend;
             body({suite.sizes, {suite, state, [&] { backend.synchronize(); }}, backend});
           })
      ->UseRealTime();
}

}  // namespace bench
