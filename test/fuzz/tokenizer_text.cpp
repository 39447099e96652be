// The input's first byte chooses one of the tests' tiny tokenizers, and the rest is a text for it.
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/piece_cut.hpp>
#include <lathe/text/tokenizer.hpp>

#include "fuzz/property.hpp"
#include "fuzz/tokenizer_properties.hpp"

namespace lathe::fuzz {
namespace {

struct Subject {
  Tokenizer tokenizer;
  bool round_trips;
  bool cuts_at_lines, cuts_at_spaces;  // with no change of tokens
};

std::vector<Subject> read_subjects() {
  const fs::path folder = fs::path(LATHE_TEST_FIXTURES) / "tokenizer";
  const Json variants = read_json(folder / "variants.json");
  std::vector<Subject> subjects;
  for (const auto& [name, variant] : variants.get_ref<const Json::object_t&>()) {
    Json file = read_json(folder / (variant.at("base").get<std::string>() + ".json"));
    file.merge_patch(variant.at("patch"));
    const bool round_trips = name == "gpt2" || name == "llama3";
    const bool splits_words = round_trips || name == "qwen" || name == "smollm";
    subjects.push_back({Tokenizer::parse(file.dump(), name), round_trips, splits_words,
                        splits_words || name.starts_with("llama2")});
  }
  return subjects;
}

void check(const Subject& subject, std::string_view text) {
  const Tokenizer& tokenizer = subject.tokenizer;
  const auto ids =
      unless_refused("UTF-8", [&] { return tokenizer.encode(text, {.add_special_tokens = false}); });
  require(ids.has_value() != detail::first_invalid_utf8(text).has_value(), "exactly UTF-8 is accepted");
  const auto cut = detail::last_piece_cut(text);
  if (!ids) return;
  check_encoding(tokenizer, text);
  if (subject.round_trips) require(tokenizer.decode(*ids) == text, "decoding gives the text back");
  if (!cut || !(text[*cut] == ' ' ? subject.cuts_at_spaces : subject.cuts_at_lines)) return;
  std::vector<TokenId> joined = tokenizer.encode(text.substr(0, *cut), {.add_special_tokens = false});
  for (const TokenId id :
       tokenizer.encode(text.substr(*cut), {.add_special_tokens = false, .continues = true}))
    joined.push_back(id);
  require(joined == *ids, "pieces have the ids of the whole");
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto subjects = lathe::fuzz::read_subjects();
  if (size > 0)
    lathe::fuzz::check(subjects[data[0] % subjects.size()], lathe::fuzz::as_text(data + 1, size - 1));
  return 0;
}
