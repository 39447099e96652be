// The tensors of a GGUF, listed before any is read: each one's type, and how its rows change on the way.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/io/gguf.hpp>
#include <lathe/train/export/gguf/blocks.hpp>

namespace lathe::detail {

/// In each head of `head_rows` rows, row 2i becomes the old i, and row 2i + 1 the old i + head_rows / 2.
inline void interleave_halves(std::span<float> rows, Index cols, Index head_rows) {
  std::vector<float> old(head_rows * cols);
  for (auto head = rows.begin(); head != rows.end(); head += std::ssize(old)) {
    std::copy_n(head, old.size(), old.begin());
    for (Index row = 0; row < head_rows; ++row)
      std::copy_n(old.begin() + (row / 2 + row % 2 * head_rows / 2) * cols, cols, head + row * cols);
  }
}

class GgufTensorList {
 public:
  /// Takes whole rows, and whole heads if they interleave. It may overwrite them.
  using Sink = std::function<void(std::span<float>)>;

  struct Entry {
    GgufTensor tensor;
    std::function<void(const Sink&)> read;
    Index paired_rows = 0;  // see interleave_halves; a vector's elements count as its rows
    float factor = 1;
  };

  /// Errors start with `where`.
  explicit GgufTensorList(std::string where) : where_(std::move(where)) {}

  /// As in llama.cpp's own files, a vector is f32, and a matrix whose rows fill no whole blocks is f16.
  void add(Entry entry) {
    GgufTensor& tensor = entry.tensor;
    if (tensor.shape.sizes().size() == 1) tensor.type = GgufType::f32;
    if (tensor.shape.cols() % facts_of(tensor.type).block_values != 0) {
      tensor.type = GgufType::f16;
      unblocked_.push_back(tensor);
    }
    entries_.push_back(std::move(entry));
  }

  /// `type` is the one that was asked for.
  void write(const fs::path& path, GgufKeys keys, GgufType type, const Log& log) const {
    keys.add("general.file_type", facts_of(type).file_type);
    keys.add("general.quantization_version", std::uint32_t{2});
    if (!unblocked_.empty()) {
      log(cat(name_of(type), " needs rows of a multiple of ", facts_of(type).block_values, " values, so ",
              unblocked_.size(), " of the tensors stay f16; ", unblocked_.front().name, " has rows of ",
              unblocked_.front().shape.cols()));
    }
    std::vector<GgufTensor> tensors(entries_.size());
    std::ranges::transform(entries_, tensors.begin(), &Entry::tensor);
    GgufWriter file(path, keys, std::move(tensors));
    for (const Entry& entry : entries_)
      entry.read([&](std::span<float> rows) { file.write(bytes_of(entry, rows)); });
    file.commit();
  }

 private:
  std::string bytes_of(const Entry& entry, std::span<float> rows) const {
    const auto& [name, type, shape] = entry.tensor;
    if (entry.paired_rows > 0)
      interleave_halves(rows, shape.sizes().size() == 1 ? 1 : shape.cols(), entry.paired_rows);
    // The scales of blocks are f16 too.
    const bool is_wide = type == GgufType::f32 || type == GgufType::bf16;
    const float limit = is_wide ? 0x1.FEp127F : 65504;
    int too_large = 0;
    for (float& value : rows) {
      value *= entry.factor;
      too_large |= static_cast<int>(std::abs(value) > limit);
    }
    if (too_large != 0) {
      throw InputError(cat(where_, ": tensor ", name, " has a value beyond ±", limit, ", which ",
                           name_of(type), " cannot hold", is_wide ? "" : "; export it as bf16 or f32"));
    }
    return gguf_bytes_from(type, rows);
  }

  std::string where_;
  std::vector<Entry> entries_;
  std::vector<GgufTensor> unblocked_;
};

}  // namespace lathe::detail
