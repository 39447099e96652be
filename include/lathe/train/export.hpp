// Merges an adapter into its base, and converts a model for other tools. lathe.hpp does not include it.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include <lathe/train/export/base_weights.hpp>
#include <lathe/train/export/destination.hpp>
#include <lathe/train/export/gguf.hpp>
#include <lathe/train/export/hugging_face.hpp>
#include <lathe/train/export/open_source.hpp>
#include <lathe/train/export_options.hpp>

namespace lathe {
namespace detail {

inline constexpr Index default_shard_bytes = 5'000'000'000;

/// Nothing for a type of blocks.
inline std::optional<DType> dtype_of(ExportType type) {
  if (type == ExportType::q8_0 || type == ExportType::q4_0) return std::nullopt;
  return type == ExportType::f32 ? DType::f32 : type == ExportType::f16 ? DType::f16 : DType::bf16;
}

inline void check(const ExportOptions& options) {
  const bool is_gguf = options.format == ExportFormat::gguf;
  if (options.adapter_only) {
    if (!options.adapter) throw InputError("adapter_only needs an adapter");
    if (!is_gguf)
      throw InputError("adapter_only is for format gguf; the adapter's folder is in PEFT's format already");
    if (options.quantization)
      throw InputError("quantization has no effect with adapter_only, which writes no base");
  }
  if (!is_gguf && options.dtype && !dtype_of(*options.dtype))
    throw InputError("dtype must be f32, f16 or bf16 for format hf; q8_0 and q4_0 are for gguf");
  if (is_gguf && options.max_shard_size) throw InputError("max_shard_size has no effect with format gguf");
  if (options.max_shard_size && *options.max_shard_size < 1)
    throw InputError(cat("max_shard_size must be above 0, got ", *options.max_shard_size));
}

inline ExportResult export_folder(const ExportSource& source, const fs::path& folder,
                                  const ExportOptions& options) {
  const HuggingFaceWriter writer(source, options.dtype ? dtype_of(*options.dtype) : std::nullopt);
  ExportResult result{.dtype = writer.dtype() == DType::f32   ? ExportType::f32
                               : writer.dtype() == DType::f16 ? ExportType::f16
                                                              : ExportType::bf16,
                      .is_rounded = writer.rounds()};
  in_made_folder(folder, [&] {
    const FolderLock lock(folder);
    replace_result(folder, [&](const fs::path& staging) {
      result.bytes = writer.write(staging, options.max_shard_size.value_or(default_shard_bytes));
    });
  });
  return result;
}

inline ExportResult export_gguf(const ExportSource& source, const fs::path& file,
                                const ExportOptions& options) {
  const ExportType type = options.dtype.value_or(ExportType::f16);
  in_made_folder(fs::absolute(file).parent_path(), [&] {
    (options.adapter_only ? write_gguf_adapter : write_gguf)(source, file, type, options.log);
  });
  return {.dtype = type,
          .is_rounded = std::ranges::any_of(source.tensors,
                                            [&](const ExportTensor& tensor) {
                                              return tensor.shape.sizes().size() > 1 &&
                                                     !tensor.is_exact_in(dtype_of(type));
                                            }),
          .bytes = static_cast<Index>(fs::file_size(file))};
}

}  // namespace detail

/// Reads `model`, a folder or a Hub name, and writes `output`: a folder, or for GGUF a file. It takes a few
/// rows of one tensor at a time, on all of OpenMP's threads. If it throws, `output` is as it was.
inline ExportResult export_model(std::string_view model, const fs::path& output,
                                 const ExportOptions& options = {}) {
  detail::check(options);
  if (output.empty()) throw InputError("output must not be empty");
  const bool is_gguf = options.format == ExportFormat::gguf;
  if (is_gguf) detail::require_room_for_gguf(output, options.overwrite);

  const TrainOptions loading{.log = options.log, .download_progress = options.download_progress};
  auto files = detail::ModelFiles::open(
      model, options.adapter ? std::optional(Adapter{*options.adapter}) : std::nullopt, loading);
  if (!is_gguf) detail::require_room_for_folder(output, files, options.overwrite);
  files.quantization = detail::quantization_to_merge_on(files, options);
  const std::string quantization = files.recipe({}).quantization_name();
  const detail::ExportSource source = detail::open_export_source(files, loading);
  detail::note_base_weights(files, quantization, options);

  ExportResult result =
      is_gguf ? detail::export_gguf(source, output, options) : detail::export_folder(source, output, options);
  if (!options.adapter_only) result.quantization = quantization;
  return result;
}

}  // namespace lathe
