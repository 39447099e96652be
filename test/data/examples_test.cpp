// Tokenised rows: how they are stored, cached, split, mixed and packed.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <fstream>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/data/encode.hpp>
#include <lathe/data/sampler.hpp>

#include "data/helpers.hpp"
#include "support/errors.hpp"

namespace lathe::examples_test {
namespace {

using test::refuses_with;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Rows = std::vector<Index>;

/// Row i has `lengths[i]` tokens, each `first + i`.
Dataset rows_of_lengths(const Rows& lengths, TokenId first = 0) {
  std::vector<Example> rows;
  for (const Index length : lengths) {
    const std::vector<TokenId> ids(length, first++);
    rows.push_back({ids, ids});
  }
  return Dataset::from_examples(std::move(rows));
}

Rows random_lengths(std::size_t count, Index longest, unsigned seed) {
  std::mt19937 random(seed);
  Rows lengths(count);
  for (Index& length : lengths) length = 2 + static_cast<Index>(random() % (longest - 1));
  return lengths;
}

Rows first_ids(const Examples& examples) {
  Rows ids;
  for (const Example& row : examples) ids.push_back(row.input_ids.front());
  return ids;
}

Rows up_to(Index count) { return ranges::views::iota(Index{0}, count) | ranges::to_vector; }

/// The micro-batches of one epoch.
std::vector<Rows> epoch_of(const Sampler& sampler, Index epoch) {
  std::vector<Rows> batches;
  for (Index step = 0; step < sampler.steps_per_epoch(); ++step)
    std::ranges::move(sampler.micro_batches(epoch * sampler.steps_per_epoch() + step),
                      std::back_inserter(batches));
  return batches;
}

Rows sorted_rows(const std::vector<Rows>& batches) {
  Rows rows = batches | ranges::views::join | ranges::to_vector;
  std::ranges::sort(rows);
  return rows;
}

TEST(Examples, GiveBackAnyIdsAndLabels) {
  std::mt19937 random(1);
  for (const TokenId vocabulary : {3, 1 << 16, (1 << 16) + 1}) {
    std::vector<Example> rows(200);
    for (Index line = 0; Example & row : rows) {
      for (auto length = random() % 40; length > 0; --length) {
        const auto id = static_cast<TokenId>(random() % vocabulary);
        row.input_ids.push_back(id);
        row.labels.push_back(std::array{id, id, ignored_label, 1}[random() % 4]);
      }
      for (auto* list : {&row.input_ids, &row.labels}) list->insert(list->end(), 2, vocabulary - 1);
      row.line = ++line;
    }
    const Examples stored = encode(Dataset::from_examples(rows), {}, {.vocab_size = vocabulary});
    EXPECT_EQ(stored.to_vector(), rows);
    EXPECT_EQ(stored.size_of(7), (RowSize{std::ssize(rows[7].labels), rows[7].target_count()}));
    EXPECT_THROW(stored[200], Error);
  }
}

TEST(Examples, SplitIntoDisjointPartsBySeedAndSplitAgain) {
  const Examples all =
      encode(Dataset::mix({{rows_of_lengths(Rows(30, 2))}, {rows_of_lengths(Rows(10, 2), 30)}}), {});
  const auto split = [](const Examples& whole, Index count, std::uint64_t seed) {
    const auto parts = whole.split(count, seed);
    Rows both;
    std::ranges::merge(first_ids(parts.first), first_ids(parts.second), std::back_inserter(both));
    EXPECT_EQ(both, first_ids(whole));
    EXPECT_EQ(parts.second.size(), count);
    return parts;
  };
  for (Index count = 2; count < 39; ++count) {
    const auto [rest, held_out] = split(all, count, count);
    split(rest, rest.size() / 2, 1);
    split(held_out, count / 2, 1);
  }
  EXPECT_EQ(first_ids(all.split(5, 1).second), first_ids(all.split(5, 1).second));
  EXPECT_NE(first_ids(all.split(5, 1).second), first_ids(all.split(5, 2).second));
  EXPECT_THAT([&] { all.split(40, 1); }, refuses_with("40 of 40"));
}

TEST(Mixing, SharesEachEpochByWeightAndRepeatsNoRowBeforeTheOthersCame) {
  const Examples rows =
      encode(Dataset::mix({{rows_of_lengths(Rows(90, 2)), 1}, {rows_of_lengths(Rows(10, 2)), 3}}), {});
  for (const bool shuffle : {true, false}) {
    const Sampler sampler(rows, {.batch_rows = 7, .shuffle = shuffle});
    EXPECT_THAT(sampler.laps_per_epoch(), ElementsAre(25.0 / 90, 7.5));
    Rows seen(100);
    for (Index epoch = 0; epoch < 8; ++epoch) {
      for (const Index row : sorted_rows(epoch_of(sampler, epoch))) ++seen[row];
      EXPECT_EQ(std::reduce(seen.begin(), seen.begin() + 90), 25 * (epoch + 1));
      for (const auto part : {std::span(seen).first(90), std::span(seen).last(10)})
        EXPECT_LE(std::ranges::max(part) - std::ranges::min(part), 1);
    }
  }
}

TEST(Mixing, NestsAndLeavesNoSourceOut) {
  const Dataset ten = rows_of_lengths(Rows(10, 2));
  const auto laps = [](const Dataset& mix) { return Sampler(encode(mix, {})).laps_per_epoch(); };
  EXPECT_THAT(laps(Dataset::mix({{Dataset::mix({{ten, 4}, {ten, 1}}), 1}, {ten, 1}})),
              ElementsAre(1.2, 0.3, 1.5));
  EXPECT_THAT(laps(Dataset::mix({{ten, 1e-9}, {ten, 1}, {ten, 1e-9}})), ElementsAre(0.1, 2.8, 0.1));
  for (const double weight : {0.0, -1.0, std::nan("")})
    EXPECT_THAT([&] { Dataset::mix({{ten, weight}}); }, refuses_with("weight"));
}

TEST(Packing, HoldsEveryRowOnceWithinTheBudgetAndWastesLittle) {
  for (const auto& [count, budget] : {std::pair{1, 100}, {700, 100}, {1500, 1000}, {300, 100'000}}) {
    const Rows lengths = random_lengths(count, 60, count);
    const Sampler sampler(encode(rows_of_lengths(lengths), {}), {.seed = 3, .pack_tokens = budget});
    const std::vector<Rows> packs = epoch_of(sampler, 1);
    EXPECT_EQ(sorted_rows(packs), up_to(count));
    for (const Rows& pack : packs) {
      Index tokens = 0;
      for (const Index row : pack) tokens += lengths[row];
      EXPECT_LE(tokens, budget);
    }
    EXPECT_LE(packs.size(), std::ceil(1.02 * std::reduce(lengths.begin(), lengths.end()) / budget));
  }
}

TEST(Packing, LeavesALongerRowAloneAndKeepsSourcesApart) {
  const Examples rows =
      encode(Dataset::mix({{rows_of_lengths({4, 20, 6})}, {rows_of_lengths({9, 2, 2})}}), {});
  EXPECT_THAT(epoch_of(Sampler(rows, {.shuffle = false, .pack_tokens = 10}), 0),
              ElementsAre(Rows{0, 2}, Rows{1}, Rows{3}, Rows{4, 5}));
}

TEST(Grouping, GivesAStepRowsOfLikeLengthAndAnEpochEveryRowOnce) {
  const Rows lengths = random_lengths(1003, 200, 5);
  const Examples rows = encode(rows_of_lengths(lengths), {});
  const auto mean_spread = [&](bool groups) {
    const auto batches = epoch_of(Sampler(rows, {.batch_rows = 4, .group_by_length = groups}), 2);
    EXPECT_EQ(sorted_rows(batches), up_to(1003));
    Index spread = 0;
    for (const Rows& batch : batches) {
      const auto [least, most] = std::ranges::minmax(batch, {}, [&](Index row) { return lengths[row]; });
      spread += lengths[most] - lengths[least];
    }
    return spread / std::ssize(batches);
  };
  EXPECT_LT(mean_spread(true), 6);
  EXPECT_GT(mean_spread(false), 100);
}

class Cache : public testing::Test {
 protected:
  /// Just large enough to be cached, with few tokens. Line 2 is left out.
  static std::string rows_ending_in(TokenId last) {
    return detail::cat(R"({"input_ids": [5, 6, 7], "labels": [-100, 6, 7], "notes": ")",
                       std::string(detail::least_cached_bytes, 'x'), "\"}\n",
                       R"({"input_ids": [5, 6], "labels": [-100, -100]})", '\n', R"({"text": "a"})", '\n',
                       R"({"input_ids": [1, )", last, "]}\n");
  }

  std::vector<Example> load(const fs::path& path) {
    log.clear();
    rules.log = log.log();
    return encode(Dataset::open(path), codec, rules).to_vector();
  }

  bool tokenises(const fs::path& path) {
    load(path);
    return testing::Value(log, Contains(HasSubstr("tokens are kept in")));
  }

  std::vector<fs::path> files_with(std::string_view extension) const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::directory_iterator(*rules.cache_dir))
      if (entry.path().extension() == extension) found.push_back(entry.path());
    return found;
  }

  test::TempDir folder;
  const fs::path file = folder.write("rows.jsonl", rows_ending_in(8));
  test::LogLines log;
  TextCodec codec = test::TextModel("byte-level").codec();
  EncodeRules rules{.cache_dir = folder / "cache"};
};

TEST_F(Cache, GivesTheSameRowsAndMessagesAgainUnderAnyName) {
  const std::vector<Example> made = load(file);
  EXPECT_THAT(log,
              ElementsAre(HasSubstr("rows.jsonl: line 2"), HasSubstr("3 of 4"), HasSubstr("are kept in")));
  fs::copy_file(file, folder / "v2.moved.jsonl");
  EXPECT_EQ(load(folder / "v2.moved.jsonl"), made);
  EXPECT_THAT(log, ElementsAre(HasSubstr("moved.jsonl: line 2"), HasSubstr("3 of 4")));
  rules.cache_dir.reset();
  EXPECT_EQ(load(file), made);
}

TEST_F(Cache, IsKeyedByTheSettingsTheTokenizerAndTheTemplate) {
  EXPECT_TRUE(tokenises(file));
  EXPECT_FALSE(tokenises(file));
  rules.max_length = 2;
  EXPECT_TRUE(tokenises(file));
  rules.train_on = TrainOn::last;
  EXPECT_TRUE(tokenises(file));
  codec = test::TextModel("sentencepiece").codec();
  EXPECT_TRUE(tokenises(file));
  codec = test::TextModel("sentencepiece", test::fixture_template("chatml.jinja")).codec();
  EXPECT_TRUE(tokenises(file));
  EXPECT_FALSE(tokenises(file));
}

TEST_F(Cache, SeesAnEditThatKeepsTheSizeAndTheTimeOfModification) {
  for (const int pause : {0, 50}) {  // before the hash is remembered, and after
    folder.write("rows.jsonl", rows_ending_in(8));
    std::this_thread::sleep_for(std::chrono::milliseconds(pause));
    EXPECT_EQ(load(file).back().input_ids.back(), 8);
    const auto modified = fs::last_write_time(file);
    fs::last_write_time(folder.write("rows.jsonl", rows_ending_in(9)), modified);
    EXPECT_EQ(load(file).back().input_ids.back(), 9);
  }
}

TEST_F(Cache, DoesNotHashAnUnchangedFileAgain) {
  while (!detail::FileStamp::of(file).has_settled())
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  load(file);
  const fs::path memo = files_with(".json").at(0);
  Json hashes = read_json(memo);
  hashes["hashes"][0][1] = "only a run that trusts this looks for other tokens";
  write_json(memo, hashes);
  EXPECT_TRUE(tokenises(file));
  write_file(memo, "not JSON");
  EXPECT_FALSE(tokenises(file));
}

TEST_F(Cache, DamageAnywhereIsMendedOrNamedAndNeverTrainedOn) {
  const std::vector<Example> made = load(file);
  const fs::path path = files_with(".tokens").at(0);
  const std::string whole = read_file(path);
  for (const std::size_t kept : {std::size_t{0}, whole.size() - 1}) {
    std::ofstream(path, std::ios::binary) << whole.substr(0, kept);
    EXPECT_EQ(load(file), made);
    EXPECT_THAT(log, Contains(HasSubstr("is made again")));
  }
  for (std::size_t place = 0; place < whole.size(); ++place) {
    std::string damaged = whole;
    damaged[place] ^= static_cast<char>(1 << place % 8);
    const auto read_all = [&] {
      const detail::TokenStore store(damaged, {"store"});
      for (Index row = 0; row < store.size(); ++row) store[row];
    };
    EXPECT_THAT(read_all, test::fails_with("damaged")) << place;
  }
}

TEST_F(Cache, ABadRowLeavesNothingBehindAndIsNeverSkippedUnasked) {
  folder.write("rows.jsonl", rows_ending_in(8) + "{}");
  rules.skip_bad_rows = true;
  EXPECT_EQ(load(file).size(), 3);
  rules.skip_bad_rows = false;
  EXPECT_THAT([&] { load(file); }, refuses_with("line 5"));
  EXPECT_EQ(files_with(".tokens").size(), 1);
  EXPECT_EQ(files_with(".partial").size(), 0);
}

TEST_F(Cache, AFolderThatCannotBeMadeOnlyCostsTheCache) {
  rules.cache_dir = file / "below a file";
  EXPECT_EQ(load(file).size(), 3);
  EXPECT_THAT(log, Contains(HasSubstr("held in memory")));
}

TEST_F(Cache, ClearsWhatAKilledRunLeftButNotWhatALiveOneWrites) {
  const auto age = [](const fs::path& path) {
    fs::last_write_time(path, fs::last_write_time(path) - std::chrono::minutes(1));
    return path;
  };
  detail::Spool live(rules.cache_dir);
  const fs::path in_use = age(live.flush());
  age(folder.write("cache/killed.partial", "tokens"));
  load(file);
  EXPECT_THAT(files_with(".partial"), ElementsAre(in_use));
}

TEST_F(Cache, RowsThatOutgrowMemoryGoThroughAFileThatNoOneElseSees) {
  constexpr Index length = 1 << 20, count = detail::Spool::most_in_memory / 4 / length + 2;
  rules.max_length = length;
  const Examples rows = encode(rows_of_lengths(Rows(count, length)), {}, rules);
  EXPECT_TRUE(fs::is_empty(*rules.cache_dir));
  EXPECT_EQ(first_ids(rows), up_to(count));
}

TEST(CacheFormat, Version1Opens) {
  const detail::TokenStore store(test::fixture("data/version-1.tokens"), {"rows.jsonl"});
  ASSERT_EQ(store.size(), 3);
  EXPECT_EQ(store[0], (Example{{5, 6, 7}, {ignored_label, 6, 7}, 1}));
  EXPECT_EQ(store[2], (Example{{1, 8}, {1, 8}, 4}));
  EXPECT_THAT(store.notes().report.dropped, ElementsAre(std::pair{"no label", 1}));
}

}  // namespace
}  // namespace lathe::examples_test
