// The functions that every template can call: Jinja's own, and the two that transformers adds.
#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>

#include <lathe/text/jinja/builtin.hpp>
#include <lathe/text/jinja/operators.hpp>

namespace lathe::detail::jinja {

inline Value global_range(const Call& c) {
  const bool has_start = !c[1].is(Kind::absent);
  const std::int64_t stop = c[has_start ? 1 : 0].integer(), step = c.integer(2, 1);
  if (step == 0) fail({"the step of a range cannot be zero"});
  ListBuilder numbers(c.arena);
  for (std::int64_t i = has_start ? c[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.items().size() == max_range) fail_limit(max_range, "numbers in a range");
    numbers.add(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return numbers.value();
}

/// The entries of dict(source, **keywords), where the source is a dict or a list of pairs.
inline ListBuilder collect_entries(const Call& c) {
  const auto& [positional, keywords] = c.arguments;
  if (positional.size() > 1) fail({"'dict' and 'namespace' take at most one positional argument"});
  ListBuilder entries(c.arena);
  for (const Value source : {positional.empty() ? Value::undefined("") : positional.front(),
                             Value::sequence(Kind::dict, keywords)}) {
    for (const Value item : source.is(Kind::dict) ? pairs_of(c.arena, source) : iterate(c.arena, source)) {
      const Values pair = iterate(c.arena, item);
      if (pair.size() != 2) fail({"'dict' and 'namespace' need pairs of a key and a value"});
      store(c.arena, entries, pair[0], pair[1]);
    }
  }
  return entries;
}

/// Directives go to strftime one at a time, and only known ones: C libraries differ on the rest.
inline Value global_strftime_now(const Call& c) {
  constexpr std::string_view directives = "aAbBcCdDeFgGhHIjmMnprRStTuUVwWxXyY%";
  TextBuilder out(c.arena);
  for (std::string_view rest = c[0].text(); !rest.empty();) {
    if (const std::string_view letter = take_letter(rest); letter != "%") {
      out << letter;
      continue;
    }
    const bool unpadded = !take_any(rest, "-").empty();
    const std::string_view directive = take_letter(rest);
    if (directive == "f") out << "000000";
    if (directive == "f" || directive == "z" || directive == "Z") continue;  // the time has no zone
    if (directive.size() != 1 || directives.find(directive) == npos)
      fail({"'%", directive, "' is not a time format"});
    c.arena.charge(conversion_steps);
    const char pattern[] = {'%', directive[0], '\0'};
    char buffer[128];
    std::string_view field(buffer, std::strftime(buffer, sizeof buffer, pattern, &c.self.object<std::tm>()));
    while (unpadded && field.size() > 1 && (field[0] == '0' || field[0] == ' ')) field.remove_prefix(1);
    out << field;
  }
  return out.value();
}

/// A global function's `self` points at the std::tm that stands for now.
inline const Builtin* find_global(std::string_view name) {
  using C = const Call&;
  static constexpr Builtin table[] = {
      {"range", "start! stop step", global_range},
      {"dict", "*", [](C c) { return collect_entries(c).value(Kind::dict); }},
      {"namespace", "*",
       [](C c) { return Value::object(Kind::attributes, c.arena.make(collect_entries(c))); }},
      {"raise_exception", "message!", [](C c) -> Value { fail({to_text(c.arena, c[0])}); }},
      {"strftime_now", "format!", global_strftime_now},
  };
  return find_builtin(table, name);
}

}  // namespace lathe::detail::jinja
