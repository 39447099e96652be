// A config's YAML as a small tree of text with line numbers. It is built from yaml-cpp's events, as that
// library's own nodes neither bound aliases nor tell of what follows the first document.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <utf8proc.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "config_text.hpp"

namespace cli {

struct YamlNode {
  enum Kind { null, scalar, list, mapping };

  Kind kind = null;
  int line = 0;
  std::string text{};
  std::vector<YamlNode> items{};  ///< of a mapping, keys and values in turn
};

inline bool is_utf8(const std::string& text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): these are flags, and none is wanted
  return utf8proc_decompose(bytes, std::ssize(text), nullptr, 0, {}) >= 0;
}

class YamlReader final : YAML::EventHandler {
 public:
  /// The file's one document, which is null if there is none.
  static YamlNode read(const std::string& file) {
    YamlReader reader(file);
    std::istringstream stream(reader.text_);
    try {
      YAML::Parser parser(stream);
      constexpr int most_documents = 3;  // a file may end with ---, and a stray comma makes them without end
      for (int count = 0; parser.HandleNextDocument(reader); ++count) {
        if (count + 1 == most_documents) reader.refuse_more(reader.line_);
      }
    } catch (const YAML::Exception& error) {
      reader.explain(error);
    }
    return std::move(reader.root_);
  }

 private:
  static constexpr std::size_t max_depth = 8;
  static constexpr std::size_t max_expanded_bytes = std::size_t{8} << 20;
  static constexpr const char* quote_patterns = "a value that starts with *, ! or & goes in quotes";

  explicit YamlReader(std::string file) : file_(std::move(file)), text_(config_text(file_)) {}

  void OnDocumentStart(const YAML::Mark& mark) override { line_ = mark.line + 1; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (anchor != YAML::NullAnchor) refuse_line(file_, mark.line + 1, quote_patterns);
    add({YamlNode::null, mark.line + 1}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    line_ = mark.line + 1;
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) refuse_line(file_, line_, "an alias stands inside what it names");
    charge(found->second, open_.size());
    YamlNode copy = found->second;
    copy.line = line_;
    add(std::move(copy), YAML::NullAnchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    begin(mark, tag);
    if (!is_utf8(value)) refuse_line(file_, line_, "is not valid UTF-8; save the file as UTF-8");
    if (value.find('\0') != std::string::npos) refuse_line(file_, line_, "holds a NUL, which no flag could");
    add({YamlNode::scalar, line_, value}, anchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    begin(mark, tag);
    open(YamlNode::list, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    begin(mark, tag);
    open(YamlNode::mapping, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

  /// To YAML, the pattern !lm_head is a tag on nothing.
  void begin(const YAML::Mark& mark, const std::string& tag) {
    line_ = mark.line + 1;
    constexpr std::array types{"str", "int", "float", "bool", "seq", "map"};
    const auto is_tag = [&](const char* type) { return tag == std::string("tag:yaml.org,2002:") + type; };
    if (tag.size() > 1 && std::ranges::none_of(types, is_tag))
      refuse_line(file_, line_, "has the unknown YAML tag " + in_quotes(tag) + "; " + quote_patterns);
  }

  void open(YamlNode::Kind kind, YAML::anchor_t anchor) {
    open_.emplace_back(YamlNode{kind, line_}, anchor);
    require_depth(open_.size());
  }

  void close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    add(std::move(node), anchor);
  }

  void add(YamlNode node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchored_[anchor] = node;
    if (!open_.empty()) return open_.back().first.items.push_back(std::move(node));
    if (node.kind == YamlNode::null) return;
    if (root_.kind != YamlNode::null) refuse_more(node.line);
    root_ = std::move(node);
  }

  /// For a copy of `node`, inside `depth` others.
  void charge(const YamlNode& node, std::size_t depth) {
    expanded_bytes_ += sizeof(YamlNode) + node.text.size();
    if (expanded_bytes_ > max_expanded_bytes)
      refuse_line(file_, line_, "aliases expand to more than 8 MiB, the limit for a config");
    if (!node.items.empty()) require_depth(depth + 1);
    for (const YamlNode& item : node.items) charge(item, depth + 1);
  }

  void require_depth(std::size_t depth) const {
    if (depth > max_depth) refuse_line(file_, line_, "is nested more than 8 deep, the limit for a config");
  }

  [[noreturn]] void refuse_more(int line) const {
    refuse_line(file_, line, "more follows the end of the settings; a config is one mapping, indented alike");
  }

  [[noreturn]] void explain(const YAML::Exception& error) const {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR)
      refuse_line(file_, line_, "a quote that opens here, or soon after, is never closed");
    const int line =
        std::clamp<int>(error.mark.line + 1, 1, std::max<int>(std::ranges::count(text_, '\n'), 1));
    std::string content;
    std::istringstream lines(text_);
    for (int i = 0; i < line; ++i) std::getline(lines, content);

    std::string advice =
        "write each setting as 'key: value' at the start of a line, and quote text that holds ': '";
    if (content.find('\t') < content.find_first_not_of(" \t")) {
      advice = "it is indented with a tab, and YAML takes only spaces";
    } else if (text_.find(":\xC2\xA0") != std::string::npos || content.starts_with("\xC2\xA0")) {
      advice = "a no-break space stands here or before, and YAML does not take it for a space";
    } else if (content.starts_with("```")) {
      advice = "take out the lines of Markdown's fence";
    } else if (text_.find(" // ") != std::string::npos || text_.find("\n//") != std::string::npos) {
      advice = "a comment starts with #, not //";
    } else if (content.find_first_of("*!&") != std::string::npos) {
      advice = quote_patterns;
    } else if (error.msg.find("flow") != std::string::npos) {
      advice = "a bracket or a comma is missing here or before";
    } else if (error.msg.find("escape") != std::string::npos) {
      advice = "a backslash stays as it is between single quotes";
    }
    refuse_line(file_, line, "is not valid YAML (" + error.msg + "); " + advice);
  }

  std::string file_, text_;
  int line_ = 1;  // of the last event
  YamlNode root_;
  std::vector<std::pair<YamlNode, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, YamlNode> anchored_;
  std::size_t expanded_bytes_ = 0;
};

}  // namespace cli
