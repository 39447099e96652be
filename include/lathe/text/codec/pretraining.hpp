// InstructLab's role "pretraining", for chat templates that do not know it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/codec/conversation.hpp>

namespace lathe::detail {

/// InstructLab's templates wrap such a turn in two markers, which it removes before training.
inline std::string without_pretraining_markers(std::string source) {
  for (const std::string_view marker : {"<|pretrain|>", "<|/pretrain|>"}) {
    std::string kept;
    std::size_t done = 0;
    for (std::size_t at = 0; (at = source.find(marker, done)) != std::string::npos; done = at + marker.size())
      kept.append(source, done, at - done);
    source = std::move(kept.append(source, done));
  }
  return source;
}

struct RoleHeader {
  std::size_t begin, end;
  std::string_view role;
};

/// The first of Granite's role headers, of the older or the newer kind, from byte `from` on.
inline std::optional<RoleHeader> find_role_header(std::string_view text, std::size_t from) {
  using Pair = std::pair<std::string_view, std::string_view>;
  constexpr std::array headers{Pair{"<|system|>", "system"},
                               Pair{"<|user|>", "user"},
                               Pair{"<|assistant|>", "assistant"},
                               Pair{"<|start_of_role|>system<|end_of_role|>", "system"},
                               Pair{"<|start_of_role|>user<|end_of_role|>", "user"},
                               Pair{"<|start_of_role|>assistant<|end_of_role|>", "assistant"}};
  for (auto at = text.find("<|", from); at != std::string_view::npos; at = text.find("<|", at + 1)) {
    for (const auto& [header, role] : headers)
      if (text.substr(at).starts_with(header)) return RoleHeader{at, at + header.size(), role};
  }
  return std::nullopt;
}

/// The turns of a text that is a chat in Granite's notation, and none for any other text.
inline std::vector<Json> turns_written_in(std::string_view text) {
  const auto trim = [](std::string_view part) {
    const auto [begin, end] = visible_span(part);
    return part.substr(begin, end - begin);
  };
  text = trim(text);
  std::vector<Json> turns;
  std::optional<RoleHeader> header = find_role_header(text, 0);
  if (!header || header->begin != 0) return turns;
  while (header) {
    const std::optional<RoleHeader> next = find_role_header(text, header->end);
    std::string_view content = trim(text.substr(0, next ? next->begin : text.size()).substr(header->end));
    for (const std::string_view closer : {"<|endoftext|>", "<|end_of_text|>"})
      if (content.ends_with(closer)) content.remove_suffix(closer.size());
    turns.push_back(make_message(header->role, trim(content)));
    header = next;
  }
  return turns;
}

/// Replaces each pretraining turn with the turns written in it, as InstructLab does. One that holds no chat
/// is taken out, and its text is returned.
inline std::vector<std::string> unroll_pretraining_turns(Json& messages) {
  std::vector<std::string> documents;
  Json unrolled = Json::array();
  for (Json& message : messages) {
    if (!is_pretraining(message)) {
      unrolled.push_back(std::move(message));
      continue;
    }
    auto& text = message["content"].get_ref<std::string&>();
    std::vector<Json> turns = turns_written_in(text);
    if (turns.empty() && visible_span(text).end > 0) documents.push_back(std::move(text));
    for (Json& turn : turns) unrolled.push_back(std::move(turn));
  }
  messages = std::move(unrolled);
  return documents;
}

}  // namespace lathe::detail
