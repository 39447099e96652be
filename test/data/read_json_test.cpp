#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/reading.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test::json {
namespace {

inline const std::string good = R"({"question": "Café? 🌉", "answer": "Yes."})";

inline Reading read(std::string_view bytes) { return read_bytes(bytes, "rows.jsonl"); }
inline auto reading(std::string bytes) { return reading_of(std::move(bytes), "rows.jsonl"); }

inline std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text)
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8})
      bytes += static_cast<char>(unit >> shift);
  return bytes;
}

TEST(ReadJson, EveryWayOfSavingGivesTheSameRowsAtTheirTrueLines) {
  const std::string indented = Json::parse(good).dump(2), mark = "\xEF\xBB\xBF";
  const std::u16string wide = uR"({"question": "Café? 🌉", "answer": "Yes."})";
  const Rows expected(2, detail::read_rows(Json::parse(good)).at(0));
  const std::vector<std::pair<std::string, int>> files{{good + "\n" + good + "\n", 2},
                                                       {mark + good + "\r\n \t\r\n\r\n" + good, 4},
                                                       {mark + good + "\n" + mark + good, 2},
                                                       {good + "\r" + good + "\r", 2},
                                                       {"[" + good + "," + good + "]", 1},
                                                       {"[" + good + "]\n" + mark + "[" + good + "]", 2},
                                                       {"\n[\n" + indented + ",\n" + indented + "\n]\n", 7},
                                                       {indented + "\n" + indented, 5},
                                                       {utf16(u"\uFEFF" + wide + u"\r\n" + wide, false), 2},
                                                       {utf16(u"\uFEFF" + wide + u"\r\n" + wide, true), 2},
                                                       {utf16(wide + u"\n" + wide, false), 2}};
  for (const auto& [bytes, second_line] : files) {
    for (const Reading& result : {read(bytes), read_pipe(bytes)}) {
      ASSERT_EQ(result.rows, expected) << bytes;
      EXPECT_EQ(result.lines.back(), second_line) << bytes;
      EXPECT_THAT(result.faults, IsEmpty());
      EXPECT_THAT(result.notes, IsEmpty());
    }
  }
  for (const char* empty : {"", " \r\n", "[]"}) {
    EXPECT_THAT(read(empty).rows, IsEmpty());
    EXPECT_THAT(read(empty).faults, IsEmpty());
  }
}

TEST(ReadJson, AMalformedRowIsNamedAndSpoilsNoOther) {
  const std::vector<std::pair<std::string, std::string>> rows{
      {R"({"text": "cut)", "the line ends inside a JSON string"},
      {R"({"text": "cut")", "the line ends inside a JSON value"},
      {"{", "the line ends inside a JSON value"},
      {R"({'text': 'python'})", "invalid JSON at column 2"},
      {"{\"text\": \"caf\xE9\"}", "invalid UTF-8: byte 0xE9"},
      {"{\"text\": " + std::string(100000, '['), "nested"},
      {R"({"text": "a",})", "a comma too many"},
      {R"({"text": "a"}{"text": "b"})", "column 14: unexpected '{'"},
      {"// notes", "no comments"},
      {"42", "must be a JSON object"}};
  for (const auto& [row, cause] : rows) {
    const Reading middle = read(detail::cat(good, "\n\n", row, "\n", good));
    EXPECT_THAT(middle.lines, ElementsAre(1, 4));
    EXPECT_THAT(middle.faults, ElementsAre(AllOf(HasSubstr("line 3: "), HasSubstr(cause))));
    const Reading first = read(detail::cat(row, "\n", good, "\n", good));
    EXPECT_THAT(first.lines, ElementsAre(2, 3));
    EXPECT_THAT(first.faults, ElementsAre(AllOf(HasSubstr("line 1: "), HasSubstr(cause))));
  }
}

TEST(ReadJson, FaultsInAnArrayAreNamedByTrueLine) {
  const auto has = [](const char* place, const char* cause) {
    return ElementsAre(AllOf(HasSubstr(place), HasSubstr(cause)));
  };
  EXPECT_THAT(read("[\n" + good + ",\n{\n\"text\":\noops\n}]").faults, has("line 3: ", "at line 5"));
  EXPECT_THAT(read("[" + good + ",{}," + good + "]").faults, has("line 1 (row 2)", "no keys"));
  EXPECT_THAT(read("[{}," + good + "]").faults, has("line 1 (row 1)", "no keys"));
  EXPECT_THAT(read("[\n" + good + ",\n" + good + "\n").faults, has("line 3", "closing bracket"));
  EXPECT_THAT(read("[\n" + good + ",\n{\"text\": \"cu").faults, has("line 3", "file ends inside"));
  EXPECT_THAT(read("[\n{\"text\": [\n" + good + "\n").faults, has("line 2", "runs to line 3"));
  EXPECT_THAT(reading("```json\n[]\n```"), refuses_with("rows.jsonl: ", "Markdown"));
}

TEST(ReadJson, FindsTheOneListInAnObject) {
  const std::string list = "[" + good + ",\n" + good + "]";
  const Reading wrapped = read(R"({"version": 1, "tags": ["a"], "data": )" + list + R"(, "meta": {"n": 2}})");
  EXPECT_EQ(wrapped.rows, read(list).rows);
  EXPECT_THAT(wrapped.lines, ElementsAre(1, 2));
  EXPECT_THAT(wrapped.notes, ElementsAre(HasSubstr("the list \"data\"")));
  EXPECT_THAT(reading("{\"train\": " + list + ", \"test\": " + list + "}"),
              refuses_with("\"train\" and \"test\""));
  EXPECT_THAT(reading("{\"data\": " + list), refuses_with("line 2", "must end"));

  // These objects are rows.
  EXPECT_THAT(read(R"({"sources": [{"text": "no"}], "text": "yes"})").rows, ElementsAre(TextRow{"", "yes"}));
  EXPECT_THAT(read(R"({"turns": [{"role": "user"}]})").faults, ElementsAre(HasSubstr("\"turns\"")));
  EXPECT_EQ(read(repeated("{\"data\": [" + good + "]}\n", 2)).faults.size(), 2);
}

TEST(ReadJson, ChecksWhatFollowsAListTooLongToLookPast) {
  const std::string row = R"({"text": ")" + std::string(detail::JsonReader::head_size / 2, 'a') + "\"}";
  const std::string start = "{\"train\": [" + row + "," + row + "," + row + "]";
  EXPECT_EQ(read(start + "}").rows.size(), 3);
  EXPECT_THAT(reading(start + ", \"test\": [" + good + "]}"), refuses_with("\"train\" and \"test\""));
  EXPECT_THAT(reading(start + "}\n" + good), refuses_with("must end"));
}

TEST(ReadJson, DamageLosesNoRowInSilence) {
  const std::string lines = file_text(fixture("data/chats.jsonl"));
  const std::size_t count = read(lines).rows.size();
  std::string array = "[" + lines + "]";
  for (auto at = array.find("\n{"); at != std::string::npos; at = array.find("\n{", at + 2))
    array.insert(at, ",");
  constexpr std::string_view letters = "{}[]\",:\\\n0\xFF";
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::string file = trial % 2 == 0 ? lines : array;
    file[random() % file.size()] = letters[random() % letters.size()];
    const Reading result = read(file);
    EXPECT_TRUE(result.rows.size() == count || !result.faults.empty()) << file;
  }
}

}  // namespace
}  // namespace lathe::test::json
