// Collects rendered text, and where its {% generation %} blocks lie.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/text/jinja/arena.hpp>
#include <lathe/text/span.hpp>

namespace lathe::detail::jinja {

/// The text of the whole template, or of one macro call or captured block.
struct Output {
  explicit Output(Arena& arena) : text(arena) {}

  void mark(ByteSpan span) {
    text.arena().charge();
    if (spans.size() == max_items) fail_limit(max_items, "generation blocks");
    spans.push_back(span);
  }

  TextBuilder text;
  std::vector<ByteSpan> spans;
};

/// Carries the spans inside a macro's text to the place where that text is printed.
class CapturedSpans {
 public:
  Value capture(const Output& output, int line) {
    const Value text = output.text.value();
    for (const ByteSpan span : output.spans) {
      if (entries_.size() == max_items) fail_limit(max_items, "generation blocks");
      entries_.push_back({text.text(), span, line});
    }
    return text;
  }

  void print(Output& output, std::string_view text) {
    const std::size_t offset = output.text.size();
    output.text << text;
    output.text.arena().charge(entries_.size() / 8);
    for (Entry& entry : entries_) {
      if (entry.text.data() != text.data() || entry.text.size() > text.size()) continue;
      output.mark({offset + entry.span.begin, offset + entry.span.end});
      entry.printed = true;
    }
  }

  /// A span that was lost would leave an answer untrained, so it is an error.
  void require_all_printed(int& line) const {
    for (const Entry& entry : entries_) {
      if (entry.printed) continue;
      line = entry.line;
      fail({"text that holds a 'generation' block must be printed unchanged"});
    }
  }

 private:
  struct Entry {
    std::string_view text;
    ByteSpan span;
    int line;
    bool printed = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace lathe::detail::jinja
