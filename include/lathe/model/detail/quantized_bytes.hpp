// A four-bit tensor on the host, while it is put together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <vector>

#include <lathe/core/quantized.hpp>

namespace lathe::detail {

class QuantizedBytes {
 public:
  explicit QuantizedBytes(const QuantizedLayout& layout) : layout_(layout), bytes_(layout.bytes()) {
    new (bytes_.data())
        QuantizedHeader{.levels = {}, .scale_levels = {}, .scale_offset = 0, .layout = layout};
  }

  const QuantizedLayout& layout() const { return layout_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  QuantizedView view() const { return QuantizedView(bytes_.data()); }

  /// Fills `out` with the values from element `first` on.
  void expand(Index first, std::span<float> out) const {
    const QuantizedView values = view();
    const Index end = first + std::ssize(out);
    for (Index at = first; at < end;) {
      const Index block = at >> values.block_shift();
      const float scale = values.scale(block);
      for (const Index stop = std::min(end, (block + 1) << values.block_shift()); at < stop; ++at)
        out[at - first] = values.levels()[values.code(at)] * scale;
    }
  }

  QuantizedHeader& header() { return part<QuantizedHeader>(0, 1).front(); }
  std::span<std::uint8_t> codes() {
    return part<std::uint8_t>(QuantizedLayout::codes_at, ceil_div(layout_.elements, 2));
  }
  /// `Scale` is the type of the layout's ScaleForm.
  template <class Scale>
  std::span<Scale> scales() {
    return part<Scale>(layout_.scales_at(), layout_.blocks());
  }
  std::span<float> groups() { return part<float>(layout_.groups_at(), layout_.groups()); }

 private:
  template <class T>
  std::span<T> part(Index offset, Index count) {
    return {reinterpret_cast<T*>(bytes_.data() + offset), static_cast<std::size_t>(count)};
  }

  QuantizedLayout layout_;
  std::vector<std::byte> bytes_;
};

}  // namespace lathe::detail
