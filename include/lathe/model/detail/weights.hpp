// Moves parameters between safetensors files and the device, a piece at a time.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/safetensors.hpp>
#include <lathe/model/detail/stored_tensor.hpp>
#include <lathe/model/detail/tensor_file.hpp>
#include <lathe/model/detail/weight_plan.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::detail {

inline constexpr float fp16_overflow = 65520;  // the least value that rounds to infinity

/// The checks that need values, but few of them: those of scales, and of weights that are stored twice.
inline void require_sound(const WeightFiles& files, const std::optional<WeightFiles>& adapter,
                          const PlannedWeight& weight) {
  const StoredWeight& stored = weight.stored;
  if (stored.packed) stored.packed->require_sound_values(files);
  for (const std::string& copy : stored.copies) {
    if (have_same_values(files, stored.tensor, copy)) continue;
    throw InputError(cat(files.path_of(copy).string(), ": tensors ", stored.tensor, " and ", copy,
                         " differ, but config.json ties them; set \"tie_word_embeddings\" to false"));
  }
  const std::vector<std::string>& replacements = weight.slot.replacements;
  for (std::size_t i = 1; i < replacements.size(); ++i) {
    if (!have_same_values(*adapter, replacements[0], replacements[i]))
      refuse_tensor(*adapter, replacements[i],
                    cat("differs from ", replacements[0], ", but the two are tied"));
  }
}

inline QuantizedBytes quantize_weight(const WeightFiles& files, const PlannedWeight& weight,
                                      Quantization quantization) {
  const std::string& tensor = weight.stored.tensor;
  const Shape& shape = weight.slot.shape;
  Quantizer quantizer(quantization, shape.elements());
  const auto append = [&](std::span<const float> piece) {
    require_finite(files, tensor, piece);
    if (quantization == Quantization::sym_int4 && !all_below(piece, 8 * fp16_overflow))
      refuse_tensor(files, tensor, "holds a value too large for the scales of sym_int4; use nf4");
    quantizer.append(piece);
  };
  if (weight.slot.transposed) {
    for_each_transposed_piece(files, tensor, shape, append);
  } else {
    for_each_piece(shape.elements(), [&](Index offset, std::span<float> piece) {
      files.read(tensor, offset, piece);
      append(piece);
    });
  }
  return std::move(quantizer).finish();
}

/// Reads `tensor`, or else expands `packed`, into a tensor of floats, which may be taller than the `stored`
/// elements fill. They are those from `first` on.
template <Backend B>
typename B::Tensor load_floats(const B& backend, const WeightFiles& files, const std::string& tensor,
                               Element element, const Shape& shape, Index stored, Index first = 0,
                               const QuantizedBytes* packed = nullptr) {
  auto value = zeros(backend, element, shape);
  for_each_piece(stored, [&](Index offset, std::span<float> piece) {
    if (packed != nullptr) {
      packed->expand(first + offset, piece);
    } else {
      files.read(tensor, first + offset, piece);
    }
    require_finite(files, tensor, piece);
    if (element == Element::f16 && !all_below(piece, fp16_overflow))
      refuse_tensor(files, tensor, "holds a value above 65504, too large for fp16; use --precision bf16");
    value = write_floats(backend, std::move(value), offset, piece);
  });
  return value;
}

/// Whether it is floats that need no change, of which a rank can read just its shard.
inline bool is_loaded_as_stored(const PlannedWeight& weight) {
  const auto& [slot, stored, held] = weight;
  return !stored.packed && held.element != Element::q4 && !slot.is_changed && slot.fresh_rows.empty() &&
         slot.replacements.empty() && slot.added_rows == 0;
}

template <Backend B>
typename B::Tensor load_weight(const B& backend, const WeightFiles& files,
                               const std::optional<WeightFiles>& adapter, const PlannedWeight& weight,
                               const NetworkRecipe& recipe) {
  const auto& [slot, stored, held] = weight;
  if (!slot.replacements.empty())
    return load_floats(backend, *adapter, slot.replacements.front(), held.element, weight.shape(),
                       weight.stored_elements());
  if (!stored.packed && held.element != Element::q4)
    return load_floats(backend, files, stored.tensor, held.element, weight.shape(), weight.stored_elements());
  const QuantizedBytes codes =
      stored.packed ? stored.packed->read(files) : quantize_weight(files, weight, *recipe.quantization);
  if (held.element != Element::q4)
    return load_floats(backend, files, stored.tensor, held.element, weight.shape(), weight.stored_elements(),
                       0, &codes);
  return upload_quantized(backend, weight.shape(), held.layout, codes.bytes());
}

/// In fp32, so that no part of an update is rounded away.
template <Backend B>
void save_weights(const B& backend, const Mesh& mesh, const fs::path& file,
                  const std::vector<nn::NamedParameter<B>>& parameters) {
  std::vector<HeldPart<typename B::Tensor>> parts;
  parts.reserve(parameters.size());
  for (const auto& [name, parameter, aliases] : parameters) {
    parts.push_back({stored_as(name, Element::f32, parameter.shape()), parameter.own_value(),
                     parameter.own_offset(), parameter.is_sharded()});
  }
  write_tensor_file(backend, mesh, file, parts, ", so no model was saved; try a lower learning rate");
}

}  // namespace lathe::detail
