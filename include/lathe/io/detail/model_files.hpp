// The names of the files of a Hugging Face model or adapter, for the reader, the writer and the downloader.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/io/model_file.hpp>

namespace lathe::detail {

inline constexpr std::string_view single_weights_file = "model.safetensors";
inline constexpr std::string_view shard_index_file = "model.safetensors.index.json";
inline constexpr std::string_view adapter_config_file = "adapter_config.json";
inline constexpr std::string_view adapter_weights_file = "adapter_model.safetensors";
inline constexpr std::array<std::string_view, 2> pickled_weights_files = {"pytorch_model.bin",
                                                                          "pytorch_model.bin.index.json"};

inline bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

inline bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// Whether `name`, appended to a folder's path, names something inside that folder.
inline bool stays_inside(std::string_view name) {
  const auto is_unsafe = [](unsigned char letter) { return letter < ' ' || letter == '\\'; };
  const std::string parts = '/' + std::string(name) + '/';
  const auto holds = [&](std::string_view part) { return parts.find(part) != std::string::npos; };
  return std::ranges::none_of(name, is_unsafe) && !holds("//") && !holds("/./") && !holds("/../");
}

[[noreturn]] inline void refuse_pickled_weights(std::string_view where, std::string_view file) {
  throw InputError(cat(where, ": has its weights only as ", file,
                       ", a Python pickle, and lathe reads only safetensors; load it and call "
                       "save_pretrained() in Python to convert it"));
}

/// Each tensor's name, and the file that holds it.
inline std::map<std::string, std::string> read_shard_index(const fs::path& path) {
  const JsonFields weight_map = JsonFields(read_model_json(path), path.string()).object("weight_map");
  std::map<std::string, std::string> shards;
  for (const auto& [tensor, shard] : weight_map.json().get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || !stays_inside(shard.get_ref<const std::string&>()))
      weight_map.refuse(tensor,
                        cat("must name a file inside the model's folder, not ", describe_json(shard)));
    shards.emplace(tensor, shard.get<std::string>());
  }
  if (shards.empty()) throw InputError(cat(weight_map.where(), ": lists no tensors"));
  return shards;
}

/// Whether a model's folder has its one file of weights, or every shard.
inline bool has_all_weights(const fs::path& folder) {
  if (is_file(folder / single_weights_file)) return true;
  return is_file(folder / shard_index_file) &&
         std::ranges::all_of(read_shard_index(folder / shard_index_file),
                             [&](const auto& entry) { return is_file(folder / entry.second); });
}

}  // namespace lathe::detail
