// lathe_checkpoint.json, which vouches for itself and for every other file of a checkpoint.
// docs/checkpoints.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include <lathe/data/detail/content_hash.hpp>
#include <lathe/io/json.hpp>
#include <lathe/io/model_file.hpp>

namespace lathe::detail {

inline constexpr int checkpoint_format_version = 1;
inline constexpr const char* manifest_file = "lathe_checkpoint.json";

/// Not damage: a resume must not pass over it.
struct NewerCheckpoint : InputError {
  using InputError::InputError;
};

/// Of the values, so that the file's layout does not matter.
inline std::string manifest_checksum(Json manifest) {
  manifest.erase("checksum");
  return hash_text(manifest.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
}

inline Json file_checksums(const fs::path& checkpoint) {
  Json files = Json::object();
  for (const fs::path& file : std::set<fs::path>(fs::recursive_directory_iterator(checkpoint), {})) {
    if (fs::is_directory(file)) continue;
    files[file.lexically_relative(checkpoint).generic_string()] = {{"bytes", fs::file_size(file)},
                                                                   {"xxh3", hash_file(file)}};
  }
  return files;
}

inline void write_manifest(const fs::path& checkpoint, const Json& content) {
  Json manifest{{"format_version", checkpoint_format_version}};
  manifest.update(content);
  manifest["checksum"] = manifest_checksum(manifest);
  write_json(checkpoint / manifest_file, manifest);
}

/// It reads no other file.
inline JsonFields read_manifest(const fs::path& checkpoint) {
  const fs::path file = checkpoint / manifest_file;
  JsonFields manifest(read_model_json(file), file.string());
  if (const int version = manifest.get<int>("format_version"); version > checkpoint_format_version) {
    throw NewerCheckpoint(cat(file.string(), ": has format version ", version,
                              ", but this lathe reads up to ", checkpoint_format_version,
                              "; use a newer lathe"));
  }
  if (manifest.get<std::string>("checksum") != manifest_checksum(manifest.json()))
    throw InputError(cat(file.string(), ": does not match its checksum"));
  return manifest;
}

/// Reads every byte. Throws an InputError that names the first file that is not as it was written.
inline JsonFields verified_manifest(const fs::path& checkpoint) {
  JsonFields manifest = read_manifest(checkpoint);
  const JsonFields files = manifest.object("files");
  for (const auto& entry : files.json().items()) {
    const JsonFields wanted = files.object(entry.key());
    const fs::path file = checkpoint / entry.key();
    const std::uint64_t bytes = open_model_file(checkpoint, entry.key()).size().value_or(0);
    if (const auto written = wanted.get<std::uint64_t>("bytes"); bytes != written)
      throw InputError(
          cat(file.string(), ": has ", bytes, " bytes, not the ", written, " that were written"));
    if (hash_file(file) != wanted.get<std::string>("xxh3"))
      throw InputError(cat(file.string(), ": does not match its checksum"));
  }
  return manifest;
}

}  // namespace lathe::detail
