// A chat template, and what a trial rendering shows of how it opens and closes an answer.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/chat_template.hpp>
#include <lathe/text/codec/conversation.hpp>
#include <lathe/text/codec/tracer.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer.hpp>

namespace lathe::detail {

/// For models that have none. The prompt stops at the colon because tokenizers join a space to the next word.
inline std::string plain_chat_template(bool with_bos) {
  return std::string(with_bos ? "{{- bos_token }}\n" : "") + R"({%- if tools %}
    {{- 'Tools: ' + tools | tojson + '\n' }}
{%- endif %}
{%- for message in messages %}
    {{- message.role | capitalize + ': ' + message.content }}
    {%- for call in message.tool_calls or [] %}
        {%- if message.content or not loop.first %}
            {{- '\n' }}
        {%- endif %}
        {{- call.function | tojson }}
    {%- endfor %}
    {%- if message.role == 'assistant' %}
        {{- eos_token }}
    {%- endif %}
    {{- '\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- 'Assistant:' }}
{%- endif %}
)";
}

class ChatFormat {
 public:
  /// `special_tokens` maps names such as "eos_token" to their text.
  ChatFormat(ChatTemplate chat_template, Json special_tokens, const Tokenizer& tokenizer,
             const std::vector<TokenId>& eos_ids)
      : template_(std::move(chat_template)), defaults_(std::move(special_tokens)) {
    defaults_["tools"] = nullptr;
    defaults_["documents"] = nullptr;
    if (!study(Json::array(), tokenizer)) study(Json::array({make_message("system", "Help.")}), tokenizer);
    for (const TokenId id : eos_ids)
      if (tokenizer.is_special(id)) closers_.emplace_back(tokenizer.token(id));
    knows_pretraining_ = shows_pretraining_turn();
  }

  const ChatTemplate& chat_template() const { return template_; }

  /// Everything that the template may read, as transformers passes it.
  Json variables(const Json& chat, bool add_generation_prompt) const {
    Json all = chat;
    for (const auto& [name, value] : defaults_.get_ref<const Json::object_t&>())
      all.emplace(name, Json(value));
    all["add_generation_prompt"] = add_generation_prompt;
    return all;
  }

  /// The assistant's role header, if the template has one but leaves it out of the prompt.
  const std::string& missing_header() const { return missing_header_; }

  /// The texts that may end an answer.
  const std::vector<std::string>& closers() const { return closers_; }

  std::optional<TokenId> end_of_turn() const { return end_of_turn_; }

  /// Whether the template has a rule of its own for the role "pretraining".
  bool knows_pretraining() const { return knows_pretraining_; }

  /// What ends a text that is not a chat. Empty if the model names no such token.
  std::string eos_text() const { return defaults_.value("eos_token", ""); }

 private:
  bool shows_pretraining_turn() const {
    if (template_.source().find("pretraining") == std::string::npos) return false;
    const std::string text = "4471 9302";
    const Json chat = {{"messages", Json::array({make_message("pretraining", text)})}};
    try {
      return render_on_fixed_day(template_, variables(chat, false)).text.find(text) != std::string::npos;
    } catch (const InputError&) {
      return false;
    }
  }

  /// False if the template refuses `messages` followed by a question and an answer.
  bool study(Json messages, const Tokenizer& tokenizer) {
    constexpr std::string_view question = "4471 9302", answer = "8265 1739";
    const auto render = [&](bool prompt) {
      return render_on_fixed_day(template_, variables({{"messages", messages}}, prompt)).text;
    };
    const auto after = [](const std::string& text, std::string_view part) {
      const std::size_t at = text.rfind(part);
      return at == std::string::npos ? std::string() : text.substr(at + part.size());
    };
    std::string unprompted, prompt, whole;
    try {
      messages.push_back(make_message("user", question));
      unprompted = render(false);
      prompt = render(true);
      messages.push_back(make_message("assistant", answer));
      whole = render(false);
    } catch (const jinja::LimitError&) {
      throw;
    } catch (const InputError&) {
      return false;
    }

    const std::string lead = after(prompt, question), rest = after(whole, question);
    if (prompt == unprompted && rest.starts_with(lead) && rest.find(answer) != std::string::npos) {
      std::string header = rest.substr(lead.size(), rest.find(answer) - lead.size());
      if (visible_span(header).end > 0) missing_header_ = std::move(header);
    }

    const std::string ending = after(whole, answer);
    const auto [begin, end] = visible_span(ending);
    if (begin == end) return true;
    end_of_turn_ = tokenizer.find_special_in(ending);
    closers_.emplace_back(end_of_turn_ ? tokenizer.token(*end_of_turn_)
                                       : std::string_view(ending).substr(begin, end - begin));
    if (!end_of_turn_) end_of_turn_ = tokenizer.find(closers_.back());
    return true;
  }

  ChatTemplate template_;
  Json defaults_;
  std::string missing_header_;
  std::vector<std::string> closers_;
  std::optional<TokenId> end_of_turn_;
  bool knows_pretraining_ = false;
};

}  // namespace lathe::detail
