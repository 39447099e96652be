// Writes a merged model as the folder that transformers loads.
#pragma once

#include <algorithm>
#include <iomanip>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/json.hpp>
#include <lathe/io/safetensors.hpp>
#include <lathe/model/detail/stored_parameters.hpp>
#include <lathe/train/export/source.hpp>

namespace lathe::detail {

class HuggingFaceWriter {
 public:
  /// With no `dtype`, a tensor keeps its own, and one that was in four bits takes the embeddings'.
  HuggingFaceWriter(const ExportSource& source, std::optional<DType> dtype) : source_(source) {
    const DType of_embeddings = source.tensors.front().stored_dtype().value_or(DType::f32);
    for (const ExportTensor& tensor : source.tensors) {
      const auto sizes = tensor.shape.sizes();
      tensors_.push_back({tensor.name,
                          dtype.value_or(tensor.stored_dtype().value_or(of_embeddings)),
                          {sizes.begin(), sizes.end()}});
    }
  }

  DType dtype() const { return tensors_.front().dtype; }

  bool rounds() const {
    return !std::ranges::equal(source_.tensors, tensors_, [](const ExportTensor& from, const TensorInfo& to) {
      return from.is_exact_in(to.dtype);
    });
  }

  /// Returns the bytes of the weights' files. A tensor above `max_shard_size` has a shard to itself.
  Index write(const fs::path& folder, Index max_shard_size) const {
    const std::vector<Shard> shards = cut_into_shards(max_shard_size);
    Json index{{"metadata", {{"total_size", 0}}}, {"weight_map", Json::object()}};
    Index data_bytes = 0, file_bytes = 0;
    for (std::size_t i = 0; i < shards.size(); ++i) {
      const std::string file = shard_name(i, shards.size());
      write_shard(folder / file, shards[i]);
      file_bytes += static_cast<Index>(fs::file_size(folder / file));
      for (const TensorInfo& tensor : shards[i]) {
        index["weight_map"][tensor.name] = file;
        data_bytes += bytes_in(tensor);
      }
    }
    index["metadata"]["total_size"] = data_bytes;
    if (shards.size() > 1) write_json(folder / shard_index_file, index);
    write_json(folder / "config.json", with_dtype(source_.config.json(), dtype()));
    write_json(folder / "generation_config.json", source_.generation_config);
    if (source_.codec) source_.codec->save(folder, /*with_template=*/false);
    return file_bytes;
  }

 private:
  using Shard = std::vector<TensorInfo>;

  static Index bytes_in(const TensorInfo& tensor) { return static_cast<Index>(*tensor_bytes(tensor)); }

  static std::string shard_name(std::size_t i, std::size_t count) {
    if (count == 1) return std::string(single_weights_file);
    return cat("model-", std::setfill('0'), std::setw(5), i + 1, "-of-", std::setw(5), count, ".safetensors");
  }

  std::vector<Shard> cut_into_shards(Index max_bytes) const {
    std::vector<Shard> shards(1);
    Index bytes = 0;
    for (const TensorInfo& tensor : tensors_) {
      if (bytes > 0 && bytes + bytes_in(tensor) > max_bytes) {
        shards.emplace_back();
        bytes = 0;
      }
      shards.back().push_back(tensor);
      bytes += bytes_in(tensor);
    }
    // As safetensors' own writer orders them: wide types first, so that every tensor is aligned.
    const auto place = [](const TensorInfo& tensor) {
      return std::pair(tensor.dtype != DType::f32, std::string_view(tensor.name));
    };
    for (Shard& shard : shards) std::ranges::sort(shard, {}, place);
    return shards;
  }

  void write_shard(const fs::path& file, const Shard& shard) const {
    SafetensorsWriter writer(file, shard);
    for (const TensorInfo& tensor : shard) {
      source_.read(*source_.find(tensor.name))
          .for_each_piece([&](Index /*first_row*/, std::span<float> rows) {
            if (tensor.dtype == DType::f16 && !all_below(rows, fp16_overflow)) {
              throw InputError(cat(source_.name, ": tensor ", tensor.name,
                                   " holds a value above 65504, too large for f16; use --dtype bf16"));
            }
            writer.append(rows);
          });
    }
    writer.commit();
  }

  const ExportSource& source_;
  std::vector<TensorInfo> tensors_;
};

}  // namespace lathe::detail
