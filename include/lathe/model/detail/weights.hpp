// Moves parameters between safetensors files and the device, a piece at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/log.hpp>
#include <lathe/io/safetensors.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::detail {

inline constexpr Index transfer_floats = Index{1} << 18;

/// Calls `use(offset, piece)` over a tensor's elements, with room for each piece.
template <class Use>
void for_each_piece(const Shape& shape, const Use& use) {
  std::vector<float> room(std::min(shape.elements(), transfer_floats));
  for (Index offset = 0; offset < shape.elements(); offset += transfer_floats) {
    use(offset, std::span(room).first(std::min(transfer_floats, shape.elements() - offset)));
  }
}

inline bool all_finite(std::span<const float> values) {
  int faults = 0;
  for (const float value : values) faults |= static_cast<int>(!std::isfinite(value));
  return faults == 0;
}

inline void require_shape(const WeightFiles& files, const TensorInfo& tensor, const Shape& shape) {
  if (std::ranges::equal(tensor.shape, shape.sizes())) return;
  throw InputError(cat(files.path_of(tensor.name).string(), ": tensor ", tensor.name, " is (",
                       join(tensor.shape), "), but the model's config needs ", shape));
}

/// A bf16 matrix stays so until it is trained. GEMM widens it exactly, so it takes half the memory and gives
/// the same bits.
template <Backend B>
void load_parameter(const B& backend, const WeightFiles& files, const TensorInfo& tensor,
                    const Parameter<B>& parameter) {
  const bool stays_narrow = tensor.dtype == DType::bf16 && tensor.shape.size() > 1;
  auto value = zeros(backend, stays_narrow ? Element::bf16 : Element::f32, parameter.shape());
  for_each_piece(parameter.shape(), [&](Index offset, std::span<float> piece) {
    files.read(tensor.name, offset, piece);
    if (!all_finite(piece)) {
      throw InputError(
          cat(files.path_of(tensor.name).string(), ": tensor ", tensor.name, " holds NaN or infinity"));
    }
    value = write_floats(backend, std::move(value), offset, piece);
  });
  parameter.set_value(std::move(value));
}

/// Under any of the parameter's names, with or without the first part: GPT-2's file has no "transformer.".
template <Backend B>
std::vector<const TensorInfo*> stored_forms(const WeightFiles& files, const nn::NamedParameter<B>& named) {
  std::vector<const TensorInfo*> found;
  std::vector<std::string> names{named.name, named.name.substr(named.name.find('.') + 1)};
  names.insert(names.end(), named.aliases.begin(), named.aliases.end());
  for (const std::string& name : names) {
    if (const TensorInfo* tensor = files.find(name)) found.push_back(tensor);
  }
  return found;
}

inline void require_same_values(const WeightFiles& files, const TensorInfo& first, const TensorInfo& second,
                                const Shape& shape) {
  for_each_piece(shape, [&](Index offset, std::span<float> piece) {
    std::vector<float> other(piece.size());
    files.read(first.name, offset, piece);
    files.read(second.name, offset, other);
    if (std::ranges::equal(piece, other)) return;
    throw InputError(cat(files.path_of(second.name).string(), ": tensors ", first.name, " and ", second.name,
                         " differ, but config.json ties them; set \"tie_word_embeddings\" to false"));
  });
}

/// What old checkpoints hold beside their weights: the causal mask and the rotary frequencies.
inline bool is_cached_constant(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with(".inv_freq");
}

/// Checks every name and shape before it reads any values.
template <Backend B>
void load_weights(const B& backend, const fs::path& folder,
                  const std::vector<nn::NamedParameter<B>>& parameters, const Log& log) {
  const WeightFiles files = WeightFiles::open_model(folder);
  std::vector<std::string> unused = files.names();
  for (const auto& named : parameters) {
    const auto forms = stored_forms(files, named);
    if (forms.empty()) throw InputError(cat(folder.string(), ": the weights lack the tensor ", named.name));
    for (const TensorInfo* tensor : forms) {
      require_shape(files, *tensor, named.parameter.shape());
      if (tensor != forms.front())
        require_same_values(files, *forms.front(), *tensor, named.parameter.shape());
      std::erase(unused, tensor->name);
    }
  }
  std::erase_if(unused, is_cached_constant);
  if (!unused.empty()) {
    log(cat(folder.string(), ": config.json has no place for ", unused.size(), " of the tensors, such as ",
            unused.front(), "; they are left out"));
  }
  for (const auto& named : parameters)
    load_parameter(backend, files, *stored_forms(files, named).front(), named.parameter);
}

/// In fp32, so that no part of an update is rounded away.
template <Backend B>
void save_weights(const B& backend, const fs::path& file,
                  const std::vector<nn::NamedParameter<B>>& parameters) {
  std::vector<TensorInfo> tensors;
  for (const auto& named : parameters) {
    const auto sizes = named.parameter.shape().sizes();
    tensors.push_back({named.name, DType::f32, {sizes.begin(), sizes.end()}});
  }
  SafetensorsWriter writer(file, std::move(tensors));
  for (const auto& named : parameters) {
    for_each_piece(named.parameter.shape(), [&](Index offset, std::span<float> piece) {
      read_floats(backend, named.parameter.value(), offset, piece);
      if (!all_finite(piece)) {
        throw Error(
            cat(named.name, " holds NaN or infinity, so no model was saved; try a lower learning rate"));
      }
      writer.append(piece);
    });
  }
  writer.commit();
}

}  // namespace lathe::detail
