// Four-bit weights in memory. Element i of the flattened matrix is levels[code i] · the scale of its block.
// One form holds NF4, FP4 and symmetric integers, so kernels need to know only this one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <lathe/core/portable.hpp>
#include <lathe/core/scalar.hpp>
#include <lathe/core/shape.hpp>

namespace lathe {

/// How frozen weights are cut to four bits as they load.
enum class Quantization {
  nf4,      ///< bitsandbytes' NormalFloat in blocks of 64, with the scales quantised too
  sym_int4  ///< ggml's Q4_0: integers from −8 to 7, in blocks of 32
};

constexpr std::array<std::string_view, 2> value_names(Quantization /*tag*/) { return {"nf4", "sym_int4"}; }

namespace detail {

/// How a block's scale is stored. A nested one is a byte: scale_levels[byte] · its group's f32 +
/// scale_offset.
enum class ScaleForm : std::int32_t { f32, f16, nested };

struct QuantizedLayout {
  static constexpr Index group_blocks = 256;  // that share one f32 in the nested form
  static constexpr Index min_block = 32;

  Index elements = 0;
  std::int32_t block_shift = 6;  // a block has 2^shift elements, and at least min_block
  ScaleForm scale_form = ScaleForm::nested;

  LATHE_HOST_DEVICE constexpr Index blocks() const { return ceil_div(elements, Index{1} << block_shift); }
  LATHE_HOST_DEVICE constexpr Index groups() const {
    return scale_form == ScaleForm::nested ? ceil_div(blocks(), group_blocks) : 0;
  }

  // Offsets in bytes. The header comes first.
  static constexpr Index codes_at = 1152;
  LATHE_HOST_DEVICE constexpr Index scales_at() const {
    return codes_at + round_up(ceil_div(elements, 2), 64);
  }
  LATHE_HOST_DEVICE constexpr Index groups_at() const {
    const Index width = scale_form == ScaleForm::f32 ? 4 : scale_form == ScaleForm::f16 ? 2 : 1;
    return scales_at() + round_up(blocks() * width, 64);
  }
  LATHE_HOST_DEVICE constexpr Index bytes() const { return groups_at() + groups() * 4; }
};

/// The first bytes of a 4-bit tensor.
struct QuantizedHeader {
  float levels[16];
  float scale_levels[256];
  float scale_offset;
  QuantizedLayout layout;
};
static_assert(sizeof(QuantizedHeader) <= QuantizedLayout::codes_at);

/// Reads a 4-bit tensor where it lies, on the host or on a device.
class QuantizedView {
 public:
  LATHE_KERNEL explicit QuantizedView(const std::byte* tensor)
      : header_(reinterpret_cast<const QuantizedHeader*>(tensor)),
        layout_(header_->layout),
        scales_(tensor + layout_.scales_at()),
        groups_(reinterpret_cast<const float*>(tensor + layout_.groups_at())) {}

  LATHE_KERNEL const float* levels() const { return header_->levels; }
  LATHE_KERNEL int block_shift() const { return layout_.block_shift; }

  /// Two to a byte, with the even element in the high half, as bitsandbytes has them.
  LATHE_KERNEL const std::uint8_t* codes() const {
    return reinterpret_cast<const std::uint8_t*>(header_) + QuantizedLayout::codes_at;
  }
  LATHE_KERNEL int code(Index element) const {
    return (codes()[element / 2] >> (element % 2 == 0 ? 4 : 0)) & 15;
  }

  LATHE_KERNEL float scale(Index block) const {
    if (layout_.scale_form == ScaleForm::f32) return reinterpret_cast<const float*>(scales_)[block];
    if (layout_.scale_form == ScaleForm::f16) return float(reinterpret_cast<const Float16*>(scales_)[block]);
    const float level = header_->scale_levels[reinterpret_cast<const std::uint8_t*>(scales_)[block]];
    return level * groups_[block / QuantizedLayout::group_blocks] + header_->scale_offset;
  }

  LATHE_KERNEL float operator[](Index element) const {
    return levels()[code(element)] * scale(element >> block_shift());
  }

 private:
  const QuantizedHeader* header_;
  QuantizedLayout layout_;
  const std::byte* scales_;
  const float* groups_;
};

}  // namespace detail
}  // namespace lathe
