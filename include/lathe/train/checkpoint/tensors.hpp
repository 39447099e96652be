// Moves a checkpoint's tensors between its files and the device: whole, by name, and a piece at a time.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/safetensors.hpp>
#include <lathe/model/detail/stored_parameters.hpp>
#include <lathe/optim/optimizer.hpp>
#include <lathe/train/checkpoint/manifest.hpp>

namespace lathe::detail {

inline constexpr const char* optimizer_file = "optimizer.safetensors";
inline constexpr const char* update_counts_file = "optimizer.json";

template <class Tensor>
TensorInfo stored_as(std::string name, const Tensor& tensor) {
  const Element element = tensor.element();
  const Shape shape = tensor.shape();
  return {std::move(name),
          element == Element::u8     ? DType::u8
          : element == Element::bf16 ? DType::bf16
                                     : DType::f32,
          {shape.sizes().begin(), shape.sizes().end()}};
}

/// In place, so that a resumed run takes no more memory than its plan says.
template <Backend B>
typename B::Tensor overwritten(const B& backend, typename B::Tensor tensor, const WeightFiles& files,
                               const std::string& name) {
  const TensorInfo wanted = stored_as(name, tensor);
  const fs::path& file = files.path_of(name);
  if (const TensorInfo& stored = *files.find(name);
      stored.dtype != wanted.dtype || stored.shape != wanted.shape) {
    throw InputError(cat(file.string(), ": tensor ", name, " is ", dtype_name(stored.dtype), " (",
                         join(stored.shape), "), but this run needs ", dtype_name(wanted.dtype), " (",
                         join(wanted.shape), ')'));
  }
  for_each_piece(tensor.shape().elements(), [&](Index offset, std::span<float> piece) {
    files.read(name, offset, piece);
    tensor = write_floats(backend, std::move(tensor), offset, piece);
  });
  return tensor;
}

/// And an adapter's frozen factors. The model's own frozen weights stay as they were loaded.
template <Backend B>
void load_trained_weights(const B& backend, const fs::path& checkpoint, const Network<B>& network,
                          const NetworkRecipe& recipe) {
  const WeightFiles files = WeightFiles::open_file(checkpoint / weights_file_of(recipe));
  for (const auto& named : stored_parameters(network, recipe)) {
    if (named.parameter.trainable() || (recipe.lora && named.parameter.value().element() == Element::f32))
      named.parameter.set_value(overwritten(backend, named.parameter.take_value(), files, named.name));
  }
}

template <Backend B>
void save_optimizer(const B& backend, const fs::path& checkpoint, Optimizer<B>& optimizer) {
  std::vector<TensorInfo> tensors;
  Json updates = Json::object();
  for (const OptimizerSlot<B>& slot : optimizer.slots()) {
    updates[slot.name] = slot.updates;
    for (const auto& part : slot.state)
      tensors.push_back(stored_as(cat(slot.name, '.', part.name), part.tensor));
  }
  SafetensorsWriter writer(checkpoint / optimizer_file, std::move(tensors));
  for (const OptimizerSlot<B>& slot : optimizer.slots()) {
    for (const auto& part : slot.state) {
      for_each_piece(part.tensor.shape().elements(), [&](Index offset, std::span<float> piece) {
        read_floats(backend, part.tensor, offset, piece);
        if (!all_finite(piece)) throw Error(cat(slot.name, '.', part.name, " holds NaN or infinity"));
        writer.append(piece);
      });
    }
  }
  writer.commit();
  write_json(checkpoint / update_counts_file, {{"updates", std::move(updates)}});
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
    for (auto& part : slot.state)
      part.tensor = overwritten(backend, std::move(part.tensor), files, cat(slot.name, '.', part.name));
  }
}

}  // namespace lathe::detail
