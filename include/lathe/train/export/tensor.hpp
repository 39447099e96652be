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

/// The values are `weight`'s, then the mean for the `fresh_rows`, then the trained rows, plus the LoRA.
struct TensorOrigin {
  PlannedWeight weight;
  std::vector<TokenId> fresh_rows{};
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
           !origin.weight.slot.replacement.empty();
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
