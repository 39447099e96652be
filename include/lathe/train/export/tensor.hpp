// A tensor of an exported model, and where its values come from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lathe/core/shape.hpp>
#include <lathe/core/token.hpp>
#include <lathe/model/detail/weight_plan.hpp>

namespace lathe::detail {

/// The names of a LoRA's two tensors in the adapter's file.
struct StoredLora {
  std::string a, b;
  bool is_lookup = false;  // of a table that is looked up, and not multiplied by
  float scale = 1;
};

/// The values are `weight`'s, then the mean for its fresh rows, then the trained rows, plus the LoRA.
struct TensorOrigin {
  PlannedWeight weight;
  std::string trained_rows{};  // a tensor of the adapter, with a row for each of `trained_ids`
  std::vector<TokenId> trained_ids{};
  std::optional<StoredLora> lora{};
};

struct ExportTensor {
  std::string name;  // as transformers saves it: "transformer.h.0.attn.c_attn.weight"
  Shape shape;       // as transformers saves it
  TensorOrigin origin;

  bool is_linear() const { return origin.weight.slot.is_linear; }
  /// Whether `shape` is (in, out), as in GPT-2's linear layers.
  bool is_transposed() const { return origin.weight.slot.transposed; }
  bool has_lora() const { return origin.lora.has_value(); }
  /// Whether the adapter changes it in a way that its LoRA does not hold: its size, some rows, or all of it.
  bool is_changed_beyond_lora() const {
    return origin.weight.slot.added_rows != 0 || !origin.trained_ids.empty() ||
           !origin.weight.slot.replacements.empty();
  }

  /// In the base's file. Nothing for four bits.
  std::optional<DType> stored_dtype() const {
    const Element element = origin.weight.stored.form.element;
    if (element == Element::q4) return std::nullopt;
    return element == Element::f32 ? DType::f32 : element == Element::f16 ? DType::f16 : DType::bf16;
  }

  /// Whether `dtype` is sure to hold every value as it is.
  bool is_exact_in(std::optional<DType> dtype) const {
    const bool is_as_stored =
        !has_lora() && !is_changed_beyond_lora() && origin.weight.held.element != Element::q4;
    return dtype == DType::f32 || (dtype && is_as_stored && dtype == stored_dtype());
  }
};

/// In PEFT's shapes. A linear layer's or the head's update is scale · B · A, which is (out, in), from A
/// (rank, in) and B (out, rank). A looked-up table's is the transpose of that, from A (rank, V) and B (C,
/// rank).
struct LoraFactors {
  Index rank = 0;
  float scale = 1;  // alpha / rank, or for rsLoRA alpha / √rank
  bool is_lookup = false;
  std::vector<float> a{}, b{};
};

}  // namespace lathe::detail
