// A model's small files: enough to tokenise data for it, or to refuse it before its weights download.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/data/encode.hpp>
#include <lathe/io/hub.hpp>
#include <lathe/model/config.hpp>
#include <lathe/text/codec.hpp>
#include <lathe/train/detail/check_options.hpp>

namespace lathe::detail {

inline HubOptions hub_options(const TrainOptions& options, bool weights) {
  return {.weights = weights, .log = options.log, .progress = options.download_progress};
}

struct ModelFiles {
  std::string name;  // as the user gave it
  fs::path folder;
  ModelConfig config;
  std::optional<TextCodec> codec;
  Json generation_config = Json::object();
  std::optional<Adapter> adapter{};  // its name is now a folder

  static ModelFiles open(std::string_view name, const std::optional<Adapter>& adapter,
                         const TrainOptions& options) {
    const fs::path folder = resolve_model(name, hub_options(options, false));
    const fs::path file = folder / "config.json";
    if (!has_entry(file) && has_entry(folder / "adapter_config.json")) {
      throw InputError(
          cat(folder.string(), ": is an adapter; pass it as --adapter, and its base model as --model"));
    }
    ModelFiles files{
        std::string(name), folder, ModelConfig({read_json(file), file.string()}, options.dropout), {}};
    files.generation_config = read_optional_settings(folder / "generation_config.json").json();
    if (adapter)
      files.adapter = {resolve_adapter(adapter->name, hub_options(options, true)), adapter->dropout};
    files.codec = adapter ? TextCodec::open(folder, files.adapter->name) : TextCodec::open(folder);
    return files;
  }

  const TextCodec& required_codec() const {
    if (!codec) throw InputError(cat(folder.string(), ": has no tokenizer.json, so it cannot take text"));
    return *codec;
  }

  template <class Network>
  std::vector<Example> tokenize(const Dataset& data, const Network& network,
                                const TrainOptions& options) const {
    if (codec && data.has_chats() && !codec->has_own_template()) {
      options.log(cat(name, " has no chat template, so chats take the plain one (User: ... Assistant: ...)"));
    }
    return encode(data, codec,
                  {max_length_for(options, network.max_positions()), network.vocabulary(),
                   options.skip_bad_rows, options.log});
  }
};

}  // namespace lathe::detail
