// The input is a tokenizer.json.
#include <cstddef>
#include <cstdint>

#include <lathe/text/tokenizer.hpp>

#include "fuzz/property.hpp"
#include "fuzz/tokenizer_properties.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lathe;
  const auto tokenizer = fuzz::unless_refused(
      "fuzzed.json", [&] { return Tokenizer::parse(fuzz::as_text(data, size), "fuzzed.json"); });
  if (!tokenizer) return 0;
  for (const char* text :
       {"", "the", " <s>the  turner's 120 pegs</s>\r\n\tcafe\u0301 \ufb01 木🙂 <left> <both> ▁a",
        "thethetheturnturnturnthethethe thethetheturnturnturnthethetheŋŋ"}) {
    fuzz::unless_refused("", [&] {
      fuzz::check_encoding(*tokenizer, text);
      return true;
    });
  }
  return 0;
}
