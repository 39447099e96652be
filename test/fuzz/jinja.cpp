// The input is a chat template. It renders the tests' variables, and then lays out a chat for training.
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/chat_template.hpp>
#include <lathe/text/codec/chat_layout.hpp>
#include <lathe/text/tokenizer.hpp>

#include "fuzz/property.hpp"

namespace lathe::fuzz {
namespace {

constexpr std::string_view place = "fuzzed.jinja, line ";

void check_layout(const ChatTemplate& chat_template) {
  static const Tokenizer tokenizer =
      Tokenizer::open(fs::path(LATHE_TEST_FIXTURES) / "data/byte-level/tokenizer.json");
  static const Json chat = {{"messages", detail::standard_messages(parse_json(R"([
      {"role": "system", "content": "Be brief. "}, {"role": "user", "content": " Why</s> é?"},
      {"role": "assistant", "tool_calls": [{"name": "ask", "arguments": {"who": "<s>"}}]},
      {"role": "tool", "content": "So."}, {"role": "assistant", "content": "<think>Hm.</think> So."}])",
                                                                              "chat"))}};
  const auto layout = unless_refused("", [&] {
    const detail::ChatFormat format(chat_template, {{"bos_token", "<s>"}, {"eos_token", "</s>"}}, tokenizer,
                                    {1});
    return detail::ChatLayout::for_training(
        format, tokenizer, chat, detail::TrainedTurns{.unmask = chat_template.source().size() % 2 == 0});
  });
  if (!layout) return;
  std::size_t last = 0;
  for (const ByteSpan span : layout->trained) {
    require(last <= span.begin && span.begin < span.end && span.end <= layout->text.size(),
            "trained spans ascend within the text");
    last = span.end;
  }
}

void check(const std::string& source) {
  static const Json variables =
      read_json(fs::path(LATHE_TEST_FIXTURES) / "jinja/language.json").at("variables");
  const auto chat_template = unless_refused(place, [&] { return ChatTemplate(source, "fuzzed.jinja"); });
  if (!chat_template) return;
  const auto render = [&] { return detail::render_on_fixed_day(*chat_template, variables); };
  const auto rendering = unless_refused(place, render);
  if (!rendering) return;

  std::size_t last = 0;
  for (const ByteSpan span : rendering->generation_spans) {
    require(last <= span.end && span.begin <= span.end && span.end <= rendering->text.size(),
            "generation blocks end in order, within the text");
    last = span.end;
  }
  require(chat_template->marks_generation() || rendering->generation_spans.empty(),
          "only a tag makes a span");
  if (rendering->steps > 100'000) return;  // to keep the search quick
  require(render().text == rendering->text, "a rendering leaves the template as it was");
  if (source.find("messages") != std::string::npos) check_layout(*chat_template);
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  lathe::fuzz::check(std::string(lathe::fuzz::as_text(data, size)));
  return 0;
}
