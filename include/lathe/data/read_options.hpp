// How a data file is read.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

enum class DataFormat { json, csv, tsv, text, parquet };

constexpr std::array<std::string_view, 5> value_names(DataFormat /*tag*/) {
  return {"json", "csv", "tsv", "text", "parquet"};
}

struct ReadOptions {
  std::optional<DataFormat> data_format{};  ///< by default, from the file's name and content
  bool line_by_line = false;                ///< each line of plain text is a row
  std::vector<std::string> columns{};       ///< "prompt=Frage" reads the column Frage as `prompt`
  std::string encoding{};  ///< of files with no byte order mark, if not UTF-8: "windows-1252"
};

}  // namespace lathe
