// Includes nothing of Arrow: linking lathe::parquet must be enough.
#include <string>
#include <utility>

#include <gmock/gmock.h>

#include "data/reading.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test {
namespace {

fs::path file(const std::string& name) { return fixture("files/" + name); }

TEST(Parquet, GivesTheRowsThatPyarrowWasGiven) {
  for (const auto& [table, lines] : {std::pair{"pairs.parquet", "pairs.jsonl"},
                                     {"pairs-zstd.parquet", "pairs.jsonl"},
                                     {"nested.parquet", "nested.jsonl"}}) {
    const Reading reading = read_path(file(table));
    EXPECT_THAT(reading.faults, IsEmpty());
    EXPECT_GE(reading.rows.size(), 4);
    EXPECT_EQ(reading.rows, read_path(file(lines)).rows) << table;
  }
}

TEST(Parquet, ReadsAPipe) {
  EXPECT_EQ(read_pipe(file_text(file("pairs.parquet"))).rows, read_path(file("pairs.jsonl")).rows);
}

TEST(Parquet, MapsColumnsAndNamesBadRows) {
  EXPECT_THAT([] { read_path(file("bad-rows.parquet")); },
              refuses_with("bad-rows.parquet: ", "the columns \"Inhalt\"", "--columns text=Inhalt"));
  const auto reading =
      read_path(file("bad-rows.parquet"), {.columns = {"text=Inhalt"}, .encoding = "latin1"});
  EXPECT_THAT(reading.rows, ElementsAre(TextRow{"", "good"}));
  EXPECT_THAT(reading.faults, ElementsAre("row 2: the row has no value for \"text\"",
                                          HasSubstr("row 3: invalid UTF-8: byte 0xE9")));
  EXPECT_THAT(reading.notes, ElementsAre(HasSubstr("--encoding has no effect")));
}

TEST(Parquet, RefusesARowPastTheLimit) {
  EXPECT_THAT([] { read_path(file("long-row.parquet")); }, refuses_with("long-row.parquet: row 1", "64 MiB"));
}

TEST(Parquet, RefusesDamagedFiles) {
  const TempDir folder;
  std::string bytes = file_text(file("pairs.parquet"));
  EXPECT_THAT([&] { read_path(folder.write("cut.parquet", bytes.substr(0, bytes.size() - 9))); },
              refuses_with("cut.parquet: cannot be read as Parquet"));
  bytes[bytes.find("None")] = 'n';
  EXPECT_THAT([&] { read_path(folder.write("changed.parquet", bytes)); },
              refuses_with("changed.parquet: ", "CRC"));
}

}  // namespace
}  // namespace lathe::test
