// How the Parquet reader, which needs Apache Arrow, is reached without including it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <unistd.h>

#include <lathe/core/error.hpp>
#include <lathe/data/readers/bytes.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/shapes.hpp>
#include <lathe/io/detail/descriptor.hpp>
#include <lathe/io/file.hpp>

namespace lathe::detail {

/// Text may start with these letters too, but has no control characters after them.
inline bool starts_as_parquet(std::string_view bytes) {
  const auto is_binary = [](unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < ' '); };
  return bytes.starts_with("PAR1") && std::ranges::any_of(bytes, is_binary);
}

using ParquetOpener = std::unique_ptr<RecordReader> (*)(const Descriptor& file, const std::string& name,
                                                        const RowShapes& shapes);

/// Set before `main` if some source of the program includes parquet.hpp. No other code differs with Arrow, so
/// targets with and without it may be linked together.
inline constinit ParquetOpener parquet_opener = nullptr;

/// Parquet has its index at the end, so a pipe is first copied to a file, which vanishes when it is closed.
inline Descriptor copy_to_temporary_file(Lookahead& bytes) {
  const fs::path path = temporary_beside(fs::temp_directory_path() / "");
  const Descriptor writer = Descriptor::for_writing(path, O_EXCL, path);
  Descriptor reader = Descriptor::for_reading(path);
  ::unlink(path.c_str());
  for (std::string_view block = bytes.peek(1); !block.empty(); block = bytes.peek(1)) {
    writer.write(block);
    bytes.skip(block.size());
  }
  return reader;
}

inline std::unique_ptr<RecordReader> open_parquet(const fs::path& file, Lookahead& bytes,
                                                  const RowShapes& shapes) {
  if (parquet_opener == nullptr)
    throw InputError(cat(file.string(),
                         ": is a Parquet file, and this build has no Apache Arrow to read it; ",
                         "build with `./run build all`, or link the CMake target lathe::parquet"));
  return parquet_opener(
      fs::is_regular_file(file) ? Descriptor::for_reading(file) : copy_to_temporary_file(bytes),
      file.string(), shapes);
}

}  // namespace lathe::detail
