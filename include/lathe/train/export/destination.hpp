// Keeps an export from destroying its input, or anything that the user did not offer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

#include <lathe/io/detail/descriptor.hpp>
#include <lathe/train/detail/folder_lock.hpp>
#include <lathe/train/detail/model_files.hpp>
#include <lathe/train/detail/output_folder.hpp>

namespace lathe::detail {

inline void require_room_for_folder(const fs::path& folder, const ModelFiles& input, bool overwrite) {
  std::error_code absent;
  const bool is_the_adapter = input.adapter && fs::equivalent(folder, input.adapter->name, absent);
  if (is_the_adapter || fs::equivalent(folder, input.folder, absent)) {
    throw InputError(cat(folder.string(), ": holds the ", is_the_adapter ? "adapter" : "model",
                         " that is exported, which the result would destroy; choose another folder"));
  }
  require_free_folder(folder, /*overwrite=*/true);
  if (!overwrite && !std::ranges::all_of(fs::directory_iterator(folder, absent), is_scratch))
    throw InputError(cat(folder.string(), ": is not empty; choose another folder, or pass --overwrite"));
}

/// Only a GGUF file or an empty one is ever replaced, so no input can be.
inline void require_room_for_gguf(const fs::path& file, bool overwrite) {
  if (is_folder(file) || !file.has_filename())
    throw InputError(
        cat(file.string(), ": is a folder; name the file, as in ", (file / "model.gguf").string()));
  if (!has_entry(file)) return;
  const auto is_gguf_or_empty = [&] {
    constexpr std::string_view magic = "GGUF";
    const Descriptor old = Descriptor::for_reading(file);
    std::string start(std::min<std::uint64_t>(old.size().value_or(0), magic.size()), '\0');
    old.read_at(0, start.data(), start.size());
    return start.empty() || start == magic;
  };
  if (!is_file(file) || !is_gguf_or_empty())
    throw InputError(cat(file.string(), ": exists, and is not a GGUF file; choose another name"));
  if (!overwrite) throw InputError(cat(file.string(), ": exists; choose another name, or pass --overwrite"));
}

/// Makes `folder` for `write()`, and removes it again if it is new and that fails.
template <class Write>
void in_made_folder(const fs::path& folder, const Write& write) {
  const bool is_new = !has_entry(folder);
  make_folder(folder);
  try {
    write();
  } catch (...) {
    std::error_code not_empty;
    if (is_new) fs::remove(folder, not_empty);
    throw;
  }
}

}  // namespace lathe::detail
