// The state that copies of a TextCodec share, and the step from a laid-out text to ids and labels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/file.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/chat_template.hpp>
#include <lathe/text/codec/chat_format.hpp>
#include <lathe/text/codec/chat_layout.hpp>
#include <lathe/text/codec/model_files.hpp>
#include <lathe/text/codec/pretraining.hpp>
#include <lathe/text/codec/tokenizer_file.hpp>
#include <lathe/text/piece_cut.hpp>
#include <lathe/text/tokenizer.hpp>

namespace lathe::detail {

struct LabelledIds {
  std::vector<TokenId> ids, labels;
};

class ModelText {
 public:
  /// `folder` has a tokenizer. `chat_template` replaces all its templates.
  ModelText(const TextFolders& folder, const std::optional<fs::path>& chat_template,
            const std::vector<std::string>& new_tokens)
      : folder_(folder.folders.back()),
        config_(read_optional_settings(folder / "tokenizer_config.json")),
        file_(TokenizerFile::read(folder, config_, new_tokens)),
        tokens_(read_special_tokens(folder, config_, tokenizer())),
        sources_(chat_template ? read_named_template(*chat_template) : read_template_sources(folder)),
        has_own_template_(sources_.contains(default_template)) {
    for (const std::string& token : new_tokens) {
      if (const TokenId id = tokenizer().find(token).value(); std::ranges::count(added_ids_, id) == 0)
        added_ids_.push_back(id);
    }
    if (!has_own_template_)
      sources_[default_template] = {plain_chat_template(!tokens_.leading.empty()), "the plain chat template"};
    for (const auto& [name, source] : sources_) {
      try {
        if (!has_own_template_) require_whole_eos();
        formats_.emplace(name,
                         ChatFormat(ChatTemplate(without_pretraining_markers(source.text), source.where),
                                    tokens_.texts, tokenizer(), tokens_.eos_ids));
      } catch (const InputError& error) {
        if (chat_template) throw;
        faults_.emplace(name, error.what());  // a model whose template is unusable can still train on text
      }
    }
  }

  const Tokenizer& tokenizer() const { return file_.tokenizer; }
  bool has_own_template() const { return has_own_template_; }
  const std::vector<TokenId>& added_ids() const { return added_ids_; }
  const std::string& tokenizer_json() const { return file_.text; }
  /// What the tokenizer puts before a text: its BOS, or nothing.
  const std::vector<TokenId>& leading_ids() const { return tokens_.leading; }
  const TemplateSources& template_sources() const { return sources_; }

  /// Everything here that decides ids and labels, and no path: equal texts mean equal tokens.
  std::string fingerprint_text() const {
    Json facts = {{"special", tokens_.texts}, {"eos", tokens_.eos_ids}, {"own_template", has_own_template_}};
    for (const auto& [name, source] : sources_) facts["templates"][name] = source.text;
    return facts.dump() + '\n' + file_.text;
  }

  std::optional<TokenId> special_id(std::string_view role) const {
    const auto text = tokens_.texts.find(std::string(role));
    return text != tokens_.texts.end() ? tokenizer().find(text->get<std::string>()) : std::nullopt;
  }

  TokenId eos() const {
    if (!tokens_.eos)
      throw InputError(cat(folder_.string(), ": names no end-of-text token; set \"eos_token\" in its ",
                           "tokenizer_config.json"));
    return *tokens_.eos;
  }

  /// The format for a chat with these variables. Throws if its template is unusable.
  const ChatFormat& format(const Json& chat) const {
    const char* name =
        chat.contains("tools") && sources_.contains(tool_template) ? tool_template : default_template;
    if (const auto fault = faults_.find(name); fault != faults_.end()) throw InputError(fault->second);
    return formats_.at(name);
  }

  std::vector<TokenId> stop_tokens() const {
    std::vector<TokenId> ids = tokens_.eos_ids;
    for (const auto& [name, format] : formats_) {
      if (const auto id = format.end_of_turn(); id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
    }
    return ids;
  }

  /// Tokenises the text in one piece. A token is trained if any of its bytes is. The tokenizer's BOS is added
  /// unless the text starts with it, and whatever it would append is not.
  LabelledIds encode(const TextLayout& layout) const {
    if (layout.trained.size() == 1 && layout.trained[0] == ByteSpan{0, layout.text.size()}) {
      std::vector<TokenId> ids = with_leading(
          tokenizer().encode(layout.text, {.add_special_tokens = false, .plain_spans = layout.plain}));
      std::vector<TokenId> labels = ids;
      std::fill_n(labels.begin(), tokens_.leading.size(), ignored_label);
      return {std::move(ids), std::move(labels)};
    }
    Encoding encoding = tokenizer().encode_with_spans(
        layout.text, {.add_special_tokens = false, .plain_spans = layout.plain});
    encoding.ids = with_leading(std::move(encoding.ids));
    encoding.spans.insert(encoding.spans.begin(), encoding.ids.size() - encoding.spans.size(), ByteSpan{});
    std::vector<TokenId> labels(encoding.ids.size(), ignored_label);
    auto trained = layout.trained.begin();
    for (std::size_t i = tokens_.leading.size(); i < labels.size(); ++i) {
      const auto [begin, end] = encoding.spans[i];
      while (trained != layout.trained.end() && trained->end <= begin) ++trained;
      if (trained != layout.trained.end() && trained->begin < std::max(end, begin + 1))
        labels[i] = encoding.ids[i];
    }
    return {std::move(encoding.ids), std::move(labels)};
  }

  /// The ids of one piece of a long text, cut at `last_piece_cut`. The first piece gets the BOS and any
  /// prefix space, and the others neither, so that together they have the ids of the whole text.
  std::vector<TokenId> encode_piece(std::string_view text, bool is_first) const {
    std::vector<TokenId> ids =
        tokenizer().encode(text, {.add_special_tokens = false, .continues = !is_first});
    if (is_first) return with_leading(std::move(ids));
    return ids;
  }

  void save(const fs::path& folder, bool with_template) const {
    Json config = config_.json();
    for (const auto& [name, text] : tokens_.texts.get_ref<const Json::object_t&>())
      if (!config_.has(name)) config[name] = text;
    if (!config_.has("tokenizer_class")) {  // an adapter's folder has no config.json to tell the class from
      config["tokenizer_class"] = "PreTrainedTokenizerFast";
      config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
    }
    if (config_.has("added_tokens_decoder") && config["added_tokens_decoder"].is_object()) {
      for (const TokenId id : added_ids_) {  // where this list exists, transformers prefers it
        Json entry = special_token_entry(tokenizer().token(id), id);
        entry.erase("id");
        config["added_tokens_decoder"].emplace(std::to_string(id), std::move(entry));
      }
    }
    if (has_own_template_ || with_template) {
      Json named = Json::array();
      for (const auto& [name, source] : sources_) {
        write(folder / template_file(name), source.text);
        named.push_back({{"name", name}, {"template", source.text}});
      }
      config["chat_template"] = named.size() == 1 ? named[0]["template"] : named;
    }
    write(folder / "tokenizer.json", file_.text);
    write(folder / "tokenizer_config.json", config.dump(2) + '\n');
  }

 private:
  static TemplateSources read_named_template(const fs::path& path) {
    TemplateSource source = template_source(read_file(path), path);
    if (visible_span(source.text).end == 0) throw InputError(cat(path.string(), ": is empty"));
    return {{default_template, std::move(source)}};
  }

  std::vector<TokenId> with_leading(std::vector<TokenId> ids) const {
    if (std::ranges::mismatch(tokens_.leading, ids).in1 != tokens_.leading.end())
      ids.insert(ids.begin(), tokens_.leading.begin(), tokens_.leading.end());
    return ids;
  }

  static void write(const fs::path& path, std::string_view bytes) {
    std::error_code reported_by_the_write;
    fs::create_directories(path.parent_path(), reported_by_the_write);
    write_file(path, bytes);
  }

  void require_whole_eos() const {
    const std::string_view text = tokenizer().token(eos());
    const auto ids = tokenizer().encode(cat('.', text), {.add_special_tokens = false});  // as after an answer
    if (ids.empty() || ids.back() != eos())
      throw InputError(cat(folder_.string(),
                           ": has no chat template, and the plain one needs its end-of-text ", "token ", text,
                           " among the added tokens of tokenizer.json"));
  }

  fs::path folder_;
  JsonFields config_;
  TokenizerFile file_;
  std::vector<TokenId> added_ids_;
  SpecialTokens tokens_;
  TemplateSources sources_;
  bool has_own_template_;
  std::map<std::string, ChatFormat> formats_;
  std::map<std::string, std::string> faults_;
};

}  // namespace lathe::detail
