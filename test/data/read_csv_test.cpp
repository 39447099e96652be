#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/reading.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test::csv {
namespace {

inline Reading read(std::string_view bytes, const ReadOptions& options = {}) {
  return read_bytes(bytes, "rows.csv", options);
}
inline auto reading(std::string bytes, const ReadOptions& options = {}) {
  return reading_of(std::move(bytes), "rows.csv", options);
}

TEST(ReadCsv, GivesTheRowsThatPythonWrote) {
  const Rows expected = read_path(fixture("files/pairs.jsonl")).rows;
  ASSERT_EQ(expected.size(), 70);
  for (const std::string name : {"pairs.csv", "pairs.tsv", "pairs-members.csv.gz", "pairs-semicolons.csv",
                                 "pairs-bars.csv", "pairs-excel.txt"}) {
    const std::string bytes = file_text(fixture("files/" + name));
    EXPECT_EQ(read_bytes(bytes, name).rows, expected) << name;
    EXPECT_EQ(read_pipe(bytes).rows, expected) << name;
  }
}

TEST(ReadCsv, EveryWayOfSavingGivesTheSameRowsAtTheirTrueLines) {
  struct Case {
    std::string bytes;
    int second_line;
    std::string note{};
  };
  const Rows expected{TextRow{"a\nb", "007"}, TextRow{"", "None"}};
  for (const auto& [bytes, second_line, note] :
       std::vector<Case>{{"prompt,completion\n\"a\nb\",007\n,None", 4},
                         {"prompt,completion\r\n\"a\r\nb\",007\r\n,None\r\n", 4},
                         {"prompt\tcompletion\r\"a\rb\"\t007\r\tNone\r", 4},
                         {"\n Prompt ;COMPLETION \n\n\"a\nb\";007\n  \n;\n\"\";\"\"\n;None\n;;\n", 9},
                         {"prompt,completion,,\n\"a\nb\",007,,\n,None\n", 4},
                         {"prompt, completion\n\"a\nb\" , \"007\"\n, None\n", 4},
                         {",completion,x,x,prompt\n0,007,,,\"a\nb\"\n1,None,text,5\" nail,\n", 4},
                         {"sep=:\nprompt:completion\n\"a\nb\":007\n:None", 5},
                         {"Messages\n\nprompt,completion\n\"a\nb\",007\n,None", 6,
                          "line 1 is taken as a title, and line 3 as the header"},
                         {"By,\"Ann\"\nOn,Monday\n,\nprompt|completion\n\"a\nb\"|007\n|None", 7,
                          "lines 1 to 3 are taken as a title"},
                         {"prompt,completion\n\"a\nb\",007\n\xEF\xBB\xBFprompt,completion\n,None", 5,
                          "line 4 repeats the header"}}) {
    SCOPED_TRACE(bytes);
    const Reading result = read(bytes);
    ASSERT_EQ(result.rows, expected);
    EXPECT_EQ(result.lines.back(), second_line);
    EXPECT_THAT(result.faults, IsEmpty());
    EXPECT_EQ(result.notes.size(), note.empty() ? 0 : 1);
    EXPECT_THAT(detail::join(result.notes), HasSubstr(note));
  }
}

TEST(ReadCsv, KeepsTextAsItIs) {
  EXPECT_THAT(read("prompt,completion\n1.50 , =A1\n").rows, ElementsAre(TextRow{"1.50 ", " =A1"}));
  EXPECT_THAT(read("text\nOne, two; three\n\"\"\ntext\n").rows,
              ElementsAre(TextRow{"", "One, two; three"}, TextRow{}, TextRow{"", "text"}));
}

TEST(ReadCsv, TellsQuotingInTsvFromQuotesInItsText) {
  const auto tsv = [](const std::string& rows, std::optional<DataFormat> format = {}) {
    return read_bytes("prompt\tcompletion\n" + rows, "rows.tsv", {.data_format = format});
  };
  EXPECT_THAT(tsv("\"Go,\" he said\t\"Yes\"\n").rows, ElementsAre(TextRow{"\"Go,\" he said", "\"Yes\""}));
  EXPECT_THAT(tsv("\"Open\ta\nb\tc\n").rows, ElementsAre(TextRow{"\"Open", "a"}, TextRow{"b", "c"}));
  EXPECT_THAT(tsv("5\" nail\ta\n\"b\"\tc\n").rows,
              ElementsAre(TextRow{"5\" nail", "a"}, TextRow{"\"b\"", "c"}));
  EXPECT_THAT(tsv("\"\"\"Go\"\"\"\ta\n", DataFormat::tsv).rows, ElementsAre(TextRow{"\"Go\"", "a"}));
  const std::string late = repeated(std::string(1000, 'a') + "\tb\n", 300) + "\"Go,\" he said\tc\n";
  EXPECT_EQ(tsv(late).rows.size(), 301);

  // Nothing tells, so the choice is reported and can be changed.
  const Reading unsure = tsv("\"a\"\tb\n");
  EXPECT_THAT(unsure.rows, ElementsAre(TextRow{"a", "b"}));
  EXPECT_THAT(unsure.notes, ElementsAre(AllOf(HasSubstr("line 2"), HasSubstr("--data-format tsv"))));
  EXPECT_THAT(tsv("\"a\"\tb\n", DataFormat::tsv).rows, ElementsAre(TextRow{"\"a\"", "b"}));
  EXPECT_THAT(tsv("\"a\"\tb\n", DataFormat::csv).notes, IsEmpty());
}

TEST(ReadCsv, CellsMayHoldJsonAndShapesMayMix) {
  const Reading table = read(R"csv(messages,unmask,tools,input_ids,labels,text
"[{""role"": ""user"", ""content"": ""a""}]",TRUE,,,,
,,,"[1, 2]","[-100, 2]",
,,,,,[1]
"[{'role': 'user'}]",,,,,
)csv");
  EXPECT_EQ(table.rows, read_bytes(R"({"messages": [{"role": "user", "content": "a"}], "unmask": true}
      {"input_ids": [1, 2], "labels": [-100, 2]}
      {"text": "[1]"})",
                                   "rows.jsonl")
                            .rows);
  EXPECT_EQ(table.rows.size(), 3);
  EXPECT_THAT(table.faults, ElementsAre(HasSubstr("json.dumps")));
}

TEST(ReadCsv, AMalformedRowIsNamed) {
  for (const auto& [row, cause] : {std::pair{"a,b,c", "3 cells and the header has 2"},
                                   {"a", "1 cell and the header has 2"},
                                   {"a,\"b\" c", "cell 2 goes on after its closing quote"},
                                   {"a,caf\xE9", "byte 0xE9"}}) {
    const Reading result = read("prompt,completion\n"s + row + "\nx,y\n");
    EXPECT_THAT(result.lines, ElementsAre(3));
    EXPECT_THAT(result.faults, ElementsAre(AllOf(HasSubstr("line 2: "), HasSubstr(cause))));
  }
  EXPECT_THAT(read("prompt,completion\na,\"b\nc,d\n").faults,
              ElementsAre("line 2: the quote that opens cell 2 is never closed (the row runs to line 3)"));
}

TEST(ReadCsv, ABadHeaderStopsTheFile) {
  const std::string german = "Titel\nFrage;Antwort\nWo?;Hier\n";
  EXPECT_THAT(reading(german), refuses_with("rows.csv: line 2: ", "the columns \"Frage\", \"Antwort\"",
                                            "--columns question=Frage,answer=Antwort"));
  EXPECT_THAT(reading(german, {.columns = {"prompt=Frage", "completion=Antwrt"}}),
              refuses_with("\"Antwrt\"", "\"Frage\", \"Antwort\"", "completion=\"Antwort\""));
  EXPECT_THAT(read(german, {.columns = {"prompt=frage", "completion=Antwort"}}).rows,
              ElementsAre(TextRow{"Wo?", "Hier"}));
  EXPECT_THAT(reading("body,kind\nHello,text\nBye,text\n"), refuses_with("line 1", "\"body\", \"kind\""));
  EXPECT_THAT(reading("text,Text\na,b\n"), refuses_with("more than one column", "\"text\""));
  EXPECT_THAT(reading("| question | answer |\n|---|---|\n| a | b |\n"), refuses_with("Markdown table"));
  EXPECT_THAT(reading("```csv\ntext\na\n```\n"), refuses_with("Markdown fence"));
  EXPECT_THAT(reading("text" + repeated(",a", detail::max_columns)), refuses_with("4097 columns"));
  EXPECT_THAT(reading(std::string(1 << 20, 'a')), refuses_with("header does not end", "256 KiB"));
}

}  // namespace
}  // namespace lathe::test::csv
