// Expected values come from Jinja2, through test/reference/make_jinja.py.
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/core/random.hpp>
#include <lathe/io/hub.hpp>
#include <lathe/text/chat_template.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/strings.hpp"

namespace lathe::chat_template_test {
namespace {

using test::refuses_with;
using test::repeated;

const Json& language() {
  static const Json json = read_json(test::fixture("jinja/language.json"));
  return json;
}

const Json& models() {
  static const Json json = read_json(test::fixture("jinja/models.json"));
  return json;
}

RenderOptions time_of(const Json& fixture) {
  return {.now = std::chrono::sys_seconds(std::chrono::seconds(fixture.at("now").get<std::int64_t>()))};
}

Rendering render(const std::string& source) {
  return ChatTemplate(source, "chat.jinja").render(language().at("variables"), time_of(language()));
}

auto rendering(const std::string& source) {
  return [source] { render(source); };
}

std::uint32_t fnv1a(const std::string& text) {
  std::uint32_t state = 0x811C9DC5;
  for (const char byte : text) state = (state ^ static_cast<unsigned char>(byte)) * 0x01000193;
  return state;
}

void expect_hashes(const ChatTemplate& chat_template, const Json& hashes) {
  std::size_t index = 0;
  for (const auto& chat : models().at("chats").items()) {
    for (const auto& setting : models().at("settings").items()) {
      SCOPED_TRACE(chat.key() + ", " + setting.key());
      Json variables = setting.value();
      variables["messages"] = chat.value();
      if (const Json& hash = hashes.at(index++); hash.is_null()) {
        EXPECT_THROW(chat_template.render(variables), InputError);
      } else {
        const std::string text = chat_template.render(variables, time_of(models())).text;
        EXPECT_EQ(fnv1a(text), hash.get<std::uint32_t>()) << text;
      }
    }
  }
  EXPECT_EQ(index, hashes.size());
}

TEST(ChatTemplate, EqualsJinja2OnSmallTemplates) {
  ASSERT_GT(language().at("cases").size(), 100U);
  for (const Json& item : language().at("cases")) {
    const auto source = item.at("template").get<std::string>();
    SCOPED_TRACE(source);
    if (item.at("text").is_null()) {
      EXPECT_THAT(rendering(source), refuses_with("chat.jinja, line 1: "));
      continue;
    }
    Rendering result;
    EXPECT_NO_THROW(result = render(source));
    EXPECT_EQ(result.text, item.at("text").get<std::string>());
    std::vector<ByteSpan> spans;
    for (const Json& span : item.value("spans", Json::array())) spans.push_back({span.at(0), span.at(1)});
    EXPECT_EQ(result.generation_spans, spans);
  }
}

TEST(ChatTemplate, EqualsJinja2OnModelsTemplates) {
  LATHE_SKIP_WITHOUT_PUBLIC_DATA();
  for (const auto& file : models().at("files").items()) {
    SCOPED_TRACE(file.key());
    const std::string source = test::file_text(test::public_data("data/chat-templates") / file.key());
    expect_hashes(ChatTemplate(source, file.key()), file.value());
  }
}

TEST(ChatTemplate, EqualsJinja2OnAHubModelsTemplate) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  for (const auto& model : models().at("hub").items()) {
    const Json config = read_json(resolve_model(model.key(), {.weights = false}) / "tokenizer_config.json");
    expect_hashes(ChatTemplate(config.at("chat_template"), model.key()), model.value());
  }
}

TEST(ChatTemplate, KeepsItsSourceAndIgnoresAByteOrderMark) {
  const std::string source = "\xEF\xBB\xBF  {% if true %}\r\na{% endif %}\r\n";
  EXPECT_EQ(ChatTemplate(source, "chat.jinja").source(), source);
  EXPECT_EQ(render(source).text, "a");
  EXPECT_EQ(render("").text, "");
}

TEST(ChatTemplate, KnowsWhetherItMarksGeneration) {
  EXPECT_TRUE(ChatTemplate("{%- generation %}{% endgeneration %}", "chat.jinja").marks_generation());
  EXPECT_FALSE(ChatTemplate("{# {% generation %} #}{{ generation }}", "chat.jinja").marks_generation());
}

TEST(ChatTemplate, FollowsGenerationBlocksOutOfMacros) {
  const std::string macro = "{% macro f() %}ab{% generation %}c{% endgeneration %}{% endmacro %}\n";
  EXPECT_THAT(render(macro + "{% set t %}-{{ f() }}{% endset %}-{{ t }}").generation_spans,
              testing::ElementsAre(ByteSpan{4, 5}));
  EXPECT_THAT(rendering(macro + "{{ f() | upper }}"), refuses_with("line 1: ", "printed unchanged"));
}

TEST(ChatTemplate, ReportsThePresentTimeByDefault) {
  const ChatTemplate year("{{ strftime_now('%Y') }}", "chat.jinja");
  EXPECT_GE(std::stoi(year.render(Json::object()).text), 2025);
}

TEST(ChatTemplate, CopiesOutliveTheOriginalAndRenderInParallel) {
  std::optional<ChatTemplate> original(std::in_place, "{% for i in range(n) %}{{ 'ab' }}{% endfor %}",
                                       "chat.jinja");
  const ChatTemplate copy = *original;
  original.reset();
  std::string first;
  std::thread other([&] { first = copy.render({{"n", 3000}}).text; });
  const std::string second = copy.render({{"n", 2000}}).text;
  other.join();
  EXPECT_EQ(first, repeated("ab", 3000));
  EXPECT_EQ(second, repeated("ab", 2000));
}

TEST(ChatTemplate, ErrorsGiveNameLineAndCause) {
  const char* const cases[][2] = {
      {"a\n{{ 1 |\n shout }}", "line 3: the filter 'shout' is unknown"},
      {"{# \n #}\r\n{{ 'a\nb' is loud }}", "line 4: the test 'loud' is unknown"},
      {"\n{% include 'other' %}", "line 2: the tag 'include' is unknown or not supported"},
      {"\n{% for v in xs %}\n\n", "line 2: this block is never closed with 'endfor'"},
      {"{% if 1 %}\n{% endfor %}", "line 2: unexpected 'endfor': the open block ends with 'endif'"},
      {"\n{{ 1 +\n\n", "line 2: '{{' is never closed"},
      {"{{ 1\n 2 }}", "line 2: expected '}}', got '2'"},
      {"\n\n{{ raise_exception('Roles must alternate') }}", "line 3: Roles must alternate"},
      {"{% macro f() %}\n{{ d.z.y }}{% endmacro %}\n{{ f() }}", "line 2: 'z' is undefined"},
      {"{{ 'a' + none }}", "line 1: cannot apply '+' to str and NoneType"},
      {"{{ xs.append(1) }}", "line 1: the method 'append' is unknown or not supported"},
      {"{% for v in xs recursive %}{% endfor %}", "line 1: recursive loops are not supported"},
      {"{{ dict(a=1, **d) }}", "line 1: the argument 'a' is given twice"},
      {"{{ '%x' % 1 }}", "line 1: the format 'x' is not supported"},
      {"{{ 2 ** 64 }}", "line 1: integers beyond 64 bits are not supported"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "line 1: integers beyond 64 bits are not supported"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_THAT(rendering(source), refuses_with(std::string("chat.jinja, ") + message));
  }
  EXPECT_THAT([] { ChatTemplate("a", "chat.jinja").render(Json::array()); }, refuses_with("a JSON object"));
}

TEST(ChatTemplate, BoundsNesting) {
  const std::string nest =
      "{% set n = namespace(a=[]) %}{% for i in range(9999) %}{% set n.a = [n.a] %}{% endfor %}";
  for (const std::string& source : {
           "{{ " + repeated("(", 9999) + " }}",
           "{{ " + repeated("[", 9999) + " }}",
           "{{ " + repeated("not ", 9999) + "1 }}",
           "{{ " + repeated("-", 9999) + "1 }}",
           "{{ 1" + repeated(" + 1", 9999) + " }}",
           "{{ 1" + repeated(" | int", 9999) + " }}",
           "{{ 'a' | map(" + repeated("'map', ", 9999) + ") }}",
           "{% set " + repeated("(", 9999) + " %}",
           repeated("{% if 1 %}", 9999),
           std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
           std::string("{% macro f(a=f()) %}{% endmacro %}{{ f() }}"),
           std::string("{% set n = namespace() %}{% set n.a = n %}{{ n }}"),
           nest + "{{ n.a }}",
           nest + "{{ n.a | tojson }}",
           nest + "{{ n.a == n.a }}",
       }) {
    EXPECT_THAT(rendering(source), refuses_with("levels of nesting")) << source.substr(0, 60);
  }
}

TEST(ChatTemplate, BoundsTimeAndSize) {
  const std::string start = "{% set n = namespace(a='a' * 1000 * 1000, b=[1]) %}{% for i in range(99999) %}";
  EXPECT_THAT(rendering(start + "{{ n.a == n.a }}{% endfor %}"), refuses_with("steps"));
  EXPECT_THAT(rendering(start + "{{ n.a }}{% endfor %}"), refuses_with("bytes of text"));
  EXPECT_THAT(rendering(start + "{% set n.a = n.a ~ n.a %}{% endfor %}"), refuses_with("bytes of text"));
  EXPECT_THAT(rendering(start + "{% set n.b = n.b + n.b %}{% endfor %}"), refuses_with("items in a list"));
  EXPECT_THAT(rendering(start + "{% set n.a = 'a' + n.a %}{% endfor %}"), refuses_with("bytes of memory"));
  EXPECT_THAT(rendering("{% macro f(a) %}{{ a }}{{ f(a) }}{% endmacro %}{{ f('a' * 1000 * 9000) }}"),
              refuses_with("bytes of memory"));
  EXPECT_THAT(rendering(repeated("a", 1 << 21)), refuses_with("bytes of source"));
}

TEST(ChatTemplate, GathersALongTextWithinTheLimits) {
  const std::string gather =
      "{% set n = namespace(text='') %}{% set line = 'a' * 500 %}"
      "{% for i in range(9000) %}{% set n.text = n.text + (line * 3 + '\\n') %}{% endfor %}{{ n.text }}";
  EXPECT_EQ(render(gather).text.size(), 9000U * 1501);
}

TEST(ChatTemplate, MangledTemplatesGiveAResultOrAnInputError) {
  const Json& cases = language().at("cases");
  constexpr int trials = 20000;
  int rendered = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const RandomKey key = RandomKey(1).fork(trial);
    std::uint64_t drawn = 0;
    const auto below = [&](std::size_t bound) { return key.below(bound, drawn++); };
    const auto any_source = [&] { return cases.at(below(cases.size())).at("template").get<std::string>(); };
    std::string source = any_source();
    for (auto edits = 1 + below(2); edits > 0; --edits) {
      const std::string donor = below(4) == 0 ? std::string(1, static_cast<char>(below(256))) : any_source();
      const std::size_t at = below(source.size() + 1), removed = below(4), from = below(donor.size());
      source.replace(at, removed, donor, from, below(6));
    }
    try {
      const Rendering result = render(source);
      for (const ByteSpan span : result.generation_spans) ASSERT_LE(span.end, result.text.size()) << source;
      ++rendered;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::StartsWith("chat.jinja, line ")) << source;
    }
  }
  EXPECT_GT(rendered, trials / 10);  // else the edits would exercise only the parser
}

// Mangling seldom leaves a call well-formed, so this gives every builtin arguments of every type.
TEST(ChatTemplate, OddArgumentsGiveAResultOrAnInputError) {
  std::vector<std::string> forms = {"$ + $",          "$ * $", "$ // $", "$ % $",    "$ ** $",   "$ < $",
                                    "$ in $",         "-$",    "$[$]",   "$[$:$:$]", "range(@)", "dict(@)",
                                    "strftime_now(@)"};
  for (const auto& filter : detail::jinja::filters())
    forms.push_back("$ | " + std::string(filter.name) + "(@)");
  for (const auto& method : detail::jinja::string_methods())
    forms.push_back("s." + std::string(method.name) + "(@)");
  const std::vector<std::string> values = {"missing",
                                           "none",
                                           "true",
                                           "0",
                                           "2",
                                           "(-1)",
                                           "(-9223372036854775807 - 1)",
                                           "data.numbers[2]",
                                           "1.5",
                                           "(1e300 * 1e300)",
                                           "''",
                                           "'%'",
                                           "'l'",
                                           "'\x80\xF0'",
                                           "s",
                                           "xs",
                                           "()",
                                           "d",
                                           "messages",
                                           "range"};
  int rendered = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const RandomKey key = RandomKey(2).fork(trial);
    std::uint64_t drawn = 0;
    std::string source = forms[key.below(forms.size(), drawn++)];
    if (const std::size_t at = source.find('@'); at != std::string::npos) {
      source.replace(at, 1, repeated("$,", static_cast<int>(key.below(4, drawn++))));
    }
    for (std::size_t at = 0; (at = source.find('$')) != std::string::npos;) {
      source.replace(at, 1, values[key.below(values.size(), drawn++)]);
    }
    try {
      render("{% set result = " + source + " %}");
      ++rendered;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::StartsWith("chat.jinja, line 1: ")) << source;
    }
  }
  EXPECT_GT(rendered, 2000);
}

}  // namespace
}  // namespace lathe::chat_template_test
