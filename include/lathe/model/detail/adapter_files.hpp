// What a PEFT adapter's files say, before there is a model to put it on.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/json.hpp>
#include <lathe/io/model_file.hpp>
#include <lathe/io/safetensors.hpp>
#include <lathe/model/config.hpp>
#include <lathe/model/detail/modules_to_save.hpp>
#include <lathe/model/detail/peft_tokens.hpp>
#include <lathe/model/detail/stored_tensor.hpp>
#include <lathe/nn/lora.hpp>

namespace lathe::detail {

/// What PEFT puts between a table's name and ".weight": nothing, or the wrapper of a LoRA or of trained rows.
inline constexpr std::string_view under_lora = ".base_layer",
                                  under_trained_rows = ".token_adapter.base_layer";

/// The names that an adapter's file may give a parameter of the model that it holds whole.
inline std::vector<std::string> whole_names_of(const std::string& parameter) {
  const std::size_t dot = parameter.rfind('.');
  std::vector<std::string> names;
  for (const std::string_view wrapper : {std::string_view(), under_lora, under_trained_rows})
    names.push_back(cat(peft_prefix, parameter.substr(0, dot), wrapper, parameter.substr(dot)));
  return names;
}

inline bool is_on_the_head(std::string_view tensor) {
  return tensor.find(".lm_head.") != std::string_view::npos;
}

inline bool is_on_a_token_table(std::string_view tensor) {
  return is_on_the_head(tensor) || tensor.find(".embed_tokens.") != std::string_view::npos ||
         tensor.find(".wte.") != std::string_view::npos;
}

class AdapterFiles {
 public:
  explicit AdapterFiles(const fs::path& folder)
      : config(read_model_json(folder / adapter_config_file), (folder / adapter_config_file).string()),
        path(folder / adapter_weights_file),
        weights(WeightFiles::open_file(path)) {}

  /// The first size of each tensor that is a weight of the model, and no part of a LoRA.
  std::map<std::string, Index> whole_tensors() const {
    std::map<std::string, Index> rows;
    for (const std::string& name : weights.names()) {
      const std::vector<Index>& shape = weights.find(name)->shape;
      if (!belongs_to_an_adapter(name) && !shape.empty()) rows[name] = shape.front();
    }
    return rows;
  }

  /// What the adapter needs of a model with `stored` tokens. PEFT keeps the tables of one that was resized.
  Index vocabulary(Index stored) const {
    Index rows = 0;
    for (const TensorInfo* table : token_tables()) rows = std::max(rows, table->shape.front());
    return vocabulary_for_trained_tokens(config, rows > 0 ? rows : stored);
  }

  /// Without the targets: the tensors say which layers are adapted, so every form of "target_modules" works.
  Lora lora() const {
    refuse_other_methods();
    Lora result{.rank = config.get<Index>("r", 8),
                .alpha = config.get<double>("lora_alpha", 8),
                .dropout = config.get<double>("lora_dropout", 0),
                .use_rslora = config.get("use_rslora", false),
                .modules_to_save = config.get<std::vector<std::string>>("modules_to_save", {}),
                .ensure_weight_tying = config.get("ensure_weight_tying", false) && tables_start_alike()};
    try {
      check(result);
    } catch (const InputError& error) {
      throw InputError(cat(config.where(), ": ", error.what()));
    }
    return result;
  }

  JsonFields config;
  fs::path path;  // of the weights
  WeightFiles weights;

 private:
  std::vector<const TensorInfo*> token_tables() const {
    std::vector<const TensorInfo*> tables;
    for (const auto& [name, rows] : whole_tensors()) {
      if (is_on_a_token_table(name) && rows <= ModelConfig::max_size && weights.find(name)->shape.size() == 2)
        tables.push_back(weights.find(name));
    }
    return tables;
  }

  /// Some versions of PEFT train two copies even with "ensure_weight_tying", so the values have the last
  /// word. Loading compares the rest of them.
  bool tables_start_alike() const {
    std::array<std::vector<float>, 2> starts;  // of the embeddings and of the head
    for (const TensorInfo* table : token_tables()) {
      if (table->name.ends_with(".original_module.weight")) continue;
      std::vector<float>& start = starts.at(is_on_the_head(table->name) ? 1 : 0);
      start.resize(std::min(table->shape[0] * table->shape[1], transfer_floats));
      weights.read(table->name, 0, start);
    }
    return !starts[0].empty() && starts[0] == starts[1];
  }

  void refuse_other_methods() const {
    if (const auto type = config.get<std::string>("peft_type"); type != "LORA")
      config.refuse("peft_type", cat("is '", type, "'; lathe has LORA"));
    for (const char* key :
         {"use_dora", "use_qalora", "lora_bias", "bias", "rank_pattern", "alpha_pattern", "layer_replication",
          "target_parameters", "alora_invocation_tokens", "arrow_config"}) {
      const auto value = config.get<Json>(key, nullptr);
      if (!value.empty() && value != false && value != "none")
        config.refuse(key, "is set, and lathe does not implement it");
    }
    // PiSSA and its like were trained against base weights that their initialisation changed.
    if (const auto start = config.get<Json>("init_lora_weights", true);
        start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal") {
      config.refuse(
          "init_lora_weights",
          cat("is ", start.dump(), ", which changes the base model; convert the adapter to plain LoRA"));
    }
  }
};

}  // namespace lathe::detail
