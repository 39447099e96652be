// The state that copies of a TextCodec share, and the step from a laid-out text to ids and labels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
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
#include <lathe/text/tokenizer.hpp>

namespace lathe::detail {

struct LabelledIds {
  std::vector<TokenId> ids, labels;
};

class ModelText {
 public:
  explicit ModelText(const TextFolders& folder)
      : folder_(folder.folders.back()),
        tokenizer_file_(read_file(folder / "tokenizer.json")),
        tokenizer_(Tokenizer::parse(tokenizer_file_, folder / "tokenizer.json")),
        config_(read_optional_settings(folder / "tokenizer_config.json")),
        tokens_(read_special_tokens(folder, config_, tokenizer_)),
        sources_(read_template_sources(folder)),
        has_own_template_(sources_.contains(default_template)) {
    if (!has_own_template_)
      sources_[default_template] = {plain_chat_template(!tokens_.leading.empty()), "the plain chat template"};
    for (const auto& [name, source] : sources_) {
      try {
        if (!has_own_template_) require_whole_eos();
        formats_.emplace(name, ChatFormat(ChatTemplate(source.text, source.where), tokens_.texts, tokenizer_,
                                          tokens_.eos_ids));
      } catch (const InputError& error) {
        faults_.emplace(name, error.what());  // a model whose template is unusable can still train on text
      }
    }
  }

  const Tokenizer& tokenizer() const { return tokenizer_; }
  bool has_own_template() const { return has_own_template_; }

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
    Encoding encoding =
        tokenizer_.encode_with_spans(layout.text, {.add_special_tokens = false, .plain_spans = layout.plain});
    if (std::ranges::mismatch(tokens_.leading, encoding.ids).in1 != tokens_.leading.end()) {
      encoding.ids.insert(encoding.ids.begin(), tokens_.leading.begin(), tokens_.leading.end());
      encoding.spans.insert(encoding.spans.begin(), tokens_.leading.size(), ByteSpan{});
    }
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

  void save(const fs::path& folder, bool with_template) const {
    Json config = config_.json();
    for (const auto& [name, text] : tokens_.texts.get_ref<const Json::object_t&>())
      if (!config_.has(name)) config[name] = text;
    if (!config_.has("tokenizer_class")) {  // an adapter's folder has no config.json to tell the class from
      config["tokenizer_class"] = "PreTrainedTokenizerFast";
      config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
    }
    if (has_own_template_ || with_template) {
      Json named = Json::array();
      for (const auto& [name, source] : sources_) {
        write(template_file(folder, name), source.text);
        named.push_back({{"name", name}, {"template", source.text}});
      }
      config["chat_template"] = named.size() == 1 ? named[0]["template"] : named;
    }
    write(folder / "tokenizer.json", tokenizer_file_);
    write(folder / "tokenizer_config.json", config.dump(2) + '\n');
  }

 private:
  static void write(const fs::path& path, std::string_view bytes) {
    std::error_code reported_by_the_write;
    fs::create_directories(path.parent_path(), reported_by_the_write);
    write_file(path, bytes);
  }

  void require_whole_eos() const {
    const std::string_view text = tokenizer_.token(eos());
    if (tokenizer_.encode(text, {.add_special_tokens = false}) != std::vector{eos()})
      throw InputError(cat(folder_.string(),
                           ": has no chat template, and the plain one needs its end-of-text ", "token ", text,
                           " among the added tokens of tokenizer.json"));
  }

  fs::path folder_;
  std::string tokenizer_file_;  // held, so that saving works even if the model's folder is gone by then
  Tokenizer tokenizer_;
  JsonFields config_;
  SpecialTokens tokens_;
  TemplateSources sources_;
  bool has_own_template_;
  std::map<std::string, ChatFormat> formats_;
  std::map<std::string, std::string> faults_;
};

}  // namespace lathe::detail
