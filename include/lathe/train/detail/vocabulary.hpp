// Fits a model's config to a tokenizer that is not the one it came with.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/log.hpp>
#include <lathe/model/detail/new_tokens.hpp>
#include <lathe/model/families.hpp>
#include <lathe/text/codec.hpp>

namespace lathe::detail {

/// A negative "pad_token_id" counts from the end, which is about to move.
inline ModelConfig with_vocabulary(const ModelConfig& config, Index rows) {
  Json changed = config.json();
  changed["vocab_size"] = rows;
  if (const auto padding = config.padding_row(vocabulary_of(config))) changed["pad_token_id"] = *padding;
  return config.with_json(std::move(changed));
}

/// `settings`, a config or a generation config, with the codec's special ids or none.
inline Json with_special_ids(Json settings, const TextCodec& codec) {
  for (const std::string name : {"bos_token", "eos_token", "pad_token"}) {
    if (name == "pad_token" && settings.value("pad_token_id", Json()).is_null())
      continue;  // it freezes a row
    const auto id = codec.special_id(name);
    settings[name + "_id"] = id ? Json(*id) : Json();
  }
  return settings;
}

/// How many ids a checkpoint's weights were trained for. Rows after those are spare.
inline Index known_tokens(const fs::path& folder, const CodecOptions& options, const TextCodec& codec,
                          const Log& log) {
  std::optional<TextCodec> own;
  try {
    own = TextCodec::open(folder, CodecOptions{.adapter = options.adapter});
  } catch (const InputError&) {
    if (!options.tokenizer) throw;  // another may be named just because the model's own cannot be read
  }
  if (!own) return TextCodec::open(folder, CodecOptions{.tokenizer = options.tokenizer})->tokenizer().size();

  const Tokenizer &before = own->tokenizer(), &after = codec.tokenizer();
  for (TokenId id = 0; id < std::min(before.size(), after.size()); ++id) {
    if (before.token(id) == after.token(id)) continue;
    log(cat("the tokenizer gives id ", id, " to ", describe_json(std::string(after.token(id))),
            ", but the model was trained with ", describe_json(std::string(before.token(id))), " there"));
    break;
  }
  return before.size();
}

/// For a checkpoint of `stored` rows, the first `known` of them in use, that now needs `needed`.
inline NewTokens new_tokens_for(Index stored, Index known, Index needed) {
  NewTokens tokens{.added_rows = std::max<Index>(needed - stored, 0)};
  for (Index id = std::min(known, stored); id < needed; ++id)
    tokens.fresh.push_back(static_cast<TokenId>(id));
  return tokens;
}

}  // namespace lathe::detail
