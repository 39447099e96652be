// The shape that filters, tests, methods and global functions share, and how arguments reach them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <lathe/text/jinja/compare.hpp>
#include <lathe/text/jinja/print.hpp>

namespace lathe::detail::jinja {

struct Arguments {
  Values positional{};
  Values keywords{};  // name, value, name, value, ...
};

inline constexpr std::size_t max_parameters = 4;

struct Call {
  Arena& arena;
  Value self;  // what is filtered or tested, or whose method this is
  Arguments arguments;
  std::array<Value, max_parameters> bound{};  // by parameter; absent if not passed

  Value operator[](std::size_t parameter) const { return bound[parameter]; }
  Value get(std::size_t parameter, Value fallback) const {
    return bound[parameter].is(Kind::absent) ? fallback : bound[parameter];
  }
  std::int64_t integer(std::size_t parameter, std::int64_t fallback) const {
    return bound[parameter].is_given() ? bound[parameter].integer() : fallback;
  }
  /// str(self)
  std::string_view text() const { return to_text(arena, self); }
};

struct Builtin {
  std::string_view name;
  /// Names separated by spaces. A final "!" marks one as required. "*" alone accepts any arguments.
  std::string_view parameters;
  Value (*run)(const Call&);
};

/// A value of Kind::function.
struct Function {
  const Builtin* builtin;
  Value self;
};

inline const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

inline Value invoke(Arena& arena, const Builtin& builtin, Value self, Arguments arguments) {
  arena.charge(3);
  Call call{arena, self, arguments};
  if (builtin.parameters == "*") return builtin.run(call);
  std::size_t used = 0;
  std::string_view rest = builtin.parameters;
  for (std::size_t i = 0; !rest.empty(); ++i) {
    std::string_view name = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    const bool required = name.ends_with('!');
    if (required) name.remove_suffix(1);
    call.bound[i] = i < arguments.positional.size() ? arguments.positional[i]
                                                    : lookup(arena, arguments.keywords, Value::string(name));
    if (!call.bound[i].is(Kind::absent)) {
      ++used;
    } else if (required) {
      fail({"'", builtin.name, "' needs the argument '", name, "'"});
    }
  }
  if (used != arguments.positional.size() + arguments.keywords.size() / 2) {
    fail({"'", builtin.name, "' got an argument that it does not take"});
  }
  return builtin.run(call);
}

}  // namespace lathe::detail::jinja
