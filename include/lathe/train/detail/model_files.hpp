// A model's small files: enough to tokenise data for it, or to refuse it before its weights download.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <lathe/io/hub.hpp>
#include <lathe/io/model_file.hpp>
#include <lathe/model/architecture.hpp>
#include <lathe/model/config.hpp>
#include <lathe/model/detail/adapter_files.hpp>
#include <lathe/model/detail/recipe.hpp>
#include <lathe/text/codec.hpp>
#include <lathe/train/detail/check_options.hpp>
#include <lathe/train/detail/settings_files.hpp>
#include <lathe/train/detail/vocabulary.hpp>
#include <lathe/train/options.hpp>

namespace lathe::detail {

inline HubOptions hub_options(const TrainOptions& options, bool weights) {
  return {.weights = weights, .log = options.log, .progress = options.download_progress};
}

inline std::optional<Quantization> quantization_named(std::string_view name) {
  for (const Quantization each : {Quantization::nf4, Quantization::sym_int4}) {
    if (name_of(each) == name) return each;
  }
  return std::nullopt;
}

/// "nf4" or the like, or empty if the adapter in `folder` was trained on floats. Nothing if that is not
/// known.
inline std::optional<std::string> trained_quantization(const fs::path& folder) {
  for (const char* name : {earlier_settings, settings_file}) {
    if (!is_file(folder / name)) continue;
    const Json settings = Json::parse(read_model_file(folder / name), nullptr, /*allow_exceptions=*/false);
    if (!settings.is_object()) break;
    const Json method = settings.value("method", Json()), type = settings.value("quantization", Json());
    if (method == "lora") return "";
    if (method == "qlora" && (type == "nf4" || type == "fp4" || type == "sym_int4"))
      return type.get<std::string>();
    break;
  }
  return std::nullopt;
}

/// An adapter learns to make up for its base's rounding, so it does best on the base that it was trained on.
inline void note_trained_quantization(const NetworkRecipe& recipe, const Log& log) {
  if (!recipe.adapter) return;
  const std::string trained = trained_quantization(*recipe.adapter).value_or(""),
                    now = recipe.quantization_name();
  if (!quantization_named(trained) || trained == now) return;
  log(cat(recipe.adapter->string(), " was trained on ", trained, " weights, and now runs on ",
          now.empty() ? "unquantised" : now, " ones; pass --quantization ", trained,
          " to match its training"));
}

/// Says where transformers would compute something else than lathe from the same config.
inline void note_other_implementations(const ModelConfig& config, const Log& log) {
  if (config.get<std::string>("model_type") == "mpt") {
    if (const auto keys = MptSettings(config).keys_that_transformers_ignores(); !keys.empty()) {
      log(cat(config.where(), ": lathe follows ", join(keys),
              " as llm-foundry does; transformers' own MPT class ",
              "does not, and would compute another model"));
    }
  }
  if (config.has("auto_map")) {
    log(cat(config.where(),
            ": lathe never runs the code that \"auto_map\" names, and goes by \"model_type\""));
  }
}

/// The model's folder and its config. A file of another name than config.json is a folder with nothing else
/// in it, since what lies beside it may be another model's.
inline std::pair<fs::path, ModelConfig> find_config(std::string_view name, const TrainOptions& options) {
  const auto config_of = [&](Json values, const fs::path& file) {
    // With dropout, a model would differ from its reference before it has learnt anything.
    const auto dropout = needs_of(options).reference ? options.dropout.value_or(0) : options.dropout;
    ModelConfig config({std::move(values), file.string()}, dropout, options.attn_impl);
    for (const auto& family : options.extensions.families) {
      if (family->model_type == config.get<std::string>("model_type"))
        config = with_own_family(config, family);
    }
    return config;
  };
  if (const fs::path file = expand_home(name); file.extension() == ".json" && is_file(file)) {
    if (!options.from_scratch) {
      throw InputError(cat(file.string(),
                           ": is a config, not a model's folder; to start from random weights, ",
                           "pass --from-scratch"));
    }
    return {file.filename() == "config.json" ? fs::absolute(file).parent_path() : file,
            config_of(read_json(file), file)};
  }
  const fs::path folder = resolve_model(name, hub_options(options, false));
  const fs::path file = folder / "config.json";
  if (!has_entry(file) && has_entry(folder / adapter_config_file))
    throw InputError(
        cat(folder.string(), ": is an adapter; pass it as --adapter, and its base model as --model"));
  return {folder, config_of(read_model_json(file), file)};
}

struct ModelFiles {
  std::string name;  // as the user gave it
  fs::path folder;
  ModelConfig config;  // with room for new tokens
  std::optional<TextCodec> codec;
  Json generation_config = Json::object();
  std::optional<Adapter> adapter{};  // its name is now a folder
  std::optional<Quantization>
      quantization{};  // for a load with no LoRA; a Lora and an Adapter have their own
  bool from_scratch = false;
  NewTokens new_tokens{};

  /// `name` is a folder or a Hub name, or with from_scratch a config's file.
  static ModelFiles open(std::string_view name, const std::optional<Adapter>& adapter,
                         const TrainOptions& options) {
    const auto [folder, config] = find_config(name, options);
    ModelFiles files{std::string(name), folder, config, {}};
    files.from_scratch = options.from_scratch;
    files.generation_config = read_optional_settings(folder / "generation_config.json").json();
    files.adapter = adapter;
    if (adapter && !adapter->dropout && needs_of(options).reference) files.adapter->dropout = 0;
    note_other_implementations(config, options.log);

    CodecOptions text{.chat_template = options.chat_template, .add_tokens = options.add_tokens};
    if (adapter) {
      if (options.from_scratch)
        throw InputError("from_scratch trains every weight, so it cannot be used with an adapter");
      text.adapter = resolve_adapter(adapter->name, hub_options(options, true));
      files.adapter->name = *text.adapter;
    }
    if (options.tokenizer)
      text.tokenizer = resolve_tokenizer(*options.tokenizer, hub_options(options, false));
    files.codec = TextCodec::open(folder, text);

    if (options.tokenizer) {
      files.config = config.with_json(with_special_ids(config.json(), *files.codec));
      files.generation_config = with_special_ids(files.generation_config, *files.codec);
    }
    if (options.from_scratch) {
      files.complete_new_config();
    } else {
      files.make_room_for_tokens(text, options.log);
    }
    return files;
  }

  /// With a `fresh` LoRA, the adapter, or neither. It refuses a quantisation that cannot be had.
  NetworkRecipe recipe(const std::optional<Lora>& fresh) const {
    NetworkRecipe result{config, folder, fresh, quantization, {}, from_scratch, new_tokens};
    if (adapter) {
      result.adapter = adapter->name;
      const AdapterFiles stored(*result.adapter);
      result.lora = stored.lora();
      result.whole_tensors = stored.whole_tensors();
      result.lora->dropout = adapter->dropout.value_or(result.lora->dropout);
      result.lora->quantization = adapter->quantization;
    }
    if (result.lora) {
      check(*result.lora);
      if (result.lora->quantization) result.quantization = result.lora->quantization;
      result.lora->quantization = result.quantization;
    }
    result.require_startable();
    result.bitsandbytes();
    return result;
  }

  /// Downloads into `folder` what it lacks of the weights: those of the config's commit, wherever the branch
  /// has moved since.
  void fetch_weights(const TrainOptions& options) const {
    if (from_scratch || has_all_weights(folder)) return;
    const auto holds = [&](std::string_view file) { return has_entry(folder / file); };
    if (is_folder(expand_home(name)) && !holds(single_weights_file) && !holds(shard_index_file) &&
        std::ranges::none_of(pickled_weights_files, holds)) {
      throw InputError(cat(folder.string(), ": has no weights: neither ", single_weights_file, " nor ",
                           shard_index_file, "; to start from random weights, pass --from-scratch"));
    }
    HubOptions pinned = hub_options(options, true);
    pinned.revision = folder.filename().string();  // a snapshot is named for its commit
    resolve_model(name, pinned);
  }

  /// With it, other tools stop where lathe does, even at an end-of-turn token that is not eos.
  Json generation_with_stop_tokens() const {
    Json generation = generation_config;
    if (codec && !codec->stop_tokens().empty()) generation["eos_token_id"] = codec->stop_tokens();
    generation.erase("_from_model_config");
    return generation;
  }

  const TextCodec& required_codec() const {
    if (!codec)
      throw InputError(cat(folder.string(), ": has no tokenizer.json, so it cannot take text; ",
                           missing_tokenizer_advice));
    return *codec;
  }

 private:
  void complete_new_config() {
    start_rule_of(config);  // to refuse it now, and not after the data is read
    if (codec && codec->tokenizer().size() > vocabulary_of(config))
      config = with_vocabulary(config, codec->tokenizer().size());
    if (config.has("architectures")) return;
    Json values = config.json();
    values["architectures"] = Json::array({architecture_of(config)});
    config = config.with_json(std::move(values));
  }

  /// For the tokens that the options add, and those that the adapter added when it was trained.
  void make_room_for_tokens(const CodecOptions& text, const Log& log) {
    const bool changes_tokens = text.tokenizer || !text.add_tokens.empty();
    if (!changes_tokens && !text.adapter) return;
    const Index stored = vocabulary_of(config);
    const Index needed = text.adapter ? AdapterFiles(*text.adapter).vocabulary(stored) : stored;
    const Index kept = std::min(stored, needed);
    if (changes_tokens) {
      new_tokens = new_tokens_for(kept, known_tokens(folder, text, *codec, log), codec->tokenizer().size());
      new_tokens.trained = new_tokens.fresh;
      new_tokens.trained.insert(new_tokens.trained.end(), codec->added_ids().begin(),
                                codec->added_ids().end());
    }
    for (; kept + new_tokens.added_rows < needed; ++new_tokens.added_rows)
      new_tokens.fresh.push_back(static_cast<TokenId>(kept + new_tokens.added_rows));
    new_tokens.added_rows -= stored - kept;
    if (new_tokens.added_rows != 0) config = with_vocabulary(config, stored + new_tokens.added_rows);
  }
};

}  // namespace lathe::detail
