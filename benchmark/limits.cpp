// Times how soon input past each limit of docs/limits.md is refused, on the slowest cases that we know.
// Fails if one is accepted, or takes more than a second of CPU time. Usage: lathe_limits [PART_OF_A_NAME]
#include <cstddef>
#include <ctime>
#include <exception>
#include <functional>
#include <iomanip>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/detail/safetensors_header.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/chat_template.hpp>
#include <lathe/text/codec/chat_layout.hpp>
#include <lathe/text/tokenizer.hpp>
#include <lathe/text/tokenizer/file_parts.hpp>

namespace {

using namespace lathe;

std::string repeated(std::string_view piece, std::size_t times) {
  std::string text;
  while (times-- > 0) text += piece;
  return text;
}

struct Stopwatch {
  std::string_view filter;
  bool passed = true;
  int cases = 0;

  void operator()(std::string_view name, const std::function<void()>& use) {
    if (name.find(filter) == std::string_view::npos) return;
    ++cases;
    std::string cause;
    const std::clock_t start = std::clock();
    try {
      use();
    } catch (const InputError& error) {
      cause = error.what();
    }
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    passed = passed && seconds < 1 && !cause.empty();
    std::cout << std::fixed << std::setprecision(2) << seconds << " s  " << name << ": "
              << (cause.empty() ? "ACCEPTED" : cause.substr(0, 100)) << '\n';
  }
};

void time_templates(Stopwatch& time) {
  const std::string endless =
      "{% set s = 'ab ' * 9999 %}{% set u = 'é́ ' * 9999 %}{% set blank = ' ' * 9999 %}{% set xs = range(999) "
      "%}"
      "{% set reals = [1e300 / 7] * 999 %}{% set words = ['B', 'a'] * 500 %}{% set n = namespace(a='') %}"
      "{% macro f(a=1, b=2) %}{% endmacro %}{% for i in range(99999) %}{% for j in xs %}";
  for (const char* expression : {"1",
                                 "loop.last",
                                 "f(b=1)",
                                 "s.isupper",
                                 "range",
                                 "1 is odd",
                                 "1 | abs",
                                 "s | length",
                                 "u | length",
                                 "u[9999]",
                                 "u[:-1]",
                                 "u[::-1]",
                                 "s == s",
                                 "'c' in s",
                                 "s.rfind('c')",
                                 "u | upper",
                                 "u | title",
                                 "u.islower()",
                                 "u.isalpha()",
                                 "(s | replace(' ', '')).isalnum()",
                                 "blank.isspace()",
                                 "blank | trim",
                                 "blank.split()",
                                 "u.split()",
                                 "u.splitlines()",
                                 "u | wordcount",
                                 "u | indent",
                                 "u | e",
                                 "u | center",
                                 "u | truncate(9999)",
                                 "[u] | string",
                                 "u | tojson(true)",
                                 "s | tojson",
                                 "reals | string",
                                 "reals | tojson",
                                 "reals[0] | string",
                                 "'%.99f' % reals[0]",
                                 "reals[0] | round(99)",
                                 "reals[0] % 1e-300",
                                 "'1' | float",
                                 "'1' | int",
                                 "s | int",
                                 "s % ()",
                                 "s.format()",
                                 "'{:2d}'.format(1)",
                                 "strftime_now('%c' * 99)",
                                 "xs | sum",
                                 "xs | sort",
                                 "words | sort",
                                 "xs | unique",
                                 "xs | join",
                                 "xs | map('abs')",
                                 "xs | select('odd')",
                                 "words | map(attribute='a', default=1)",
                                 "words | selectattr('0.0.0.0.0.0.0.0')",
                                 "xs | batch(1)",
                                 "xs + xs",
                                 "xs * 9",
                                 "s ~ s",
                                 "range(99999)",
                                 "dict(a=1, b=2).items()"}) {
    time(expression, [&] {
      ChatTemplate(endless + "{% set n.a = " + expression + " %}{% endfor %}{% endfor %}", "t")
          .render(Json::object());
    });
  }
  time("output",
       [&] { ChatTemplate(endless + "{{ s }}{% endfor %}{% endfor %}", "t").render(Json::object()); });
  time("source",
       [] { ChatTemplate(repeated("{{ a }}", 140'000) + "{{" + repeated("(", 99) + "}}", "t").source(); });
}

Tokenizer tokenizer_with(std::string_view patch) {
  Json file = detail::byte_level_tokenizer_file();
  file.merge_patch(parse_json(patch, "patch"));
  return Tokenizer::parse(file.dump(), "tokenizer.json");
}

/// Each answer follows other white space than the last, so each takes a rendering of its own.
void time_chats(Stopwatch& time) {
  const Tokenizer tokenizer = tokenizer_with("{}");
  const auto lay_out = [&](const std::string& source, std::size_t answers, std::size_t bytes) {
    Json chat = {{"messages", Json::array()}};
    for (std::size_t turn = 0; turn < 2 * answers; ++turn)
      chat["messages"].push_back(detail::make_message(turn % 2 == 0 ? "tool" : "assistant",
                                                      repeated("a", bytes) + (turn % 4 == 0 ? " " : "\n")));
    chat["messages"] = detail::standard_messages(chat["messages"]);
    const detail::ChatFormat format(ChatTemplate(source, "t"), Json::object(), tokenizer, {});
    detail::ChatLayout::for_training(format, tokenizer, chat, detail::TrainedTurns{});
  };
  const std::string turns = "{% for m in messages %}{{ m.content }};{% endfor %}";
  const auto busy = [](int thousands) {
    return detail::cat("{% for i in range(", thousands,
                       ") %}{% for j in range(1000) %}{% endfor %}{% endfor %}");
  };
  time("chat of many turns", [&] { lay_out(turns, 10'000, 1); });
  time("chat of long turns", [&] { lay_out(turns, 2000, 4000); });
  time("chat of too many turns", [&] { lay_out(turns, 100'000, 1); });
  time("chat with a slow template", [&] { lay_out(busy(100) + turns, 1000, 1); });
  time("chat with a template near the limit", [&] { lay_out(busy(1500) + turns, 1000, 1); });
  time("chat with an endless template", [&] { lay_out(busy(99'999) + turns, 1, 1); });
}

void time_files(Stopwatch& time) {
  const std::string deep = "{\"a\":[" + repeated("1,", 49'000'000) + repeated("[", 200);
  time("JSON nesting after 98 MB", [&] { parse_json(deep, "j"); });
  time("header nesting after 98 MB", [&] { detail::parse_tensor_entries(deep, 0, "h"); });

  const std::string text = repeated("a", 1 << 20) + "b";
  for (const std::string regex : {"(a|aa)+$", "(a*)*c|$", "(?:(a)|(.))*c|$"}) {
    const Tokenizer tokenizer = tokenizer_with(R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                                                   "pattern": {"Regex": ")" +
                                               regex + "\"}}}");
    time("backtracking in 1 MiB, " + regex, [&] { tokenizer.encode(text); });
  }
  const Tokenizer growing =
      tokenizer_with(R"({"normalizer": {"type": "Sequence", "normalizers": [)" +
                     detail::join(std::vector<std::string>(
                         64, R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})")) +
                     "]}}");
  time("growth of 1 MiB", [&] { growing.encode(text); });
  time("growth of 1 MiB, with spans", [&] { growing.encode_with_spans(text); });
}

}  // namespace

int main(int argc, char** argv) try {
  Stopwatch time{argc > 1 ? argv[1] : ""};
  time_templates(time);
  time_chats(time);
  time_files(time);
  if (time.cases == 0) {
    std::cerr << "no case has '" << time.filter << "' in its name\n";
    return 2;
  }
  return time.passed ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
