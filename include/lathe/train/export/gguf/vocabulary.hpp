// A model's tokenizer, special tokens and chat templates, as the keys of a GGUF.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/io/gguf.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/codec.hpp>
#include <lathe/text/tokenizer/byte_level.hpp>
#include <lathe/text/tokenizer/merge_table.hpp>
#include <lathe/train/export/gguf/splitting.hpp>

namespace lathe::detail {

inline void add_chat_templates(GgufKeys& keys, const TextCodec& codec) {
  const TemplateSources& sources = model_text(codec).template_sources();
  keys.add("tokenizer.chat_template", sources.at(default_template).text);
  if (!sources.contains(tool_template)) return;
  keys.add(cat("tokenizer.chat_template.", tool_template), sources.at(tool_template).text);
  keys.add("tokenizer.chat_templates", std::vector<std::string>{tool_template});
}

class GgufVocabulary {
 public:
  /// `rows` are the embeddings'. Errors name `model`, and `log` hears where llama.cpp's ids may differ.
  static void add(GgufKeys& keys, const TextCodec& codec, Index rows, const std::string& model,
                  const Log& log) {
    Json file = parse_json(model_text(codec).tokenizer_json(), model);
    const JsonFields bpe(std::move(file["model"]), model);  // too large to copy
    const JsonFields stages(std::move(file), model);
    GgufVocabulary vocabulary(keys, codec, model, log);
    vocabulary.list_tokens(stages, rows);
    vocabulary.add_splitting(TokenizerStages(stages), bpe);
    keys.add("tokenizer.ggml.tokens", vocabulary.tokens_);
    keys.add("tokenizer.ggml.token_type", vocabulary.types_);
    vocabulary.add_special_ids();
    if (codec.has_own_template()) add_chat_templates(keys, codec);
  }

 private:
  enum TokenType : std::int32_t { normal = 1, unknown, control, user_defined, unused, byte };
  using Pair = std::pair<std::string, std::string>;

  GgufVocabulary(GgufKeys& keys, const TextCodec& codec, const std::string& model, const Log& log)
      : keys_(keys), text_(model_text(codec)), tokenizer_(codec.tokenizer()), model_(model), log_(log) {}

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    throw InputError(cat(model_, ": cannot be a GGUF: its tokenizer ", reason...));
  }

  /// llama.cpp wants a token for each row, and no two alike.
  void list_tokens(const JsonFields& file, Index rows) {
    if (tokenizer_.size() > rows)
      refuse("has ", tokenizer_.size(), " tokens, and its embeddings only ", rows);
    tokens_.reserve(rows);
    types_.reserve(rows);
    for (TokenId id = 0; id < rows; ++id) {
      tokens_.emplace_back(tokenizer_.token(id));
      types_.push_back(tokens_.back().empty() ? unused : normal);
      if (types_.back() != unused) continue;
      tokens_.back() = cat("[PAD", id, ']');
      while (tokenizer_.find(tokens_.back())) tokens_.back() += '_';
    }
    std::vector<std::string> with_rules;
    for (const JsonFields& entry : read_objects(file, "added_tokens")) {
      const auto content = entry.get<std::string>("content");
      const std::optional<TokenId> id = tokenizer_.find(content);
      if (content.empty() || !id) continue;
      types_[*id] = tokenizer_.is_special(*id) ? control : user_defined;
      if (entry.get("lstrip", false) || entry.get("rstrip", false) || entry.get("single_word", false))
        with_rules.push_back(describe_json(content));
    }
    if (!with_rules.empty()) {
      log_(cat("GGUF has no lstrip, rstrip or single_word, so llama.cpp may split the text around ",
               with_rules.front(), with_rules.size() > 1 ? " and its like" : "", " differently"));
    }
  }

  void add_splitting(const TokenizerStages& stages, const JsonFields& bpe) {
    const bool ignores_merges = bpe.get("ignore_merges", false);
    const std::optional<SpaceMarking> marking = SpaceMarking::of(stages.steps);
    if (const std::string_view name = byte_level_name(stages.steps, ignores_merges); !name.empty()) {
      add_byte_level(name, bpe);
    } else if (marking && !ignores_merges) {
      add_sentencepiece(*marking, bpe);
    } else {
      refuse("splits text in a way that lathe knows no llama.cpp pre-tokenizer for (",
             stages.steps.empty() ? "no step" : join(stages.steps, "; "),
             ignores_merges ? "; ignore_merges" : "",
             "); it knows those of GPT-2, SmolLM, Llama 3, Qwen2, Tekken and SentencePiece");
    }
    if (stages.composes)
      log_("llama.cpp skips this tokenizer's NFC step, so text with separate accents gets other ids there");
  }

  /// By rank. Of a repeated pair `tokenizers` takes the last, and llama.cpp would take the first.
  static std::vector<Pair> merges_of(const JsonFields& bpe) {
    std::vector<Pair> merges;
    std::set<Pair> seen;
    for (const Json& merge : bpe.json().at("merges").get_ref<const Json::array_t&>() | std::views::reverse) {
      if (is_version_line(merge)) continue;
      if (Pair pair = read_merge(merge).value(); seen.insert(pair).second) merges.push_back(std::move(pair));
    }
    std::ranges::reverse(merges);
    return merges;
  }

  void add_byte_level(std::string_view name, const JsonFields& bpe) {
    const std::vector<Pair> pairs = merges_of(bpe);
    std::vector<std::string> merges;
    merges.reserve(pairs.size());
    for (const auto& [left, right] : pairs) merges.emplace_back(left).append(" ").append(right);
    keys_.add("tokenizer.ggml.model", "gpt2");
    keys_.add("tokenizer.ggml.pre", name);
    keys_.add("tokenizer.ggml.merges", merges);
  }

  void add_sentencepiece(const SpaceMarking& marking, const JsonFields& bpe) {
    for (unsigned value = 0; value < 256; ++value) {
      const std::optional<TokenId> id = tokenizer_.find(to_fallback_token(value));
      if (!id || !bpe.get("byte_fallback", false))
        refuse("has no byte_fallback to ", to_fallback_token(value), ", which llama.cpp needs");
      types_[*id] = byte;
    }
    if (const auto id =
            bpe.has("unk_token") ? tokenizer_.find(bpe.get<std::string>("unk_token")) : std::nullopt)
      types_[*id] = unknown;

    // llama.cpp joins the neighbours whose token has the highest score, so the scores follow the merges.
    const std::vector<Pair> merges = merges_of(bpe);
    std::vector<float> scores(tokens_.size(), -static_cast<float>(merges.size()));
    for (Index rank = std::ssize(merges) - 1; rank >= 0; --rank) {
      const auto& [left, right] = merges[rank];
      if (marking.splits_words && right.starts_with("▁"))
        refuse("splits words before it merges, which llama.cpp does not, and has a merge across two");
      scores[tokenizer_.find(std::string(left).append(right)).value()] = static_cast<float>(-rank);
    }
    keys_.add("tokenizer.ggml.model", "llama");
    keys_.add("tokenizer.ggml.pre", "default");
    keys_.add("tokenizer.ggml.scores", scores);
    keys_.add("tokenizer.ggml.add_space_prefix", adds_space_prefix(marking.prefix));
  }

  /// llama.cpp adds a space at the start and after each added token, or nowhere. A chat has many such tokens.
  bool adds_space_prefix(SpaceMarking::Prefix prefix) const {
    using enum SpaceMarking::Prefix;
    if (prefix == once && text_.has_own_template()) {
      log_(
          "this tokenizer adds a space only at a text's start, which llama.cpp cannot; it will add none, so "
          "that chats keep their ids: start a plain prompt with a space");
      return false;
    }
    if (prefix == once || prefix == if_missing) {
      log_(cat("unlike this tokenizer, llama.cpp adds a space ",
               prefix == once ? "after each added token, and " : "", "before a text that starts with one"));
    }
    return prefix != none;
  }

  std::optional<TokenId> end_of_turn() const {
    try {
      return text_.has_own_template() ? text_.format(Json::object()).end_of_turn() : std::nullopt;
    } catch (const InputError&) {
      return std::nullopt;  // lathe cannot read the template, but llama.cpp may
    }
  }

  void add_special_ids() {
    const auto add_id = [&](std::string_view role, std::optional<TokenId> id) {
      if (id) keys_.add(cat("tokenizer.ggml.", role, "_token_id"), static_cast<std::uint32_t>(*id));
    };
    const std::vector<TokenId>& leading = text_.leading_ids();
    if (leading.size() > 1) refuse("starts a text with ", leading.size(), " tokens, and llama.cpp with one");
    // For a BOS or an EOS that is not named, llama.cpp would take an ordinary token.
    const TokenId eos = text_.eos();
    add_id("bos", leading.empty() ? text_.special_id("bos_token").value_or(eos) : leading.front());
    add_id("eos", eos);
    add_id("unknown", text_.special_id("unk_token"));
    add_id("padding", text_.special_id("pad_token"));
    keys_.add("tokenizer.ggml.add_bos_token", !leading.empty());
    keys_.add("tokenizer.ggml.add_eos_token", false);

    // Generation stops at the EOS, the end of a turn, and the end of a message.
    const TokenId turn = end_of_turn().value_or(eos);
    std::vector<TokenId> others = text_.stop_tokens();
    std::erase_if(others, [&](TokenId id) { return id == eos || id == turn; });
    add_id("eot", turn);
    if (!others.empty()) add_id("eom", others.back());
  }

  GgufKeys& keys_;
  const ModelText& text_;
  const Tokenizer& tokenizer_;
  const std::string& model_;
  const Log& log_;
  std::vector<std::string> tokens_;
  std::vector<std::int32_t> types_;
};

}  // namespace lathe::detail
