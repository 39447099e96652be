// Keeps a result from replacing anything by accident.
#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include <lathe/backend/ranks/ranks.hpp>
#include <lathe/core/error.hpp>
#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/file.hpp>

namespace lathe::detail {

/// Locks and unfinished files, which a killed run may leave.
inline bool is_scratch(const fs::path& file) { return file.filename().string().starts_with(".lathe-"); }

inline void require_free_folder(const fs::path& folder, bool overwrite) {
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (!fs::exists(status)) return;
  if (!fs::is_directory(status))
    throw InputError(cat(folder.string(), ": is a file, so it cannot be the output folder"));
  if (!overwrite && !std::ranges::all_of(fs::directory_iterator(folder, error), is_scratch)) {
    throw InputError(cat(folder.string(),
                         ": the output folder is not empty; choose another, or pass --overwrite-output-dir"));
  }
}

inline void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return;
  const std::string message = cat(folder.string(), ": cannot make the output folder: ", error.message());
  if (error == std::errc::no_space_on_device) throw Error(message);
  throw InputError(message);
}

inline bool is_model_weights(const fs::path& file) {
  const std::string name = file.filename().string();
  const bool is_shard =
      name.starts_with("model-") && name.find("-of-") != std::string::npos && name.ends_with(".safetensors");
  return is_shard || name == single_weights_file || name == shard_index_file;
}

/// Whether a reader would take `file` as part of a model or an adapter. With no weights, a config.json is the
/// user's.
inline bool is_part_of_a_result(const fs::path& file, bool beside_model_weights) {
  static const std::set<fs::path> names{adapter_config_file,      adapter_weights_file,
                                        "generation_config.json", "tokenizer.json",
                                        "tokenizer_config.json",  "special_tokens_map.json",
                                        "chat_template.jinja",    "additional_chat_templates"};
  return names.contains(file.filename()) || is_model_weights(file) ||
         (beside_model_weights && file.filename() == "config.json");
}

inline bool holds_a_result(const fs::path& folder) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder, absent), [](const fs::path& file) {
    return is_model_weights(file) || file.filename() == adapter_weights_file;
  });
}

inline void move_result(const fs::path& staging, const fs::path& folder) {
  try {
    using Names = fs::directory_iterator;
    std::set<fs::path> stale(Names(folder), Names{});
    const bool held_a_model = std::ranges::any_of(stale, is_model_weights);
    for (const fs::path& file : std::set<fs::path>(Names(staging), Names{})) {
      if (fs::is_directory(file)) fs::remove_all(folder / file.filename());
      fs::rename(file, folder / file.filename());
      stale.erase(folder / file.filename());
    }
    for (const fs::path& file : stale) {
      if (is_part_of_a_result(file, held_a_model)) fs::remove_all(file);
    }
    fs::remove(staging);
    Descriptor::sync_folder(folder);
  } catch (const fs::filesystem_error& error) {
    throw Error(cat(error.path1().string(), ": cannot move the result into place: ", error.code().message(),
                    "; what is left of it is in ", staging.string()));
  }
}

/// Every rank of a run writes its part of the same files.
inline void require_shared(const fs::path& made_by_first, const Ranks& ranks) {
  if (ranks.size() == 1) return;
  ranks.on_each([&] {
    look_again_at(made_by_first.parent_path());
    if (has_entry(made_by_first)) return;
    throw InputError(cat(made_by_first.parent_path().string(), ": is not the folder that rank 0 sees; ",
                         "the output must be on a file system that all ranks share"));
  });
}

/// Has `write(staging folder)` make a whole result, and only then puts it in the place of an earlier one, of
/// which nothing stays to be mixed with it. Other files in the folder are left alone.
template <class Write>
void replace_result(const fs::path& folder, const Write& write, const Ranks& ranks = {}) {
  const fs::path staging = folder / ".lathe-saving";
  std::error_code ignored;
  ranks.on_first([&] {
    fs::remove_all(staging, ignored);
    make_folder(staging);
  });
  try {
    require_shared(staging, ranks);
    write(staging);
  } catch (...) {
    if (ranks.is_first()) fs::remove_all(staging, ignored);
    throw;
  }
  ranks.on_first([&] { move_result(staging, folder); });
}

}  // namespace lathe::detail
