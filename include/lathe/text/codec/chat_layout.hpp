// Renders a chat, and finds which of its bytes the assistant wrote and which only look like special tokens.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/codec/chat_format.hpp>
#include <lathe/text/codec/conversation.hpp>
#include <lathe/text/codec/pretraining.hpp>
#include <lathe/text/codec/tracer.hpp>
#include <lathe/text/codec/trained_turns.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// Something that the user should know about a row. `kind` completes "7 more rows ...".
struct Finding {
  std::string kind, text;
};

/// A text on its way to the tokenizer. Each list of spans ascends.
struct TextLayout {
  std::string text;
  std::vector<ByteSpan> trained{};
  std::vector<ByteSpan> plain{};    // special tokens that overlap these are ordinary text
  std::vector<Finding> findings{};  // at most one of each kind
};

class ChatLayout {
 public:
  /// `chat` holds standard "messages".
  static TextLayout for_training(const ChatFormat& format, const Tokenizer& tokenizer, const Json& chat,
                                 TrainedTurns turns) {
    Json variables = format.variables(chat, false);
    std::vector<std::string> documents;
    if (!format.knows_pretraining() && has_pretraining_turn(variables["messages"])) {
      documents = unroll_pretraining_turns(variables["messages"]);
      turns.unmask = true;
    }
    TextLayout result;
    if (!variables["messages"].empty()) {
      ChatLayout layout(format, tokenizer, std::move(variables));
      result = layout.lay_out(turns);
    }
    if (turns.train_on == TrainOn::last && !documents.empty()) result.trained.clear();
    for (const std::string& document : documents) {
      const std::size_t begin = result.text.size();
      result.text += document.ends_with(format.eos_text()) ? document : document + format.eos_text();
      if (turns.train_on != TrainOn::last || &document == &documents.back())
        result.trained.push_back({begin, result.text.size()});
    }
    if (!documents.empty())
      result.findings.push_back({"with a pretraining turn that is trained as plain text",
                                 "the chat template has no role \"pretraining\", so that turn is trained as "
                                 "plain text, after any others"});
    if (turns.train_on == TrainOn::all && !result.text.empty()) result.trained = {{0, result.text.size()}};
    return result;
  }

  static TextLayout for_prompt(const ChatFormat& format, const Tokenizer& tokenizer, const Json& chat) {
    ChatLayout layout(format, tokenizer, format.variables(chat, true));
    layout.locate_marks();
    layout.result_.text += format.missing_header();
    return std::move(layout.result_);
  }

 private:
  using MarkId = std::optional<std::size_t>;
  using Side = Tracer::Side;

  struct Turn {
    MarkId begin, end;  // around the visible content; an untrained prompt has no `begin`
    MarkId call;        // after the name of the last tool call
  };

  ChatLayout(const ChatFormat& format, const Tokenizer& tokenizer, Json variables)
      : format_(format),
        tokenizer_(tokenizer),
        variables_(std::move(variables)),
        tracer_(format.chat_template(), variables_),
        result_{tracer_.rendering().text} {}

  TextLayout lay_out(const TrainedTurns& turns) {
    std::vector<bool> chosen = choose_turns(variables_["messages"], turns);
    if (turns.train_on == TrainOn::all) chosen.assign(chosen.size(), false);  // no turn need be found
    mark_turns(chosen);
    locate_marks();
    report_dropped_parts();
    find_trained_spans(chosen);
    return std::move(result_);
  }

  void report(std::string kind, std::string text) {
    if (std::ranges::count(result_.findings, kind, &Finding::kind) == 0)
      result_.findings.push_back({std::move(kind), std::move(text)});
  }

  MarkId mark_end(Json& value) {
    const std::size_t end = value.is_string() ? visible_span(value.get_ref<std::string&>()).end : 0;
    return end > 0 ? MarkId(tracer_.add(value.get_ref<std::string&>(), end, Side::after_text)) : std::nullopt;
  }

  void mark_turns(const std::vector<bool>& chosen) {
    for (Json& message : variables_["messages"]) {
      Turn& turn = turns_.emplace_back();
      auto& content = message["content"].get_ref<std::string&>();
      turn.end = mark_end(message["content"]);
      if (turn.end && (is_assistant(message) || chosen[turns_.size() - 1]))
        turn.begin = tracer_.add(content, visible_span(content).begin, Side::before_text);
      if (message.contains("tool_calls"))
        turn.call = mark_end(message["tool_calls"].back()["function"]["name"]);
    }
    if (Json& tools = variables_["tools"]; tools.is_array() && !tools.empty()) {
      Json& tool = tools[0].contains("function") ? tools[0]["function"] : tools[0];
      if (tool.contains("name")) first_tool_ = mark_end(tool["name"]);
    }
  }

  /// Puts a mark inside each special token's text, in every string under `value`.
  void mark_special_text(Json& value) {
    if (value.is_object()) {
      for (auto& [key, member] : value.get_ref<Json::object_t&>()) {
        if (const auto id = tokenizer_.find_special_in(key))
          throw InputError(cat("a JSON key holds the special token ", tokenizer_.token(*id)));
        mark_special_text(member);
      }
    } else if (value.is_array()) {
      for (Json& item : value) mark_special_text(item);
    } else if (value.is_string()) {
      auto& text = value.get_ref<std::string&>();
      std::string unmarked = text;
      while (const auto id = tokenizer_.find_special_in(unmarked)) {
        const std::string_view token = tokenizer_.token(*id);
        const std::size_t marked_before = special_marks_.size();
        for (auto at = unmarked.find(token); at != std::string::npos;
             at = unmarked.find(token, at + token.size())) {
          special_marks_.emplace_back(tracer_.add(text, at + read_utf8(token).size, Side::inside_text),
                                      token);
          unmarked.replace(at, token.size(), token.size(), '\0');
        }
        if (special_marks_.size() == marked_before) break;
      }
    }
  }

  void locate_marks() {
    for (Json& message : variables_["messages"]) {
      if (!is_pretraining(message)) mark_special_text(message);  // its text spells out role headers
    }
    for (const char* name : {"tools", "documents"}) mark_special_text(variables_[name]);
    tracer_.locate_marks();
    for (const auto& [mark, token] : special_marks_) {
      for (const std::size_t byte : tracer_.found(mark)) result_.plain.push_back({byte - 1, byte});
      if (tracer_.found(mark).empty()) {
        report("with special tokens that the chat template takes",
               cat("the special token ", token, " in a message is left to the chat template"));
      } else {
        report("with special-token text in a message",
               cat("the special token ", token, " in a message is encoded as ordinary text"));
      }
    }
    std::ranges::sort(result_.plain, {}, &ByteSpan::begin);
  }

  std::optional<std::size_t> byte_of(MarkId mark) const {
    if (!mark || tracer_.found(*mark).empty()) return std::nullopt;
    return tracer_.found(*mark).back();
  }

  bool is_dropped(MarkId mark) const { return mark && !byte_of(mark); }

  /// The turn's mark that comes last in the rendering.
  MarkId last_mark(const Turn& turn) const {
    const MarkId last =
        std::ranges::max({turn.begin, turn.end, turn.call}, {}, [&](MarkId m) { return byte_of(m); });
    return byte_of(last) ? last : std::nullopt;
  }

  const std::string& role(std::size_t turn) const {
    return variables_["messages"][turn]["role"].get_ref<const std::string&>();
  }

  void report_dropped_parts() {
    std::vector<std::string> parts;
    if (is_dropped(first_tool_)) parts.emplace_back("the list of tools");
    constexpr std::size_t most_named = 4;
    for (std::size_t i = 0; i < turns_.size() && parts.size() < most_named; ++i) {
      if (is_dropped(turns_[i].end))
        parts.push_back(
            cat(byte_of(turns_[i].call) ? "the text of " : "", "turn ", i + 1, " (", role(i), ")"));
      if (is_dropped(turns_[i].call)) parts.push_back(cat("the tool calls of turn ", i + 1));
    }
    if (!parts.empty())
      report("with parts that the chat template leaves out", "the chat template leaves out " + join(parts));
  }

  /// Where the model would take over to write turn `i`: the end of the prompt made of the turns before it.
  /// That prompt is measured from `anchor`, the last mark before the turn, as all before it may be rewritten.
  std::size_t answer_begin(std::size_t i, MarkId anchor, bool anchor_is_adjacent) {
    const std::size_t from = byte_of(anchor).value_or(0);
    const std::string_view rest = std::string_view(result_.text).substr(from);
    const bool can_reuse = anchor_is_adjacent && (role(i - 1) == "user" || role(i - 1) == "tool");
    if (const auto known = can_reuse ? leads_.find(role(i - 1)) : leads_.end();
        known != leads_.end() && rest.starts_with(known->second))
      return from + known->second.size();

    std::optional<std::string> lead = tracer_.prompt_after(anchor, i);
    if (lead) *lead += format_.missing_header();
    if (lead && rest.starts_with(*lead)) {
      if (can_reuse) leads_[role(i - 1)] = *lead;
      return from + lead->size();
    }
    // The prompt is not how this turn starts, as when it opens a thought that the turn lacks.
    if (const auto content = byte_of(turns_[i].begin)) return *content;
    if (!lead) throw InputError(cat("the chat template does not show where turn ", i + 1, " begins"));
    return from + static_cast<std::size_t>(std::ranges::mismatch(rest, *lead).in1 - rest.begin());
  }

  bool overlaps_plain(ByteSpan span) const {
    const auto next = std::ranges::lower_bound(result_.plain, span.begin, {}, &ByteSpan::begin);
    return next != result_.plain.end() && next->begin < span.end;
  }

  /// The end of the first end-of-turn token between byte `from` and the next turn after turn `i`.
  std::optional<std::size_t> answer_end(std::size_t i, std::size_t from) const {
    std::string_view text = result_.text;
    for (std::size_t next = i + 1; next < turns_.size(); ++next) {
      if (const auto limit = byte_of(last_mark(turns_[next])); limit > from) {
        text = text.substr(0, *limit);
        break;
      }
    }
    std::optional<std::size_t> end;
    for (const std::string& closer : format_.closers()) {
      std::size_t at = text.find(closer, from);
      while (at != std::string::npos && overlaps_plain({at, at + closer.size()}))
        at = text.find(closer, at + 1);
      if (at != std::string::npos) text = text.substr(0, end.emplace(at + closer.size()));
    }
    return end;
  }

  void add_answer(std::size_t i, MarkId anchor, bool anchor_is_adjacent) {
    const Turn& turn = turns_[i];
    const std::optional<std::size_t> last = byte_of(last_mark(turn));
    if (!last && (turn.end || turn.call)) return;  // the template shows none of it
    if (!last) report("with an empty answer", cat("turn ", i + 1, " is empty, so only its end is trained"));

    std::size_t begin = answer_begin(i, anchor, anchor_is_adjacent);
    begin = std::min(begin, byte_of(turn.begin).value_or(begin));
    if (!result_.trained.empty()) begin = std::max(begin, result_.trained.back().end);
    const std::optional<std::size_t> closed = answer_end(i, last.value_or(begin));
    if (!closed && byte_of(turn.call))
      throw InputError(cat("the chat template does not show where the tool call of turn ", i + 1, " ends"));
    if (!closed)
      report("with an answer that no token ends", cat("the chat template ends turn ", i + 1,
                                                      " with no token, so the model does not learn to stop"));
    const std::size_t end = closed.value_or(last.value_or(begin));

    // {% generation %} may leave out a turn or its start. It often takes in the header and the final newline.
    if (format_.chat_template().marks_generation()) {
      const auto& blocks = tracer_.rendering().generation_spans;
      const auto block = std::ranges::upper_bound(blocks, begin, {}, &ByteSpan::end);
      if (block == blocks.end() || block->begin >= end) return;
      begin = std::max(begin, block->begin);
    }
    if (begin < end) result_.trained.push_back({begin, end});
  }

  /// The text of a turn that is not the assistant's. Only a pretraining turn has its end trained too.
  void add_content(std::size_t i) {
    const std::optional<std::size_t> first = byte_of(turns_[i].begin), last = byte_of(turns_[i].end);
    if (!first || !last) return;
    const std::size_t begin = std::max(*first, result_.trained.empty() ? 0 : result_.trained.back().end);
    const std::size_t end = role(i) == "pretraining" ? answer_end(i, *last).value_or(*last) : *last;
    if (begin < end) result_.trained.push_back({begin, end});
  }

  void find_trained_spans(const std::vector<bool>& chosen) {
    MarkId anchor;
    for (std::size_t i = 0; i < turns_.size(); ++i) {
      if (chosen[i] && role(i) == "assistant") {
        add_answer(i, anchor, anchor && anchor == turns_[i - 1].end);
      } else if (chosen[i]) {
        add_content(i);
      }
      if (const MarkId last = last_mark(turns_[i])) anchor = last;
    }
  }

  const ChatFormat& format_;
  const Tokenizer& tokenizer_;
  Json variables_;
  Tracer tracer_;
  TextLayout result_;
  std::vector<Turn> turns_;
  MarkId first_tool_;
  std::vector<std::pair<std::size_t, std::string_view>> special_marks_;
  std::map<std::string, std::string> leads_;  // by role: the text from such a turn's last word to the answer
};

}  // namespace lathe::detail
