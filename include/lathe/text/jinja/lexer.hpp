// Cuts a template into tokens, and applies its white space rules (with trim_blocks and lstrip_blocks on).
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/byte_order_mark.hpp>
#include <lathe/text/jinja/arena.hpp>
#include <lathe/text/jinja/numbers.hpp>
#include <lathe/text/jinja/unicode.hpp>

namespace lathe::detail::jinja {

enum class TokenType { text, open_print, close_print, open_tag, close_tag, name, symbol, literal, end };

struct Token {
  TokenType type;
  int line;
  std::string_view text;  // as written
  Value value{};          // of a literal
};

/// Drops a byte order mark and one final line break, and turns every line break into \n.
inline std::string normalize_source(std::string_view source) {
  source = without_utf8_mark(source);
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source[i] != '\n' || i == 0 || source[i - 1] != '\r') text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

/// Appends what the escape at the front of `rest`, after its backslash, stands for, and removes it.
inline void unescape(std::string& out, std::string_view& rest) {
  constexpr std::string_view escapes = "\\'\"abfnrtv", meanings = "\\'\"\a\b\f\n\r\t\v";
  const char letter = rest.front();
  const std::size_t octal =
      std::min({rest.substr(0, 3).find_first_not_of("01234567"), rest.size(), std::size_t{3}});
  const std::size_t hex = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  std::size_t used = 1;
  if (const std::size_t at = escapes.find(letter); at != npos) {
    out += meanings[at];
  } else if (octal > 0 || hex > 0) {
    used = hex > 0 ? hex + 1 : octal;
    const auto code =
        hex > 0 ? parse_integer(rest.substr(1, hex), 16) : parse_integer(rest.substr(0, octal), 8);
    if (used > rest.size() || !code || *code < 0 || *code > 0x10FFFF || (*code >= 0xD800 && *code < 0xE000)) {
      fail({"the escape '\\", rest.substr(0, used), "' is not a character"});
    }
    out += to_utf8(static_cast<std::int32_t>(*code));
  } else if (letter == 'N') {
    fail({"the escape '\\N' is not supported"});
  } else if (letter != '\n') {
    out += {'\\', letter};
  }
  rest.remove_prefix(used);
}

class Lexer {
 public:
  /// Tokens point into `arena`. `line` follows the work, so that it says where an error arose.
  Lexer(std::string_view source, Arena& arena, int& line)
      : arena_(arena), source_(arena.string(normalize_source(source)).text()), rest_(source_), line_(line) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      std::size_t at = rest_.find('{');
      while (at != npos && rest_.substr(at + 1, 1).find_first_of("{%#") == npos) at = rest_.find('{', at + 1);
      text_before(std::min(at, rest_.size()));
      if (!rest_.empty()) tag();
    }
    emit(TokenType::end, "the end of the template");
    return std::move(tokens_);
  }

 private:
  void emit(TokenType type, std::string_view text, Value value = {}) {
    tokens_.push_back({type, line_, text, value});
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    for (const char letter : taken) line_ += letter == '\n' ? 1 : 0;
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void take_until(std::string_view tail) { take(rest_.size() - tail.size()); }
  void skip_space() { take_until(strip_left(rest_)); }
  char peek(std::size_t at) const { return at < rest_.size() ? rest_[at] : '\0'; }

  /// Emits the next `size` bytes, less the white space that the tag after them removes.
  void text_before(std::size_t size) {
    std::string_view text = rest_.substr(0, size);
    if (peek(size + 2) == '-') {
      text = strip_right(text);
    } else if (size < rest_.size() && peek(size + 1) != '{' && peek(size + 2) != '+') {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || text.data() == source_.data() || *(text.data() - 1) == '\n';
      if (starts_line && strip_left(text.substr(last_line)).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(TokenType::text, text);
    take(size);
  }

  /// Takes `closer` if it is next, with its sign and the white space that it removes.
  bool close(std::string_view closer) {
    const bool trims = closer != "}}";
    const char sign = peek(0) == '-' || (trims && peek(0) == '+') ? peek(0) : '\0';
    const std::size_t size = sign != '\0' ? 3 : 2;
    if (!rest_.substr(size - 2).starts_with(closer)) return false;
    take(size);
    if (sign == '-') skip_space();
    if (sign == '\0' && trims) accept("\n");
    return true;
  }

  /// If `text` starts with a tag that holds only `name`, gives it from the tag's closer on. Else empty.
  static std::string_view after_bare_tag(std::string_view text, std::string_view name) {
    text = strip_left(text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2));
    if (!text.starts_with(name)) return {};
    text = strip_left(text.substr(name.size()));
    return text.starts_with("%}") || text.starts_with("-%}") || text.starts_with("+%}") ? text : "";
  }

  void tag() {
    const char type = peek(1);
    if (const std::string_view tail = type == '%' ? after_bare_tag(rest_, "raw") : ""; !tail.empty()) {
      take_until(tail);
      return raw();
    }
    const std::string_view opener = take(peek(2) == '-' || peek(2) == '+' ? 3 : 2);
    if (type == '#') return comment();
    const std::string_view closer = type == '{' ? "}}" : "%}";
    const int first_line = line_;
    emit(type == '{' ? TokenType::open_print : TokenType::open_tag, opener);
    for (open_braces_ = 0, skip_space(); open_braces_ > 0 || !close(closer); skip_space()) {
      if (rest_.empty()) {
        line_ = first_line;
        fail({"'", opener, "' is never closed with '", closer, "'"});
      }
      word();
    }
    emit(type == '{' ? TokenType::close_print : TokenType::close_tag, closer);
  }

  void comment() {
    const std::size_t end = rest_.find("#}");
    if (end == npos) fail({"the comment is never closed with '#}'"});
    take(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    close("#}");
  }

  void raw() {
    if (!accept("%}")) close("%}");  // Jinja keeps the line break after a plain {% raw %}
    for (std::size_t at = rest_.find("{%"); at != npos; at = rest_.find("{%", at + 1)) {
      if (const std::string_view tail = after_bare_tag(rest_.substr(at), "endraw"); !tail.empty()) {
        text_before(at);
        take_until(tail);
        close("%}");
        return;
      }
    }
    fail({"'raw' is never closed with 'endraw'"});
  }

  static bool is_decimal(char letter) { return letter >= '0' && letter <= '9'; }

  std::size_t name_size() const {
    std::string_view tail = rest_;
    while (tail.starts_with('_') || is_alphanumeric(code_point(first_letter(tail)))) take_letter(tail);
    return rest_.size() - tail.size();
  }

  void word() {
    if (peek(0) == '"' || peek(0) == '\'') return string();
    if (is_decimal(peek(0))) return number();
    if (const std::size_t size = name_size(); size > 0) {
      if (size > max_name_bytes) fail_limit(max_name_bytes, "bytes in a name");
      return emit(TokenType::name, take(size));
    }
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (accept(pair)) return emit(TokenType::symbol, pair);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek(0)) == npos) {
      fail({"unexpected character '", first_letter(rest_), "'"});
    }
    open_braces_ += peek(0) == '{' ? 1 : peek(0) == '}' ? -1 : 0;
    emit(TokenType::symbol, take(1));
  }

  void string() {
    std::string text;
    std::string_view tail = rest_.substr(1);
    while (!tail.starts_with(peek(0))) {
      if (tail.size() < 2) fail({"the string is never closed"});
      const char letter = tail.front();
      tail.remove_prefix(1);
      if (letter == '\\') {
        unescape(text, tail);
      } else {
        text += letter;
      }
    }
    emit(TokenType::literal, rest_.substr(0, rest_.size() - tail.size() + 1), arena_.string(text));
    take_until(tail.substr(1));
  }

  std::size_t after_digits(std::size_t at) const {
    while (is_decimal(peek(at)) || (peek(at) == '_' && is_decimal(peek(at + 1)))) ++at;
    return at;
  }

  void number() {
    const int base = announced_base(rest_);
    const std::size_t whole = base == 10 ? after_digits(0) : name_size();
    std::size_t size = whole;
    if (base == 10 && *(rest_.data() - 1) != '.') {  // `row.0.1` holds two indices, not a float
      if (peek(size) == '.' && is_decimal(peek(size + 1))) size = after_digits(size + 1);
      const std::size_t exponent = size + (peek(size + 1) == '+' || peek(size + 1) == '-' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_decimal(peek(exponent)))
        size = after_digits(exponent);
    }
    const std::string_view text = take(size);
    if (size == whole) {
      if (const auto parsed = parse_integer(text, base))
        return emit(TokenType::literal, text, Value::integer(*parsed));
    } else if (const auto parsed = parse_real(text)) {
      return emit(TokenType::literal, text, Value::real(*parsed));
    }
    fail({"'", text, "' is not a valid number"});
  }

  Arena& arena_;
  std::string_view source_;
  std::string_view rest_;
  int& line_;
  int open_braces_ = 0;  // inside a dict, `}}` does not end the tag
  std::vector<Token> tokens_;
};

}  // namespace lathe::detail::jinja
