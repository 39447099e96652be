// Which weights an adapter is merged into. It has learnt to make up for its base's rounding, so the model
// that was trained is the adapter on the rounded base.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <lathe/train/detail/model_files.hpp>
#include <lathe/train/export_options.hpp>

namespace lathe::detail {

/// What the export puts the base through. A checkpoint that is in four bits stays as it is.
inline std::optional<Quantization> quantization_to_merge_on(const ModelFiles& files,
                                                            const ExportOptions& options) {
  const auto stored = read_bitsandbytes_config(files.config);
  if (options.quantization) {
    const std::string_view asked =
        value_names(*options.quantization).at(static_cast<std::size_t>(*options.quantization));
    if (stored && stored->type != asked) {
      throw InputError(cat(files.folder.string(), ": its weights are already ", stored->type,
                           ", so quantization cannot be ", asked, "; name the model that is not quantised"));
    }
    return quantization_named(asked);
  }
  if (stored || !files.adapter || options.adapter_only) return std::nullopt;
  return quantization_named(trained_quantization(files.adapter->name).value_or(""));
}

inline void note_another_base(const ModelFiles& files, const Log& log) {
  const Json named = AdapterFiles(files.adapter->name).config.get<Json>("base_model_name_or_path", nullptr);
  if (!named.is_string()) return;
  const auto& base = named.get_ref<const std::string&>();
  std::error_code absent;
  if (base.empty() || base == files.name || fs::equivalent(base, files.folder, absent)) return;
  log(cat(files.adapter->name, " names ", describe_json(named), " as its base, and is exported with ",
          files.name));
}

/// `used` is the name of the base's quantisation, or empty.
inline void note_base_weights(const ModelFiles& files, const std::string& used,
                              const ExportOptions& options) {
  const Log& log = options.log;
  if (!files.adapter) {
    if (!used.empty()) log(cat("the linear layers have the values of ", used, " weights, expanded again"));
    return;
  }
  note_another_base(files, log);
  const std::string& adapter = files.adapter->name;
  const std::optional<std::string> trained = trained_quantization(adapter);
  const auto shown = [](const std::string& name) { return name.empty() ? "unquantised" : name; };
  if (options.adapter_only) {
    if (trained && !trained->empty()) {
      log(cat(adapter, " was trained on ", *trained, " weights; for a base with their values, export ",
              files.name, " with --quantization ", *trained));
    }
  } else if (trained && *trained != used) {
    log(cat(adapter, " was trained on ", shown(*trained), " weights, and is merged into ", shown(used),
            " ones, so the result is not the model that was trained"));
  } else if (!used.empty()) {
    log(cat("merging into the base's ", used, " weights, expanded again",
            trained ? ", as training saw them" : ""));
  } else if (!trained && !options.quantization) {
    log(cat(adapter, " does not say what it was trained on, and is merged into unquantised weights; ",
            "if it is from QLoRA, pass --quantization nf4"));
  }
}

}  // namespace lathe::detail
