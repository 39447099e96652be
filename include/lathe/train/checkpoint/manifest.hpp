// lathe_checkpoint.json, which vouches for itself and for every other file of a checkpoint.
// docs/checkpoints.md describes it.
#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include <lathe/backend/ranks/ranks.hpp>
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

/// What the first rank finds in a folder counts for all, whose view of it may lag.
inline Json found_by_first(const Ranks& ranks, const std::function<Json()>& find) {
  if (ranks.size() == 1) return find();
  std::string text;
  ranks.on_first([&] { text = find().dump(); });
  return Json::parse(ranks.all_gather(text).front());
}

/// Each rank reads a share of the file.
inline std::string hash_file(const fs::path& file, const Ranks& ranks) {
  std::string own;
  ranks.on_each([&] {
    look_again_at(file.parent_path());
    own = piece_hashes(file, ranks.rank(), ranks.size());
  });
  return hash_text(join(ranks.all_gather(own), ""));
}

inline Json file_checksums(const fs::path& checkpoint, const Ranks& ranks) {
  Json files = found_by_first(ranks, [&] {
    Json sizes = Json::object();
    for (const fs::path& file : std::set<fs::path>(fs::recursive_directory_iterator(checkpoint), {})) {
      if (fs::is_directory(file)) continue;
      sizes[file.lexically_relative(checkpoint).generic_string()] = {{"bytes", fs::file_size(file)}};
    }
    return sizes;
  });
  for (const auto& entry : files.items()) entry.value()["xxh3"] = hash_file(checkpoint / entry.key(), ranks);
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

inline void verify_in_shares(const fs::path& checkpoint, const Ranks& ranks) {
  std::optional<JsonFields> manifest;
  std::exception_ptr is_newer;  // which must keep its type
  ranks.on_each([&] {
    try {
      look_again_at(checkpoint);
      manifest = read_manifest(checkpoint);
    } catch (const NewerCheckpoint&) {
      is_newer = std::current_exception();
    }
  });
  if (is_newer) std::rethrow_exception(is_newer);
  const JsonFields files = manifest->object("files");
  for (const auto& entry : files.json().items()) {
    const JsonFields wanted = files.object(entry.key());
    const fs::path file = checkpoint / entry.key();
    ranks.on_each([&] {
      const std::uint64_t bytes = open_model_file(checkpoint, entry.key()).size().value_or(0);
      if (const auto written = wanted.get<std::uint64_t>("bytes"); bytes != written)
        throw InputError(
            cat(file.string(), ": has ", bytes, " bytes, not the ", written, " that were written"));
    });
    if (hash_file(file, ranks) != wanted.get<std::string>("xxh3"))
      throw InputError(cat(file.string(), ": does not match its checksum"));
  }
}

/// Reads every byte. Throws an InputError that names the first file that is not as it was written.
inline void verify(const fs::path& checkpoint, const Ranks& ranks) {
  try {
    verify_in_shares(checkpoint, ranks);
  } catch (const NewerCheckpoint&) {
    throw;
  } catch (const Error&) {  // one machine's hiccup must not cost a sound checkpoint
    if (ranks.size() == 1) throw;
    ranks.on_first([&] { verify_in_shares(checkpoint, Ranks()); });
  }
}

}  // namespace lathe::detail
