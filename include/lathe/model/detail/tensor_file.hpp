// Writes one safetensors file from all ranks at once, each into its own ranges. The tensors in it are whole,
// so the file does not show how many ranks wrote it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/ranks/mesh.hpp>
#include <lathe/io/safetensors.hpp>
#include <lathe/model/detail/stored_tensor.hpp>

namespace lathe::detail {

/// What a rank holds of a tensor in a file.
template <class Tensor>
struct HeldPart {
  TensorInfo whole;
  Tensor tensor;
  Index offset = 0;       // in elements
  bool is_shard = false;  // or else every rank has all of it
};

inline TensorInfo stored_as(std::string name, Element element, const Shape& shape) {
  return {std::move(name),
          element == Element::u8     ? DType::u8
          : element == Element::bf16 ? DType::bf16
                                     : DType::f32,
          {shape.sizes().begin(), shape.sizes().end()}};
}

/// Into a folder that is removed if this fails. A value that is not finite is refused with `advice`.
template <Backend B>
void write_tensor_file(const B& backend, const Mesh& mesh, const fs::path& path,
                       const std::vector<HeldPart<typename B::Tensor>>& parts, std::string_view advice) {
  std::vector<TensorInfo> tensors;
  std::uint64_t data_bytes = 0;
  for (const auto& part : parts) data_bytes += *tensor_bytes(tensors.emplace_back(part.whole));
  const std::string header = format_safetensors_header(tensors, path.string());

  // Under a new name, which no machine's cache can take for an older file's.
  const fs::path temporary =
      path.parent_path() / mesh.all.all_gather(temporary_beside(path).filename().string()).front();
  mesh.all.on_first([&] {
    const Descriptor file = Descriptor::for_writing(temporary, O_EXCL, path);
    file.write(header);
    file.cut_to(header.size() + data_bytes);
  });
  mesh.all.on_each([&] {
    look_again_at(path.parent_path());
    const Descriptor file = Descriptor::for_updating(temporary, path);
    std::uint64_t start = header.size();
    for (const auto& part : parts) {
      const Ranks& holders = part.is_shard ? mesh.replicas : mesh.all;
      const Index held = part.tensor.shape().elements();
      const Index first = held * holders.rank() / holders.size(),
                  end = held * (holders.rank() + 1) / holders.size();
      file.seek(start + (part.offset + first) * dtype_size(part.whole.dtype));
      for_each_piece(end - first, [&](Index offset, std::span<float> piece) {
        read_floats(backend, part.tensor, first + offset, piece);
        if (!all_finite(piece)) throw Error(cat(part.whole.name, " holds NaN or infinity", advice));
        write_values(file, part.whole.dtype, piece);
      });
      start += *tensor_bytes(part.whole);
    }
    file.sync();
  });
  mesh.all.on_first([&] {
    rename_file(temporary, path);
    Descriptor::sync_folder(path.parent_path());
  });
}

}  // namespace lathe::detail
