// The settings of export_model, and what it reports.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <lathe/core/log.hpp>
#include <lathe/core/shape.hpp>
#include <lathe/io/gguf_type.hpp>
#include <lathe/io/hub_options.hpp>

namespace lathe {

enum class ExportFormat {
  hf,   ///< a folder that transformers loads
  gguf  ///< a file that llama.cpp loads
};

constexpr std::array<std::string_view, 2> value_names(ExportFormat /*tag*/) { return {"hf", "gguf"}; }

/// Of the exported weights. q8_0 and q4_0 are for GGUF alone.
using ExportType = GgufType;

/// What the base's linear layers are rounded to before an adapter is merged into them, in fp32.
enum class BaseQuantization { none, nf4, sym_int4 };

constexpr std::array<std::string_view, 3> value_names(BaseQuantization /*tag*/) {
  return {"none", "nf4", "sym_int4"};
}

struct ExportOptions {
  ExportFormat format = ExportFormat::hf;
  std::optional<std::string> adapter{};            ///< a folder, or a name on the Hub
  bool adapter_only = false;                       ///< GGUF: writes the adapter, and not the merged model
  std::optional<ExportType> dtype{};               ///< by default the base's own, and for GGUF f16
  std::optional<BaseQuantization> quantization{};  ///< by default what the adapter was trained on
  std::optional<Index> max_shard_size{};           ///< Hugging Face's format: in bytes, 5 GB by default
  bool overwrite = false;                          ///< replaces an earlier result

  Log log = log_to_stderr;
  std::function<void(const DownloadProgress&)> download_progress{};
};

struct ExportResult {
  ExportType dtype = ExportType::f32;  ///< as asked for, or the base's
  bool is_rounded = false;             ///< whether that type may have lost digits
  std::string quantization{};          ///< "nf4" or the like, if the base went through four bits
  Index bytes = 0;                     ///< of the files with the weights
};

}  // namespace lathe
