// What is particular to `export`: the names of its types, and what it says when it is done.
#pragma once

#include <cstddef>
#include <string>

#include <lathe/train/export_options.hpp>

#include "setting.hpp"
#include "terminal.hpp"

namespace cli {

/// PyTorch's, and those of --precision.
inline void allow_other_dtype_names(Setting& setting) {
  setting.take = [take = setting.take](const std::string& label, const std::string& word) {
    const std::string name = canonical(word);
    take(label, name == "float32" || name == "fp32"   ? "f32"
                : name == "float16" || name == "fp16" ? "f16"
                : name == "bfloat16"                  ? "bf16"
                                                      : word);
  };
}

/// One line, which names all that makes the weights differ from an exact merge.
inline std::string export_summary(const lathe::ExportResult& result, const lathe::ExportOptions& options,
                                  const std::string& output) {
  const char* what = options.adapter_only ? "adapter" : options.adapter ? "merged model" : "model";
  const std::string dtype(value_names(result.dtype).at(static_cast<std::size_t>(result.dtype)));
  std::string line = std::string("saved the ") + what + " in " + printable(output) + ": " +
                     fixed(static_cast<double>(result.bytes) / 1e6, 1) + " MB, " +
                     (result.is_rounded ? "rounded to " : "in ") + dtype;
  if (!result.quantization.empty()) line += ", on a base that went through " + result.quantization;
  return line;
}

}  // namespace cli
