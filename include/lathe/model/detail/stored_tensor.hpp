// Checks on a tensor in a weights file, and reading it a piece at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/portable.hpp>
#include <lathe/core/shape.hpp>
#include <lathe/io/safetensors.hpp>

namespace lathe::detail {

inline constexpr Index transfer_floats = Index{1} << 18;

/// Calls `use(offset, piece)` over a tensor's elements, with room for each piece.
template <class Use>
void for_each_piece(Index elements, const Use& use) {
  std::vector<float> room(std::min(elements, transfer_floats));
  for (Index offset = 0; offset < elements; offset += transfer_floats) {
    use(offset, std::span(room).first(std::min(transfer_floats, elements - offset)));
  }
}

/// Whether every magnitude is below `limit`, which a NaN's is not.
inline bool all_below(std::span<const float> values, float limit) {
  const float* data = values.data();
  const std::size_t count = values.size();
  int faults = 0;
  LATHE_SIMD_LOOP(reduction(| : faults))
  for (std::size_t i = 0; i < count; ++i) faults |= std::abs(data[i]) < limit ? 0 : 1;
  return faults == 0;
}

inline bool all_finite(std::span<const float> values) {
  return all_below(values, std::numeric_limits<float>::infinity());
}

inline std::string place_of(const WeightFiles& files, const std::string& tensor) {
  return cat(files.path_of(tensor).string(), ": tensor ", tensor);
}

/// Throws `FILE: tensor NAME REASON`.
[[noreturn]] inline void refuse_tensor(const WeightFiles& files, const std::string& tensor,
                                       std::string_view reason) {
  throw InputError(cat(place_of(files, tensor), ' ', reason));
}

inline void require_finite(const WeightFiles& files, const std::string& tensor,
                           std::span<const float> values) {
  if (!all_finite(values)) refuse_tensor(files, tensor, "holds NaN or infinity");
}

inline Element float_element_of(const WeightFiles& files, const TensorInfo& tensor) {
  if (tensor.dtype == DType::f32) return Element::f32;
  if (tensor.dtype == DType::bf16) return Element::bf16;
  if (tensor.dtype == DType::f16) return Element::f16;
  refuse_tensor(files, tensor.name, cat("is ", dtype_name(tensor.dtype), "; it must be F32, BF16 or F16"));
}

inline std::vector<float> read_whole_tensor(const WeightFiles& files, const std::string& tensor) {
  const TensorInfo& info = *files.find(tensor);
  std::vector<float> values(*tensor_bytes(info) / dtype_size(info.dtype));
  files.read(tensor, 0, values);
  require_finite(files, tensor, values);
  return values;
}

/// Of two tensors that should be one weight.
inline bool have_same_values(const WeightFiles& files, const std::string& first, const std::string& second) {
  const TensorInfo& info = *files.find(first);
  bool same = info.shape == files.find(second)->shape;
  std::vector<float> other;
  const auto elements = static_cast<Index>(*tensor_bytes(info) / dtype_size(info.dtype));
  for_each_piece(elements, [&](Index offset, std::span<float> piece) {
    if (!same) return;
    other.resize(piece.size());
    files.read(first, offset, piece);
    files.read(second, offset, other);
    same = std::ranges::equal(piece, other);
  });
  return same;
}

/// Calls `use(piece)` over the transpose of a matrix of `shape`, for which it reads a band of columns at
/// once.
template <class Use>
void for_each_transposed_piece(const WeightFiles& files, const std::string& tensor, const Shape& shape,
                               const Use& use) {
  const Index rows = shape.rows(), cols = shape.cols();
  const Index band = std::min(cols, ceil_div(4 * transfer_floats, rows));  // wider bands take fewer reads
  std::vector<float> part_of_row(band), columns(band * rows);
  for (Index first = 0; first < cols; first += band) {
    const Index width = std::min(band, cols - first);
    for (Index row = 0; row < rows; ++row) {
      files.read(tensor, row * cols + first, std::span(part_of_row).first(width));
      for (Index col = 0; col < width; ++col) columns[col * rows + row] = part_of_row[col];
    }
    use(std::span(columns).first(width * rows));
  }
}

}  // namespace lathe::detail
