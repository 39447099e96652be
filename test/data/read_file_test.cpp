// Plain text, encodings, gzip, the choice of format, limits and folders.
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "data/reading.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test::files {
namespace {

using detail::TextPiece;
inline constexpr std::size_t piece_size = detail::WholeTextReader::piece_size;

TEST(ReadText, WholeOrLineByLine) {
  const std::string text = "\xEF\xBB\xBF One, \r\n\r\n \t\rtwo";
  EXPECT_THAT(read_bytes(text, "a.txt").rows, ElementsAre(TextPiece{" One, \n\n \t\ntwo", true, true}));
  const Reading lines = read_bytes(text, "a.txt", {.line_by_line = true});
  EXPECT_THAT(lines.rows, ElementsAre(TextRow{"", " One, "}, TextRow{"", "two"}));
  EXPECT_THAT(lines.lines, ElementsAre(1, 4));
  EXPECT_THAT(read_bytes(" \n", "a.txt").rows, IsEmpty());
}

TEST(ReadText, PiecesEndWhereNoTokenDoes) {
  for (const auto& [unit, end, start] : {std::tuple{"a\n\nc \nd\n e\u3000\nf\ng", "f\n", "g"},
                                         {"a  b\n\nc\u00A0 d e", "d", " e"},
                                         {"漢", "漢", "漢"}}) {
    const std::string text = repeated(unit, 5 * piece_size / 2 / std::string_view(unit).size());
    const Reading result = read_bytes(text, "a.txt");
    ASSERT_EQ(result.rows.size(), 3);
    std::string joined;
    for (std::size_t i = 0; i < 3; ++i) {
      const auto& piece = std::get<TextPiece>(result.rows[i]);
      EXPECT_EQ(result.lines[i], 1 + detail::line_ends_in(joined));
      EXPECT_EQ(piece.is_first, i == 0);
      EXPECT_EQ(piece.is_last, i == 2);
      EXPECT_TRUE(piece.is_first || piece.text.starts_with(start)) << unit;
      EXPECT_TRUE(piece.is_last || piece.text.ends_with(end)) << unit;
      joined += piece.text;
    }
    EXPECT_TRUE(joined == text);
  }
}

TEST(ReadText, NamesInvalidBytesByLine) {
  EXPECT_THAT(read_bytes(repeated("line\n", 100000) + "caf\xE9\n", "a.txt").faults,
              ElementsAre(AllOf(HasSubstr("0xE9 on line 100001"), HasSubstr("--encoding"),
                                HasSubstr("runs to line 100001"))));
  EXPECT_EQ(read_bytes(std::string(2 * piece_size, '\x80'), "a.txt").faults.size(), 2);
}

TEST(ReadEncoding, DecodesWhatIsNamedAndGuessesNothing) {
  const auto lines = [](std::string_view bytes, const char* encoding) {
    return read_bytes(bytes, "a.txt", {.line_by_line = true, .encoding = encoding});
  };
  EXPECT_THAT(lines("caf\xE9 \x80", "windows-1252").rows, ElementsAre(TextRow{"", "café €"}));
  EXPECT_THAT(lines(repeated("\x95\x5C", 20), "shift_jis").rows,
              ElementsAre(TextRow{"", repeated("表", 20)}));
  EXPECT_THAT(lines("a\0b\0"s, "utf-16le").rows, ElementsAre(TextRow{"", "ab"}));
  EXPECT_THAT(lines("café", "UTF-8").rows, ElementsAre(TextRow{"", "café"}));
  EXPECT_THAT(lines("café", "latin1").notes, ElementsAre(HasSubstr("looks like UTF-8")));
  const Reading marked = lines("\xEF\xBB\xBFé", "latin1");
  EXPECT_THAT(marked.rows, ElementsAre(TextRow{"", "é"}));
  EXPECT_THAT(marked.notes, ElementsAre(HasSubstr("byte order mark")));

  const Reading broken =
      lines("\xFF\xFEx\0\n\0\x00\xD8\n\0y\0\n\0z"s, "");  // a lone surrogate, and half a unit
  EXPECT_THAT(broken.lines, ElementsAre(1, 3));
  EXPECT_THAT(broken.faults,
              ElementsAre(HasSubstr("line 2: invalid UTF-16LE"), HasSubstr("line 4: invalid")));
  EXPECT_THAT([&] { lines("h\0e\0l\0l\0o\0"s, ""); }, refuses_with("a.txt", "--encoding utf-16le"));
  EXPECT_THAT([&] { lines("a", "ansi"); }, refuses_with("--encoding ansi", "windows-1252"));
  EXPECT_THAT([&] { lines("a", "ascii//IGNORE"); }, refuses_with("name alone"));
}

TEST(ReadGzip, ACutOrChangedStreamIsAnError) {
  const std::string packed = file_text(fixture("files/pairs-members.csv.gz"));
  EXPECT_EQ(read_bytes(packed + std::string(9, '\0'), "a.csv.gz").rows.size(), 70);
  EXPECT_THAT(reading_of(packed + "more", "a.csv.gz"), refuses_with("a.csv.gz: ", "follow its end"));
  const std::size_t second_member = packed.find("\x1F\x8B\x08", 1);
  for (std::size_t size = 2; size < packed.size(); ++size) {
    if (size == second_member) continue;
    EXPECT_THAT(reading_of(packed.substr(0, size), "a.csv.gz"), refuses_with("a.csv.gz: ", "gzip")) << size;
  }
  std::string changed = packed;
  changed[changed.size() - 6] ^= 1;  // in the checksum
  EXPECT_THAT(reading_of(changed, "a.csv.gz"), refuses_with("corrupt"));
}

TEST(ReadFormat, ContentOverrulesANameAndSaysSo) {
  const std::string json = R"({"prompt": "a", "completion": "b"})", table = "prompt\tcompletion\na\tb\n";
  for (const auto& [bytes, name] : {std::pair{json, "a.txt"}, {json, "a.CSV"}, {table, "a.txt"}}) {
    const Reading result = read_bytes(bytes, name);
    EXPECT_THAT(result.rows, ElementsAre(TextRow{"a", "b"}));
    EXPECT_THAT(result.notes, ElementsAre(HasSubstr("--data-format")));
    EXPECT_THAT(read_bytes(bytes, name, {.data_format = DataFormat::text}).rows,
                ElementsAre(TextPiece{bytes, true, true}));
  }
  EXPECT_THAT(read_bytes("Wo?\tHier\nWas?\tDas\nWer?\tIch\n", "a.txt").notes,
              ElementsAre(HasSubstr("looks like a table")));
  EXPECT_THAT(read_pipe("Once upon a time").notes, ElementsAre(HasSubstr("read as plain text")));
}

TEST(ReadFormat, ProseStaysProse) {
  for (const char* prose :
       {"[Chapter 1]\nIt began.", "{ a brace }", "text\nis a word", "Read the\ntext, and\nthen, rest",
        "Dear Ann, hello\nBye, Bob", "| question | answer |\n|---|---|\n| a | b |\n", "PAR1 is a gene"}) {
    const Reading result = read_bytes(prose, "a.txt");
    EXPECT_THAT(result.rows, ElementsAre(TextPiece{prose, true, true}));
    EXPECT_THAT(result.notes, IsEmpty()) << prose;
  }
}

TEST(ReadFormat, RefusesOtherFormatsByName) {
  EXPECT_THAT(reading_of("question,answer\na,b\n", "a.jsonl"),
              refuses_with("a.jsonl", "JSON Lines", "--data-format csv"));
  EXPECT_THAT(reading_of("PAR1\x15", "a"), refuses_with("Parquet", "./run build all", "lathe::parquet"));
  EXPECT_THAT(reading_of("text\na\n", "a.parquet"), refuses_with("not a Parquet file"));
  EXPECT_THAT(reading_of("PK\x03\x04", "a.xlsx"), refuses_with("spreadsheet", "CSV"));
  EXPECT_THAT(reading_of("\x28\xB5\x2F\xFD", "a.jsonl.zst"), refuses_with("zstd"));
  EXPECT_THAT(reading_of("version https://git-lfs.github.com/spec/v1\n", "a.parquet"),
              refuses_with("Git LFS"));
  EXPECT_THAT([] { read_path("absent.jsonl"); }, refuses_with("absent.jsonl"));
}

TEST(ReadFormat, ReportsOptionsWithNoEffect) {
  EXPECT_THAT(read_bytes("{}", "a.json", {.line_by_line = true}).notes,
              ElementsAre("--line-by-line has no effect, as the file is read as json"));
  EXPECT_THAT(read_bytes("a", "a.txt", {.columns = {"text=body"}}).notes,
              ElementsAre(HasSubstr("--columns has no")));
}

/// A start, and then a filler for ever. Counts what is taken.
class EndlessBytes final : public detail::ByteSource {
 public:
  EndlessBytes(std::string start, std::string_view filler, std::size_t& taken)
      : start_(std::move(start)), block_(repeated(filler, block_size / filler.size())), taken_(taken) {}

  std::size_t read(std::span<char> out) override {
    const std::string& bytes = taken_ == 0 ? start_ : block_;
    taken_ += bytes.size();
    return bytes.copy(out.data(), out.size());
  }

 private:
  std::string start_, block_;
  std::size_t& taken_;
};

TEST(ReadLimits, AnEndlessRowIsRefusedAtTheLimit) {
  for (const auto& [name, start, filler, cause] : {std::tuple{"a.jsonl", "{\"text\": \"", "a", "line 1: "},
                                                   {"a.json", "[\n{\"a\":", "[", "line 2: "},
                                                   {"a.json", "[", " ,", "blank"},
                                                   {"a.csv", "text\n\"", "a\n", "quote left open"},
                                                   {"a.txt", "a", "\n", "blank"}}) {
    std::size_t taken = 0;
    auto source = std::make_unique<EndlessBytes>(start, filler, taken);
    const fs::path file = name;
    const auto open = [&](const Log& log) {
      return detail::open_records(std::move(source), file, {.line_by_line = true}, log);
    };
    std::string message;
    try {
      const Reading reading(open);
    } catch (const InputError& error) {
      message = error.what();
    }
    EXPECT_THAT(message, AllOf(HasSubstr(name), HasSubstr("64 MiB"), HasSubstr(cause)));
    EXPECT_LT(taken, detail::max_row_bytes + (1 << 20));
  }
}

TEST(ReadLimits, RowsComeBeforeTheFileEnds) {
  for (const auto& [name, start, filler] : {std::tuple{"a.json", "[", "{\"text\": \"a\"},"},
                                            {"a.json", "{\"data\": [", "{\"text\": \"a\"},"},
                                            {"a.csv", "text\n", "a\n"},
                                            {"a.txt", "a", "a"}}) {
    std::size_t taken = 0;
    const auto reader =
        detail::open_records(std::make_unique<EndlessBytes>(start, filler, taken), name, {}, log_nothing);
    for (int i = 0; i < 3; ++i) EXPECT_EQ(reader->rows_of(reader->next().value()).size(), 1);
    EXPECT_LT(taken, 5 << 20);
  }
}

TEST(ReadFolder, ListsDataFilesInOrderAndSaysWhatItPassesOver) {
  const TempDir folder;
  for (const char* name :
       {"b.JSONL", "a/2.csv.gz", "a/1.parquet", "README.md", "dataset_info.json", ".git/x.json", "logo.png"})
    folder.write(name, "");
  fs::create_directory_symlink(folder.path(), folder / "loop");
  std::vector<std::string> notes;
  const Log log = [&](std::string_view note) { notes.emplace_back(note); };
  EXPECT_THAT(detail::data_files(folder.path(), log),
              ElementsAre(folder / "a/1.parquet", folder / "a/2.csv.gz", folder / "b.JSONL"));
  EXPECT_THAT(
      notes,
      ElementsAre(HasSubstr("not read as data: .git/, README.md, dataset_info.json, logo.png, loop/")));
  EXPECT_THAT(detail::data_files(folder / "README.md", log), ElementsAre(folder / "README.md"));

  folder.write("pictures/a.png", "");
  EXPECT_THAT([&] { detail::data_files(folder / "pictures", log); },
              refuses_with("no data files", "only a.png"));
  EXPECT_THAT([&] { detail::data_files(folder / "absent", log); }, refuses_with("absent: cannot open"));
}

TEST(ReadFolder, WarnsOfMixedSplitsAndKinds) {
  const TempDir folder;
  const auto notes_with = [&](const char* name) {
    folder.write(name, "");
    std::vector<std::string> notes;
    detail::data_files(folder.path(), [&](std::string_view note) { notes.emplace_back(note); });
    return notes;
  };
  EXPECT_THAT(notes_with("train-00.jsonl"), IsEmpty());
  EXPECT_THAT(notes_with("latest.jsonl"), IsEmpty());
  EXPECT_THAT(notes_with("Test/00.jsonl"), ElementsAre(HasSubstr("train-00.jsonl and Test/00.jsonl")));
  EXPECT_THAT(notes_with("urls.txt"), testing::Contains(HasSubstr("plain text and rows, such as urls.txt")));
}

}  // namespace
}  // namespace lathe::test::files
