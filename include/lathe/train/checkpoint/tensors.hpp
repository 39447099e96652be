// Moves a checkpoint's tensors between its files and the device: by name, and a piece at a time. Each rank
// reads and writes only what it holds.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/safetensors.hpp>
#include <lathe/model/detail/stored_parameters.hpp>
#include <lathe/model/detail/tensor_file.hpp>
#include <lathe/optim/optimizer.hpp>
#include <lathe/train/checkpoint/manifest.hpp>

namespace lathe::detail {

inline constexpr const char* optimizer_file = "optimizer.safetensors";
inline constexpr const char* update_counts_file = "optimizer.json";

/// In place, so that a resumed run takes no more memory than its plan says.
template <Backend B>
typename B::Tensor overwritten(const B& backend, HeldPart<typename B::Tensor> part,
                               const WeightFiles& files) {
  const TensorInfo& wanted = part.whole;
  const fs::path& file = files.path_of(wanted.name);
  if (const TensorInfo& stored = *files.find(wanted.name);
      stored.dtype != wanted.dtype || stored.shape != wanted.shape) {
    throw InputError(cat(file.string(), ": tensor ", wanted.name, " is ", dtype_name(stored.dtype), " (",
                         join(stored.shape), "), but this run needs ", dtype_name(wanted.dtype), " (",
                         join(wanted.shape), ')'));
  }
  for_each_piece(part.tensor.shape().elements(), [&](Index offset, std::span<float> piece) {
    files.read(wanted.name, part.offset + offset, piece);
    part.tensor = write_floats(backend, std::move(part.tensor), offset, piece);
  });
  return std::move(part.tensor);
}

/// And an adapter's frozen factors. The model's own frozen weights stay as they were loaded.
template <Backend B>
void load_trained_weights(const B& backend, const fs::path& checkpoint, const Network<B>& network,
                          const NetworkRecipe& recipe) {
  const WeightFiles files = WeightFiles::open_file(checkpoint / weights_file_of(recipe));
  // A frozen table goes before the trained rows that are written into it.
  std::vector<nn::NamedParameter<B>> stored = stored_parameters(network, recipe);
  std::ranges::partition(stored, [](const auto& named) { return !named.parameter.trainable(); });
  for (const auto& [name, parameter, aliases] : stored) {
    if (!parameter.trainable() && !(recipe.lora && parameter.own_value().element() == Element::f32)) continue;
    parameter.set_own_value(overwritten(backend,
                                        {stored_as(name, Element::f32, parameter.shape()),
                                         parameter.take_own_value(), parameter.own_offset()},
                                        files));
  }
}

template <Backend B>
HeldPart<typename B::Tensor> held_part(const OptimizerSlot<B>& slot,
                                       const typename OptimizerSlot<B>::Part& part) {
  return {stored_as(cat(slot.name, '.', part.name), part.tensor.element(),
                    part.whole.value_or(part.tensor.shape())),
          part.tensor, part.offset, part.whole.has_value()};
}

template <Backend B>
void save_optimizer(const B& backend, const Mesh& mesh, const fs::path& checkpoint, Optimizer<B>& optimizer) {
  std::vector<HeldPart<typename B::Tensor>> parts;
  Json updates = Json::object();
  for (const OptimizerSlot<B>& slot : optimizer.slots()) {
    updates[slot.name] = slot.updates;
    for (const auto& part : slot.state) parts.push_back(held_part(slot, part));
  }
  write_tensor_file(backend, mesh, checkpoint / optimizer_file, parts, "");
  mesh.all.on_first([&] { write_json(checkpoint / update_counts_file, {{"updates", std::move(updates)}}); });
}

template <Backend B>
void restore_optimizer(const B& backend, const fs::path& checkpoint, Optimizer<B>& optimizer) {
  const WeightFiles files = WeightFiles::open_file(checkpoint / optimizer_file);
  const fs::path counts = checkpoint / update_counts_file;
  const JsonFields updates = JsonFields(read_model_json(counts), counts.string()).object("updates");
  const auto slots = optimizer.slots();
  if (updates.json().size() != slots.size()) {
    throw InputError(cat(counts.string(), ": is of a run that trained ", updates.json().size(),
                         " parameters, but this one trains ", slots.size()));
  }
  for (OptimizerSlot<B>& slot : slots) {
    slot.updates = updates.get<Index>(slot.name);
    for (auto& part : slot.state) {
      auto held = held_part(slot, part);
      part.tensor = {};
      part.tensor = overwritten(backend, std::move(held), files);
    }
  }
}

}  // namespace lathe::detail
