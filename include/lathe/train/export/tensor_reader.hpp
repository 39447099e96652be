// Reads one tensor of an export in pieces of rows, with its adapter merged in.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lathe/core/parallel.hpp>
#include <lathe/model/detail/new_tokens.hpp>
#include <lathe/model/detail/weights.hpp>
#include <lathe/train/export/low_rank_update.hpp>
#include <lathe/train/export/tensor.hpp>

namespace lathe::detail {

/// `stored` is as transformers saves a tensor. `out_by_in` differs only for GPT-2's linear layers.
enum class Layout { stored, out_by_in };

inline LoraFactors read_lora_factors(const WeightFiles& adapter, const StoredLora& lora) {
  return {adapter.find(lora.a)->shape.front(), lora.scale, lora.is_lookup, read_whole_tensor(adapter, lora.a),
          read_whole_tensor(adapter, lora.b)};
}

/// It holds the LoRA's factors, a four-bit weight's codes, and all of a weight only to turn it round.
class TensorReader {
 public:
  TensorReader(const ExportTensor& tensor, Layout layout, const WeightFiles& base,
               const std::optional<WeightFiles>& adapter, std::optional<Quantization> quantization)
      : files_(tensor.origin.weight.slot.replacements.empty() ? base : *adapter),
        fresh_rows_(tensor.origin.weight.slot.fresh_rows),
        trained_ids_(tensor.origin.trained_ids) {
    const auto& [slot, stored, held] = tensor.origin.weight;
    const bool is_replaced = !slot.replacements.empty();
    const bool gives_in_by_out = slot.transposed && layout == Layout::stored;
    shape_ = slot.transposed && !gives_in_by_out ? slot.quantized_shape() : tensor.shape;
    source_ = is_replaced ? slot.replacements.front() : stored.tensor;
    stored_elements_ = tensor.origin.weight.stored_elements();

    if (!is_replaced && stored.packed) {
      codes_ = stored.packed->read(base);
    } else if (held.element == Element::q4) {
      codes_ = quantize_weight(base, tensor.origin.weight, *quantization);
    }
    if (const bool has_in_by_out = slot.transposed && !codes_; has_in_by_out != gives_in_by_out) {
      std::vector<float> whole(shape_.elements());
      read_stored(0, whole);
      turned_ = transposed_matrix(whole, cols());
    }
    if (!fresh_rows_.empty()) {
      mean_ = mean_row(fresh_rows_.front(), cols(),
                       [&](Index offset, std::span<float> piece) { read_stored(offset, piece); });
    }
    if (!trained_ids_.empty()) trained_rows_ = read_whole_tensor(*adapter, tensor.origin.trained_rows);
    if (const auto& lora = tensor.origin.lora)
      update_.emplace(read_lora_factors(*adapter, *lora), lora->is_lookup || gives_in_by_out);
  }

  /// A vector is one row.
  Index rows() const { return shape_.rows(); }
  Index cols() const { return shape_.cols(); }

  /// Fills `out` with whole rows, on the calling thread. Many threads may call it at once.
  void read(Index first_row, std::span<float> out) const {
    if (turned_.empty()) {
      read_stored(first_row * cols(), out);
    } else {
      std::copy_n(turned_.begin() + first_row * cols(), out.size(), out.begin());
    }
    const auto put = [&](Index row, const float* values) {
      const Index at = (row - first_row) * cols();
      if (at >= 0 && at < std::ssize(out)) std::copy_n(values, cols(), out.begin() + at);
    };
    for (const TokenId id : fresh_rows_) put(id, mean_.data());
    for (Index k = 0; k < std::ssize(trained_ids_); ++k) put(trained_ids_[k], &trained_rows_[k * cols()]);
    if (!update_) return;
    update_->add_to(first_row, out);
    if (!all_finite(out)) refuse_tensor(files_, source_, "overflows when its LoRA is added");
  }

  /// Calls `use(first row, rows)` in order, with a few megabytes at a time that all threads have read. Each
  /// piece but the last has a multiple of `row_multiple` rows.
  void for_each_piece(const std::function<void(Index, std::span<float>)>& use, Index row_multiple = 1) const {
    const Index task_rows = ceil_div(task_floats, cols());
    const Index piece_rows = std::min(rows(), round_up(task_rows * tasks_per_piece, row_multiple));
    std::vector<float> room(piece_rows * cols());
    for (Index first = 0; first < rows(); first += piece_rows) {
      const Index count = std::min(piece_rows, rows() - first);
      for_each_index_in_parallel(ceil_div(count, task_rows), [&](Index task) {
        const Index row = task * task_rows;
        read(first + row, std::span(room).subspan(row * cols(), std::min(task_rows, count - row) * cols()));
      });
      use(first, std::span(room).first(count * cols()));
    }
  }

 private:
  static constexpr Index task_floats = Index{1} << 16;  // within a level-2 cache
  static constexpr Index tasks_per_piece = 32;

  /// Rows past the stored ones are zero.
  void read_stored(Index first, std::span<float> out) const {
    const auto there = out.first(std::clamp<Index>(stored_elements_ - first, 0, std::ssize(out)));
    std::ranges::fill(out.subspan(there.size()), 0);
    if (there.empty()) return;
    if (codes_) {
      codes_->expand(first, there);
    } else {
      files_.read(source_, first, there);
    }
    require_finite(files_, source_, there);
  }

  const WeightFiles& files_;
  std::string source_;
  Shape shape_;
  Index stored_elements_ = 0;
  std::optional<QuantizedBytes> codes_;  // (out, in)
  std::vector<float> turned_, mean_, trained_rows_;
  std::vector<TokenId> fresh_rows_, trained_ids_;
  std::optional<LowRankUpdate> update_;
};

}  // namespace lathe::detail
