#include <csignal>
#include <cstdint>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <lathe/core/random.hpp>
#include <lathe/io/file.hpp>
#include <lathe/io/json.hpp>
#include <lathe/io/model_file.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test::files_test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

auto count_files(const TempDir& folder) { return std::distance(fs::directory_iterator(folder.path()), {}); }

TEST(File, ReadsAndMapsWhatWasWritten) {
  const TempDir folder;
  for (const std::string& bytes : {std::string(), std::string("a\0\r\n", 4), std::string(100'000, 'x')}) {
    write_file(folder / "file", bytes);
    EXPECT_EQ(file_text(folder / "file"), bytes);
    EXPECT_EQ(read_file(folder / "file"), bytes);
    const detail::MappedFile mapped(folder / "file");
    EXPECT_EQ(mapped.bytes(), bytes);
    mapped.release_pages();
    EXPECT_EQ(mapped.bytes(), bytes);
  }
  EXPECT_EQ(count_files(folder), 1);
}

TEST(File, ReadsAPipeThatCannotBeMapped) {
  const TempDir folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::string bytes(200'000, 'p');
  std::thread writer([&] { folder.write("pipe", bytes); });
  EXPECT_EQ(detail::MappedFile(folder / "pipe").bytes(), bytes);
  writer.join();
}

TEST(File, NamesWhatCannotBeOpened) {
  const TempDir folder;
  EXPECT_THAT([&] { read_file(folder / "absent"); }, refuses_with("absent", "No such file"));
  EXPECT_THAT([&] { return detail::MappedFile(folder.path()); }, refuses_with("is a folder"));
  EXPECT_THAT([&] { write_file(folder / "no/file", ""); }, fails_with("no/file: cannot write"));
}

TEST(ModelFile, FollowsLinksOnlyInsideTheFolder) {
  const TempDir root;
  root.write("model/sub/real", "mine");
  root.write("model-private/key", "secret");
  fs::create_directory_symlink("model", root / "shortcut");
  fs::create_symlink("sub/real", root / "model/inner");
  EXPECT_EQ(detail::read_model_file(root / "shortcut/inner"), "mine");
  EXPECT_EQ(detail::read_model_file(root / "model/", "sub/real"), "mine");

  fs::create_symlink("../model-private/key", root / "model/relative");
  fs::create_symlink(root / "model-private/key", root / "model/absolute");
  fs::create_symlink("relative", root / "model/chain");
  fs::create_directory_symlink("../model-private", root / "model/folder");
  for (const char* name : {"relative", "absolute", "chain", "folder/key", "../model-private/key"})
    EXPECT_THAT([&] { detail::read_model_file(root / "model", name); },
                refuses_with(name, "outside its folder"));
}

TEST(ModelFile, ASnapshotMayLeadToTheCachesBlobsAlone) {
  const TempDir cache;
  const auto link = [&](const std::string& from, const std::string& to) {
    fs::create_directories((cache / from).parent_path());
    fs::create_symlink(to, cache / from);
    return [file = cache / from] { return detail::read_model_file(file); };
  };
  for (const char* file : {"models--a/blobs/1", "blobs/ab/2", "models--b/blobs/3", "token", "plain/blobs/4"})
    cache.write(file, file);
  link("models--a/blobs/2", "../../blobs/ab/2");
  link("models--a/blobs/5", "../../token");
  EXPECT_EQ(link("models--a/snapshots/c/own", "../../blobs/1")(), "models--a/blobs/1");
  EXPECT_EQ(link("models--a/snapshots/c/sub/own", "../../../blobs/1")(), "models--a/blobs/1");
  EXPECT_EQ(link("models--a/snapshots/c/shared", "../../blobs/2")(), "blobs/ab/2");

  const auto is_refused = refuses_with("outside its folder");
  EXPECT_THAT(link("models--a/snapshots/c/foreign", "../../../models--b/blobs/3"), is_refused);
  EXPECT_THAT(link("models--a/snapshots/c/token", "../../blobs/5"), is_refused);
  EXPECT_THAT(link("plain/snapshots/c/file", "../../blobs/4"), is_refused);
  link("models--c/blobs", "..");
  EXPECT_THAT(link("models--c/snapshots/c/file", "../../blobs/token"), is_refused);
}

TEST(ModelFile, MustBeARegularFileOfBoundedSize) {
  const TempDir folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  fs::create_symlink("loop", folder / "loop");
  fs::create_directory(folder / "sub");
  fs::resize_file(folder.write("large", ""), detail::max_model_file_bytes + 1);
  EXPECT_THAT([&] { detail::read_model_file(folder / "pipe"); }, refuses_with("pipe: is not a regular file"));
  EXPECT_THAT([&] { detail::read_model_file(folder / "loop"); }, refuses_with("loop: cannot open"));
  EXPECT_THAT([&] { detail::read_model_file(folder / "sub"); }, refuses_with("sub: is a folder"));
  EXPECT_THAT([&] { detail::read_model_file(folder / "large"); }, refuses_with("large", "over the limit"));
}

TEST(Json, CountsTheNestingOfALongTextOutsideItsStrings) {
  const std::string start = R"(["\\", "\")" + std::string(2 << 20, '[') + "\",";
  const auto nested = [&](std::size_t depth) {
    return start + std::string(depth - 1, '[') + std::string(depth, ']');
  };
  EXPECT_EQ(parse_json(nested(detail::max_json_depth), "long").size(), 3U);
  EXPECT_THAT([&] { parse_json(nested(detail::max_json_depth + 1), "long"); },
              refuses_with("long", "128 levels"));
}

TEST(AtomicFile, LeavesTheOldFileUntilCommitted) {
  const TempDir folder;
  const auto path = folder.write("file", "old");
  detail::AtomicFile(path).write("abandoned");
  EXPECT_EQ(count_files(folder), 1);

  detail::AtomicFile file(path);
  file.write("ne");
  file.write("w");
  EXPECT_EQ(file_text(path), "old");
  file.commit();
  EXPECT_EQ(file_text(path), "new");
  EXPECT_THROW(file.write("late"), Error);
}

TEST(AtomicFile, SurvivesRunningOutOfRoom) {
  const TempDir folder;
  const auto path = folder.write("file", "old");
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const auto write_past_limit = [&] {
    const rlimit small{1000, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    std::string message;
    try {
      write_file(path, std::string(2000, 'x'));
    } catch (const Error& error) {
      message = error.what();
    }
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    return message;
  };
  EXPECT_THAT(write_past_limit(), AllOf(HasSubstr(path.string()), HasSubstr("too large")));
  EXPECT_EQ(file_text(path), "old");
  EXPECT_EQ(count_files(folder), 1);
}

// Few distinct keys, so that they repeat, in objects both under and over the size that gets an index.
std::string random_json(RandomKey key, int depth) {
  const std::vector<std::string> scalars = {
      "null", "true", "-3", "18446744073709551615", "2.5e-3", R"("é\n\ud83d\ude00")"};
  const auto kind = key.below(depth == 0 ? 1 : 3, 0);
  if (kind == 0) return scalars[key.below(scalars.size(), 1)];
  std::vector<std::string> items(key.below(30, 2));
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (kind == 2) items[i] = detail::cat('"', key.below(40, 3 + i), "\": ");
    items[i] += random_json(key.fork(100 + i), depth - 1);
  }
  return kind == 1 ? detail::cat('[', detail::join(items), ']') : detail::cat('{', detail::join(items), '}');
}

TEST(Json, BuildsWhatNlohmannBuilds) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const std::string text = random_json(RandomKey(seed), 3);
    ASSERT_EQ(parse_json(text, "text").dump(), Json::parse(text).dump()) << "seed " << seed;
  }
}

// This would take minutes if each key were compared with those before it.
TEST(Json, ReadsAHugeVocabularyInOrder) {
  constexpr int size = 150'000;
  std::string text = "{";
  for (int id = 0; id < size; ++id)
    text += "\"token" + std::to_string(size - id) + "\":" + std::to_string(id) + ',';
  text.back() = '}';
  int expected = 0;
  for (const Json& id : parse_json(text, "vocabulary")) ASSERT_EQ(id, expected++);
  EXPECT_EQ(expected, size);
}

TEST(Json, ReadsAFileSavedOnWindows) {
  const TempDir folder;
  EXPECT_EQ(read_json(folder.write("a.json", "\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n")).dump(), R"({"a":1})");
}

TEST(Json, NamesThePlaceAndTheCause) {
  const auto parsing = [](const std::string& text) { return [text] { return parse_json(text, "a.json"); }; };
  EXPECT_THAT(parsing("{\n  \"é\": 1,\n  \"é\" 2}"),
              refuses_with("a.json", "line 3, column 7", "expected ':'"));
  EXPECT_THAT(parsing("[1,]"), refuses_with("at column 4"));
  EXPECT_THAT(parsing(""), refuses_with("end of input"));
  EXPECT_THAT(parsing("{} {}"), refuses_with("column 4", "expected end of input"));
  EXPECT_THAT(parsing("\"\xFF\""), refuses_with("UTF-8"));
  EXPECT_THAT(parsing("1e999"), refuses_with("out of range"));
  EXPECT_THAT(parsing(std::string("{}\0x", 4)), refuses_with("column 3", "NUL"));
  EXPECT_THAT(parsing(std::string(1'000'000, '[')), refuses_with("more than 128 levels"));
  EXPECT_NO_THROW(
      parsing(std::string(detail::max_json_depth, '[') + std::string(detail::max_json_depth, ']'))());

  const TempDir folder;
  const auto pointer = folder.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT([&] { return read_json(pointer); }, refuses_with("tokenizer.json", "git lfs pull"));
}

JsonFields config() {
  return {parse_json(R"({"layers": 12, "rank": 16.0, "eps": 0.5, "tied": true, "name": "gpt", "bias": null,
                         "ids": [1, -2], "huge": 1e300, "rope": {"theta": 4000000000}})",
                     "config.json"),
          "config.json"};
}

TEST(JsonFields, ReadsTypedValues) {
  const JsonFields fields = config();
  EXPECT_EQ(fields.get<int>("layers"), 12);
  EXPECT_EQ(fields.get<int>("rank"), 16);
  EXPECT_EQ(fields.get<float>("eps"), 0.5F);
  EXPECT_TRUE(fields.get("tied", false));
  EXPECT_EQ(fields.get<std::string>("name"), "gpt");
  EXPECT_THAT(fields.get<std::vector<int>>("ids"), ElementsAre(1, -2));
  EXPECT_EQ(fields.object("rope").get<double>("theta"), 4e9);
  EXPECT_FALSE(fields.has("bias"));
  EXPECT_EQ(fields.get("bias", 3), 3);
  EXPECT_EQ(fields.get("absent", 3), 3);
}

TEST(JsonFields, NamesTheKeyAndWhatItMustBe) {
  const JsonFields fields = config();
  EXPECT_THAT([&] { fields.get<int>("heads"); }, refuses_with(R"(config.json: "heads" is missing)"));
  EXPECT_THAT([&] { fields.get("name", 0); }, refuses_with(R"("name" must be an integer, not "gpt")"));
  EXPECT_THAT([&] { fields.get<int>("eps"); }, refuses_with("an integer, not 0.5"));
  EXPECT_THAT([&] { fields.get<int>("huge"); }, refuses_with("an integer"));
  EXPECT_THAT([&] { fields.get<float>("huge"); }, refuses_with("too large"));
  EXPECT_THAT([&] { fields.get<bool>("layers"); }, refuses_with("true or false"));
  EXPECT_THAT([&] { fields.get<std::string>("bias"); }, refuses_with("a string, not null"));
  EXPECT_THAT([&] { fields.get<std::vector<unsigned>>("ids"); }, refuses_with("ids[1]", "from 0 to"));
  EXPECT_THAT([&] { fields.object("rope").get<int>("theta"); },
              refuses_with("config.json: rope", "2147483647"));
  EXPECT_THAT([&] { fields.object("ids"); }, refuses_with("ids", "JSON object, not a list"));
}

}  // namespace
}  // namespace lathe::test::files_test
