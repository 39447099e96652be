// Python's str() and repr().
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <lathe/text/jinja/arena.hpp>
#include <lathe/text/jinja/numbers.hpp>
#include <lathe/text/jinja/unicode.hpp>

namespace lathe::detail::jinja {

inline void write_quoted(TextBuilder& out, std::string_view text) {
  const std::string_view quote = text.find('\'') != npos && text.find('"') == npos ? "\"" : "'";
  out << quote;
  while (!text.empty()) {
    const std::string_view letter = take_letter(text);
    const std::int32_t code = code_point(letter);
    if (letter == quote || code == '\\') {
      out << "\\" << letter;
    } else if (code < 0 || is_printable(code)) {
      out << letter;
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out << (code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t");
    } else {
      const int width = code < 0x100 ? 2 : code < 0x10000 ? 4 : 8;
      out << (width == 2 ? "\\x" : width == 4 ? "\\u" : "\\U") << format_hex(code, width);
    }
  }
  out << quote;
}

inline std::string format_number(Value number) {
  if (number.is(Kind::real)) return format_real(number.real());
  return number.is(Kind::huge_integer) ? std::to_string(number.huge_integer())
                                       : std::to_string(number.integer());
}

inline void write_repr(TextBuilder& out, Value value);

inline void write_items(TextBuilder& out, Value container, std::string_view open, std::string_view close) {
  const Descent descent = out.arena().descend();
  const Values items = container.items();
  out << open;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out << (container.is(Kind::dict) && i % 2 == 1 ? ": " : ", ");
    write_repr(out, items[i]);
  }
  out << close;
}

inline void write_repr(TextBuilder& out, Value value) {
  switch (value.kind()) {
    case Kind::undefined:
      out << "Undefined";
      break;
    case Kind::none:
      out << "None";
      break;
    case Kind::boolean:
      out << (value.truthy() ? "True" : "False");
      break;
    case Kind::integer:
    case Kind::huge_integer:
    case Kind::real:
      out.arena().charge(value.is(Kind::real) ? conversion_steps : 1);
      out << format_number(value);
      break;
    case Kind::string:
      write_quoted(out, value.text());
      break;
    case Kind::markup:
      write_quoted(out << "Markup(", value.text());
      out << ")";
      break;
    case Kind::list:
      write_items(out, value, "[", "]");
      break;
    case Kind::tuple:
      write_items(out, value, "(", value.items().size() == 1 ? ",)" : ")");
      break;
    case Kind::dict:
      write_items(out, value, "{", "}");
      break;
    case Kind::dict_keys:
    case Kind::dict_values:
    case Kind::dict_items:
      write_items(out << value.type_name(), value, "([", "])");
      break;
    case Kind::attributes:
      write_items(out, value.object<ListBuilder>().value(Kind::dict), "<Namespace {", "}>");
      break;
    default:  // Python would print a memory address, which no model was trained on.
      value.fail_type("something that can be printed");
  }
}

/// str(value), as a string or markup.
inline Value to_string(Arena& arena, Value value) {
  if (value.is_string()) return value;
  if (value.is(Kind::undefined)) return Value::string("");
  TextBuilder out(arena);
  write_repr(out, value);
  return out.value();
}

inline std::string_view to_text(Arena& arena, Value value) { return to_string(arena, value).text(); }

}  // namespace lathe::detail::jinja
