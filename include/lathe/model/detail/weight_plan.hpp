// Where each weight comes from, and in what form it is held. Loading and planning both decide it here.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/log.hpp>
#include <lathe/model/detail/bitsandbytes.hpp>
#include <lathe/model/detail/quantizer.hpp>
#include <lathe/model/detail/recipe.hpp>
#include <lathe/model/detail/stored_tensor.hpp>

namespace lathe::detail {

/// A weight that the network needs.
struct WeightSlot {
  std::string name;
  std::vector<std::string> aliases;
  Shape shape;  // in the checkpoint
  bool is_linear = false;
  bool transposed = false;
  bool is_saved = false;  // trains in full beside a LoRA
  std::vector<std::string>
      replacements{};  // the adapter's tensors that stand for the checkpoint's, all alike

  // Of a table with a row for each token.
  Index added_rows = 0;
  Index replacement_rows = 0;
  std::vector<TokenId> fresh_rows{};  // which start at the mean
  bool is_changed = false;            // by an adapter, or for one, though it is frozen

  /// Blocks run along a layer's inputs, so a four-bit weight is (out, in) in every family.
  Shape quantized_shape() const { return transposed ? Shape{shape.cols(), shape.rows()} : shape; }
};

struct WeightForm {
  Element element = Element::f32;
  QuantizedLayout layout{};  // of q4
};

/// A weight in the checkpoint.
struct StoredWeight {
  WeightForm form{};
  std::string tensor{};
  std::vector<std::string> copies{};  // under its tied names
  std::optional<PackedWeight> packed{};
};

struct PlannedWeight {
  WeightSlot slot;
  StoredWeight stored;
  WeightForm held;

  Shape shape() const {
    if (held.element == Element::q4) return slot.quantized_shape();
    return slot.added_rows != 0 ? Shape{slot.shape.rows() + slot.added_rows, slot.shape.cols()} : slot.shape;
  }

  /// How many of its first elements come from a file.
  Index stored_elements() const {
    if (slot.replacement_rows > 0) return slot.replacement_rows * slot.shape.cols();
    return std::min(slot.shape.elements(), shape().elements());
  }
};

/// Under any of the slot's names, with or without the first part: GPT-2's file has no "transformer.".
inline std::vector<const TensorInfo*> tensors_for(const WeightFiles& files, const WeightSlot& slot) {
  std::vector<const TensorInfo*> found;
  std::vector<std::string> names{slot.name};
  names.insert(names.end(), slot.aliases.begin(), slot.aliases.end());
  for (const std::string& name : names) {
    for (const TensorInfo* tensor : {files.find(name), files.find(name.substr(name.find('.') + 1))}) {
      if (tensor != nullptr) found.push_back(tensor);
    }
  }
  return found;
}

inline StoredWeight find_weight(const WeightFiles& files, const fs::path& folder, const WeightSlot& slot,
                                const std::optional<BitsAndBytesConfig>& bitsandbytes) {
  const auto tensors = tensors_for(files, slot);
  if (tensors.empty()) throw InputError(cat(folder.string(), ": the weights lack the tensor ", slot.name));
  StoredWeight stored{.tensor = tensors.front()->name};
  for (const TensorInfo* tensor : tensors) {
    const bool fits = std::ranges::equal(tensor->shape, slot.shape.sizes());
    const bool is_a_column = !fits && tensor->shape.size() == 2 && tensor->shape[1] == 1;  // as codes are
    if (PackedWeight::is_packed(files, *tensor) || (bitsandbytes && is_a_column)) {
      if (!bitsandbytes)
        refuse_tensor(files, tensor->name, "is quantised, but config.json has no \"quantization_config\"");
      if (tensors.size() > 1)
        refuse_tensor(files, tensor->name, "is quantised, but config.json ties it to another tensor");
      stored.packed.emplace(files, tensor->name, slot.quantized_shape(), bitsandbytes->type);
      stored.form = {Element::q4, stored.packed->layout()};
    } else if (!fits) {
      refuse_tensor(files, tensor->name,
                    cat("is (", join(tensor->shape), "), but the model's config needs ", slot.shape));
    } else if (const Element element = float_element_of(files, *tensor); tensor == tensors.front()) {
      stored.form = {element};
    } else {
      stored.copies.push_back(tensor->name);
    }
  }
  return stored;
}

/// What config.json leads one to expect of a weight that is not downloaded yet.
inline WeightForm expected_form(const ModelConfig& config, const WeightSlot& slot,
                                const std::optional<BitsAndBytesConfig>& bitsandbytes) {
  if (bitsandbytes && slot.is_linear) {
    if (const auto layout = bitsandbytes->expected_layout(slot.name, slot.shape.elements()))
      return {Element::q4, *layout};
  }
  const Json dtype = config.get<Json>(config.key_of("dtype", "torch_dtype"), nullptr);
  return {dtype == "bfloat16" ? Element::bf16 : dtype == "float16" ? Element::f16 : Element::f32};
}

/// `run` is the element of the activations. A weight that may be trained is never rounded.
inline WeightForm held_form(const NetworkRecipe& recipe, const WeightSlot& slot, const WeightForm& stored,
                            Element run) {
  if (slot.shape.sizes().size() == 1 || recipe.from_scratch || slot.is_saved) return {Element::f32};
  if (slot.is_changed) return {run};  // which an fp32 run must not round
  if (slot.is_linear && stored.element == Element::q4) return stored;
  // What a quantised checkpoint skipped, it skipped on purpose.
  if (slot.is_linear && recipe.quantization && !recipe.config.has("quantization_config"))
    return {Element::q4, layout_for(*recipe.quantization, slot.shape.elements())};
  const bool is_a_packed_head = stored.element == Element::q4;
  if (is_a_packed_head || (recipe.freezes_base() && run != Element::f32)) return {run};
  return stored;
}

/// Checks every name, shape and type, if there are `files`. It reads no values.
inline std::vector<PlannedWeight> plan_weights(const NetworkRecipe& recipe, std::vector<WeightSlot> slots,
                                               const std::optional<WeightFiles>& files, Element run) {
  const auto bitsandbytes = recipe.bitsandbytes();
  std::vector<PlannedWeight> plan;
  plan.reserve(slots.size());
  for (WeightSlot& slot : slots) {
    StoredWeight stored = files ? find_weight(*files, recipe.folder, slot, bitsandbytes)
                                : StoredWeight{expected_form(recipe.config, slot, bitsandbytes)};
    if (slot.is_saved && slot.is_linear && stored.form.element == Element::q4 && slot.replacements.empty()) {
      throw InputError(cat(recipe.folder.string(), ": has ", slot.name,
                           " only in four bits, so modules_to_save cannot train it"));
    }
    const WeightForm held = held_form(recipe, slot, stored.form, run);
    plan.push_back({std::move(slot), std::move(stored), held});
  }
  // As after a merge that kept the old config. The run would be neither four-bit nor able to become so.
  const auto is_packed = [](const PlannedWeight& weight) { return weight.stored.packed.has_value(); };
  if (files && bitsandbytes && std::ranges::none_of(plan, is_packed))
    recipe.config.refuse("quantization_config", "is set, but none of the weights is quantised; remove it");
  return plan;
}

/// What old checkpoints hold beside their weights: the causal mask and the rotary frequencies.
inline bool is_cached_constant(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with(".inv_freq");
}

inline void report_unused(const WeightFiles& files, const fs::path& folder,
                          const std::vector<PlannedWeight>& plan, const Log& log) {
  std::set<std::string> used;
  for (const auto& [slot, stored, held] : plan) {
    used.insert(stored.tensor);
    used.insert(stored.copies.begin(), stored.copies.end());
    if (stored.packed) used.insert(stored.packed->parts().begin(), stored.packed->parts().end());
  }
  std::vector<std::string> unused = files.names();
  std::erase_if(unused,
                [&](const std::string& name) { return used.contains(name) || is_cached_constant(name); });
  if (unused.empty()) return;
  log(cat(folder.string(), ": config.json has no place for ", unused.size(), " of the tensors, such as ",
          unused.front(), "; they are left out"));
}

}  // namespace lathe::detail
