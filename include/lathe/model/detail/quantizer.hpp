// Cuts a tensor to four bits as its values stream by.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/portable.hpp>
#include <lathe/model/detail/nf4.hpp>
#include <lathe/model/detail/quantized_bytes.hpp>
#include <lathe/model/detail/sym_int4.hpp>

namespace lathe::detail {

constexpr QuantizedLayout layout_for(Quantization quantization, Index elements) {
  if (quantization == Quantization::nf4) return {elements, nf4_block_shift, ScaleForm::nested};
  return {elements, sym_int4_block_shift, ScaleForm::f16};
}

class Quantizer {
 public:
  Quantizer(Quantization quantization, Index elements)
      : is_nf4_(quantization == Quantization::nf4),
        block_size_(is_nf4_ ? nf4_block : sym_int4_block),
        tensor_(layout_for(quantization, elements)),
        nf4_scales_(is_nf4_ ? tensor_.layout().blocks() : 0) {
    std::ranges::copy(is_nf4_ ? nf4_levels : sym_int4_levels, tensor_.header().levels);
  }

  /// Takes the next values, in pieces of any size. They must be finite.
  void append(std::span<const float> values) {
    appended_ += std::ssize(values);
    if (appended_ > tensor_.layout().elements) refuse_count();
    while (!values.empty()) {
      const auto part = values.first(std::min(values.size(), block_size_ - pending_.size()));
      values = values.subspan(part.size());
      if (part.size() == block_size_) {
        add_block(part.data(), block_size_);
      } else {
        pending_.insert(pending_.end(), part.begin(), part.end());
        if (pending_.size() == block_size_) add_pending();
      }
    }
  }

  QuantizedBytes finish() && {
    if (appended_ != tensor_.layout().elements) refuse_count();
    if (!pending_.empty()) add_pending();
    if (is_nf4_) nest_scales(nf4_scales_, tensor_);
    return std::move(tensor_);
  }

 private:
  [[noreturn]] void refuse_count() const {
    throw Error(cat("quantize: the tensor has ", tensor_.layout().elements, " elements, got ", appended_));
  }

  void add_pending() {
    const std::size_t count = pending_.size();
    pending_.resize(block_size_);
    add_block(pending_.data(), count);
    pending_.clear();
  }

  /// `values` fill a block, and the first `count` are the tensor's.
  void add_block(const float* values, std::size_t count) {
    std::int32_t codes[std::max(nf4_block, sym_int4_block)];
    if (is_nf4_) {
      nf4_scales_[blocks_done_] = code_nf4_block(values, count < block_size_, codes);
    } else {
      tensor_.scales<Float16>()[blocks_done_] = code_sym_int4_block(values, codes);
    }
    std::uint8_t* pairs = &tensor_.codes()[blocks_done_++ * block_size_ / 2];
    const std::size_t pair_count = (count + 1) / 2;
    LATHE_SIMD_LOOP()
    for (std::size_t i = 0; i < pair_count; ++i)
      pairs[i] = static_cast<std::uint8_t>(codes[2 * i] << 4 | codes[2 * i + 1]);
  }

  bool is_nf4_;
  std::size_t block_size_;
  QuantizedBytes tensor_;
  std::vector<float> nf4_scales_;  // wide until the end, as nesting them takes their mean
  std::vector<float> pending_;     // less than a block
  std::size_t blocks_done_ = 0;
  Index appended_ = 0;
};

}  // namespace lathe::detail
