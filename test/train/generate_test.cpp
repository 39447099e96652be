#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/errors.hpp"
#include "support/models.hpp"

namespace lathe::test::generate_test {
namespace {

using testing::HasSubstr;
using Engine = CpuTrainer::Backend;
using Ids = std::vector<TokenId>;

constexpr std::string_view opening = "The old lathe in the corner of the workshop";

CpuTrainer::Model load(const std::string& name) { return CpuTrainer(quiet()).load(tiny_model(name)); }

std::vector<Prompt> random_prompts(const std::vector<Index>& lengths, Index vocabulary = 256) {
  std::vector<Prompt> prompts(lengths.size());
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    for (Index at = 0; at < lengths[i]; ++at)
      prompts[i].ids.push_back(TokenId(RandomKey(i).below(vocabulary, at)));
  }
  return prompts;
}

std::vector<Ids> ids_of(const std::vector<Generation>& replies) {
  std::vector<Ids> ids;
  ids.reserve(replies.size());
  for (const Generation& reply : replies) ids.push_back(reply.ids);
  return ids;
}

/// So many that replies end at different times.
Ids many_stop_tokens() {
  Ids ids;
  for (TokenId id = 0; id < 256; id += 4) ids.push_back(id);
  return ids;
}

TEST(GenerateOptions, RefusesByNameWhatIsOutOfRangeOrHasNoEffect) {
  const auto checking = [](const GenerateOptions& options) { return [=] { options.check(); }; };
  EXPECT_THAT(checking({.max_new_tokens = 0}), refuses_with("max_new_tokens", "got 0"));
  EXPECT_THAT(checking({.batch_size = 0}), refuses_with("batch_size", "got 0"));
  for (const double wrong : {-0.5, double{NAN}, double{INFINITY}}) {
    EXPECT_THAT(checking({.temperature = wrong}), refuses_with("temperature must"));
    EXPECT_THAT(checking({.top_p = wrong}), refuses_with("top_p must"));
  }
  EXPECT_THAT(checking({.top_p = 0}), refuses_with("top_p must"));
  EXPECT_THAT(checking({.top_p = 90}), refuses_with("top_p", "got 90"));
  EXPECT_THAT(checking({.top_k = -1}), refuses_with("top_k", "got -1"));
  EXPECT_THAT(checking({.temperature = 0, .top_k = 5}), refuses_with("top_k has no effect"));
  EXPECT_THAT(checking({.temperature = 0, .top_p = 0.5}), refuses_with("top_p has no effect"));
  EXPECT_THAT(checking({.seed = 1}), refuses_with("seed has no effect"));
  EXPECT_THAT(checking({.stop = {"a", ""}}), refuses_with("stop", "empty"));
  EXPECT_THAT(checking({.stop = {"\xC3"}}), refuses_with("stop", "UTF-8"));

  const auto model = load("llama");
  EXPECT_THAT([&] { model.generate("Hi", {.top_k = -1}); }, refuses_with("top_k"));
  EXPECT_THAT([&] { model.generate("Hi", {.stop_token_ids = {331}}); },
              refuses_with("stop_token_ids", "330"));
  const Json chat = Json::array({{{"role", "user"}, {"content", "Hi"}}});
  EXPECT_THAT([&] { model.reply(chat, {.raw = true}); }, refuses_with("raw has no effect"));
}

TEST(Generate, SamplesAsItsSeedAndSettingsSay) {
  const auto model = load("llama");
  const auto ids = [&](GenerateOptions options) {
    options.max_new_tokens = 24;
    options.raw = true;
    return model.generation(opening, options).ids;
  };
  const auto greedy = read_json(fixture("models/llama/reference/values.json"))["greedy_ids"].get<Ids>();
  EXPECT_EQ(ids({}), greedy);
  EXPECT_EQ(ids({.temperature = 0}), greedy);
  EXPECT_EQ(ids({.temperature = 1e-6}), greedy);
  EXPECT_EQ(ids({.temperature = 5, .top_k = 1}), greedy);
  EXPECT_EQ(ids({.temperature = 5, .top_p = 1e-4}), greedy);

  const Ids sampled = ids({.top_k = 20, .seed = 7});
  EXPECT_NE(sampled, greedy);
  EXPECT_EQ(ids({.temperature = 1, .top_k = 20, .seed = 7}), sampled);
  EXPECT_NE(ids({.top_k = 20, .seed = 8}), sampled);
  EXPECT_EQ(ids({.top_p = 1}), ids({.temperature = 1}));
  // At this temperature only the random numbers count, and each position has its own.
  const Ids uniform = ids({.temperature = 1e9});
  EXPECT_GT(std::set(uniform.begin(), uniform.end()).size(), uniform.size() * 3 / 4);
}

TEST(Generate, EndsAtAStopTokenOrAStopTextThatSpansTokens) {
  const auto model = load("llama");
  const Tokenizer& tokenizer = model.codec()->tokenizer();
  std::string streamed;
  const GenerateOptions plain{
      .max_new_tokens = 24, .raw = true, .temperature = 1, .on_text = [&](std::string_view piece) {
        EXPECT_FALSE(detail::first_invalid_utf8(piece));
        streamed += piece;
      }};
  const auto generation = [&](const std::vector<std::string>& stop, const Ids& stop_token_ids = {}) {
    GenerateOptions options = plain;
    options.stop = stop;
    options.stop_token_ids = stop_token_ids;
    streamed.clear();
    Generation reply = model.generation(opening, options);
    EXPECT_EQ(streamed, reply.text);
    return reply;
  };
  const Generation whole = generation({});
  ASSERT_FALSE(whole.stopped);

  const Generation by_token = generation({}, {whole.ids[5]});
  EXPECT_TRUE(by_token.stopped);
  EXPECT_EQ(by_token.ids, Ids(whole.ids.begin(), std::ranges::find(whole.ids, whole.ids[5]) + 1));
  EXPECT_EQ(by_token.text, tokenizer.decode(std::span(by_token.ids).first(by_token.ids.size() - 1)));

  for (std::size_t at = 0; at + 20 < whole.text.size(); at += 5) {
    const std::size_t begin = detail::character_start(whole.text, at);
    const std::string stop = whole.text.substr(begin, detail::character_start(whole.text, at + 12) - begin);
    const Generation by_text = generation({"never said", stop});
    EXPECT_TRUE(by_text.stopped);
    EXPECT_EQ(by_text.text, whole.text.substr(0, whole.text.find(stop)));
    EXPECT_LT(by_text.ids.size(), whole.ids.size());
  }

  // The reply ends in the start of a stop text, which was held back until then.
  const Generation unfinished = generation({whole.text + "!"});
  EXPECT_FALSE(unfinished.stopped);
  EXPECT_EQ(unfinished.text, whole.text);
}

TEST(StoppableText, NeverSettlesAPartOfTheStopHoweverTheTextIsCut) {
  for (int trial = 0; trial < 2000; ++trial) {
    std::uint64_t draw = 0;
    const auto word = [&](std::size_t most) {
      std::string text(1 + RandomKey(trial).below(most, draw++), ' ');
      for (char& letter : text) letter = "aab"[RandomKey(trial).below(3, draw++)];
      return text;
    };
    const std::vector<std::string> stops{word(6), word(6)};
    detail::StoppableText text(stops);
    std::string all, settled;
    for (int piece = 0; piece < 5; ++piece) {
      const std::string next = word(4);
      all += next;
      text.append(next);
      if (text.has_stopped()) continue;
      ASSERT_TRUE(text.settled().starts_with(settled)) << trial;
      settled = text.settled();
      const std::string held = all.substr(settled.size());
      ASSERT_TRUE(stops[0].starts_with(held) || stops[1].starts_with(held)) << trial;
    }
    std::pair first{all.npos, all.npos};  // the end and the start of the first stop to be complete
    for (const std::string& stop : stops) {
      if (const auto at = all.find(stop); at != all.npos) first = std::min(first, {at + stop.size(), at});
    }
    ASSERT_EQ(text.text(), all.substr(0, first.second)) << trial;
    ASSERT_EQ(text.has_stopped(), first.second != all.npos) << trial;
    ASSERT_TRUE(text.text().starts_with(settled)) << trial;
  }
}

TEST(Generate, NamesThePromptWhoseLogitsAreNotFinite) {
  const auto model = load("llama-untied");
  const auto table = model.network().named_parameters().front().parameter;
  ASSERT_NE(table, model.network().head());
  table.set_value(
      write_floats(model.backend(), table.take_value(), 7 * table.shape().cols(), std::vector<float>{NAN}));
  const std::vector<Prompt> prompts{{.ids = {5, 6}}, {.ids = {5, 7}, .place = "rows.csv: line 9"}};
  for (const double temperature : {0.0, 1.0}) {
    EXPECT_THAT([&] { model.generate_batch(prompts, {.temperature = temperature}); },
                refuses_with("rows.csv: line 9", "not finite at token 1"));
  }
}

class Batched : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Models, Batched, testing::Values("llama", "gpt2"), test_name);

TEST_P(Batched, EqualsOneAtATime) {
  const auto model = load(GetParam());
  // More than one pass holds, so a prompt is read in two pieces.
  const auto prompts = random_prompts({130, 1, 140, 3, 135, 145, 125, 138, 142, 141, 17, 2, 40});
  for (const double temperature : {0.0, 0.9}) {
    GenerateOptions options{
        .max_new_tokens = 7, .temperature = temperature, .stop_token_ids = many_stop_tokens()};
    if (temperature > 0) options.top_p = 0.9;
    options.batch_size = 1;
    const std::vector<Ids> alone = ids_of(model.generate_batch(prompts, options));
    EXPECT_LT(std::ranges::min(alone, {}, std::ranges::size).size(), 7);
    for (const Index batch_size : {3, 64}) {
      options.batch_size = batch_size;
      EXPECT_EQ(ids_of(model.generate_batch(prompts, options)), alone) << batch_size << " at " << temperature;
    }
  }
}

TEST_P(Batched, GivesTransformersTokensInASlotThatWasUsedBefore) {
  const Json want = read_json(fs::path(tiny_model(GetParam())) / "reference/values.json");
  auto prompts = random_prompts({60, 45, 9});
  prompts.push_back({.ids = want["prompt_ids"].get<Ids>()});
  const Generation last =
      load(GetParam())
          .generate_batch(prompts, {.max_new_tokens = std::ssize(want["greedy_ids"]), .batch_size = 2})
          .back();
  EXPECT_EQ(last.ids, want["greedy_ids"].get<Ids>());
}

TEST(GenerateBatch, KeepsWindowsAndAlibiWithinEachSlot) {
  const auto prompts = random_prompts({20, 1, 9, 14, 3}, 29);
  const auto sampled = [&](const CpuTrainer::Model& model, Index batch_size) {
    std::vector<Ids> ids(prompts.size());  // these models have no tokenizer
    detail::continue_prompts(model.backend(), model.network(), prompts,
                             {.temperature = 1, .batch_size = batch_size},
                             [&](std::size_t prompt, TokenId token, bool /*is_last*/) {
                               ids[prompt].push_back(token);
                               return ids[prompt].size() < 14 - 2 * prompt;
                             });
    return ids;
  };
  for (const std::string family : {"mistral", "mpt"}) {
    const std::string folder = fixture("families/" + family);
    const auto flash = CpuTrainer(quiet()).load(folder);
    const auto plain = CpuTrainer(quiet({.attn_impl = AttentionImpl::plain})).load(folder);
    const std::vector<Ids> alone = sampled(flash, 1);
    EXPECT_EQ(sampled(flash, 3), alone) << family;
    EXPECT_EQ(sampled(plain, 3), alone) << family;
  }
}

TEST(GenerateBatch, StreamsAndHandsOverInOrder) {
  const auto model = load("gpt2");
  const std::vector<Prompt> prompts(9, model.encode_prompt(opening));
  std::string streamed;
  std::vector<Generation> replies;
  model.generate_batch(prompts,
                       {.max_new_tokens = 12,
                        .temperature = 1,
                        .stop_token_ids = many_stop_tokens(),
                        .batch_size = 4,
                        .on_text = [&](std::string_view piece) { streamed += piece; }},
                       [&](std::size_t index, Generation reply) {
                         EXPECT_EQ(index, replies.size());
                         EXPECT_EQ(std::exchange(streamed, {}), reply.text);
                         EXPECT_EQ(reply.prompt_ids, prompts[index].ids);
                         replies.push_back(std::move(reply));
                       });
  const std::vector<Ids> ids = ids_of(replies);
  ASSERT_EQ(ids.size(), prompts.size());
  EXPECT_FALSE(std::ranges::is_sorted(std::span(ids).first(4), {}, std::ranges::size)) << "none had to wait";
  EXPECT_GT(std::set(ids.begin(), ids.end()).size(), 6) << "each prompt has its own draws";
}

TEST(GenerateBatch, HandsAReplyOverBeforeLaterOnesAreComputed) {
  const auto model = load("gpt2");
  std::vector<double> flops;
  model.generate_batch(random_prompts({4, 4, 4}), {.max_new_tokens = 2, .batch_size = 2},
                       [&](std::size_t, const Generation&) { flops.push_back(model.backend().flops()); });
  EXPECT_LT(flops.at(1), flops.at(2));
}

TEST(GenerateBatch, ChecksEveryPromptBeforeAnyWork) {
  const auto model = load("gpt2");
  EXPECT_TRUE(model.generate_batch({}).empty());
  const double before = model.backend().flops();
  const auto generating = [&](const Prompt& last) {
    return [&, last] { model.generate_batch(std::vector{Prompt{.ids = {1}}, last}, {.batch_size = 1}); };
  };
  EXPECT_THAT(generating({}), refuses_with("prompt 2: ", "empty"));
  EXPECT_THAT(generating({.ids = {1, 9999}}), refuses_with("prompt 2: ", "got 9999"));
  EXPECT_THAT(generating({.ids = Ids(256), .place = "a.jsonl: line 4"}),
              refuses_with("a.jsonl: line 4: ", "no room"));
  EXPECT_EQ(model.backend().flops(), before);
}

TEST(PromptQueue, BoundsEachPassAndKeepsItsSlotsBusy) {
  const auto prompts = random_prompts({3000, 5, 1024, 1, 900, 900, 2, 2500, 7});
  detail::PromptQueue queue(prompts, {.max_new_tokens = 9, .batch_size = 3}, {256, 3004});
  EXPECT_EQ(queue.capacity(), 3004);
  std::vector<Index> replies(prompts.size());
  Index tokens = 0, unfinished = std::ssize(prompts);
  while (!queue.empty()) {
    const detail::GenerationPass pass = queue.next_pass();
    const Index size = std::ssize(pass.batch.tokens);
    tokens += size;
    ASSERT_LE(size, 1024);
    ASSERT_TRUE(size == 1024 || std::ssize(pass.slots) == std::min<Index>(unfinished, 3));
    queue.advance(Ids(pass.seeds.size()), [&](std::size_t prompt, TokenId, bool is_last) {
      const bool goes_on = ++replies[prompt] < 9 - Index(prompt) && !is_last;
      unfinished -= goes_on ? 0 : 1;
      return goes_on;
    });
  }
  EXPECT_THAT(replies, testing::ElementsAre(4, 8, 7, 6, 5, 4, 3, 2, 1));
  EXPECT_EQ(tokens, 8339 + 40 - 9)
      << "each token but a reply's last is computed once, and there is no padding";
}

TEST(KvCache, RefusesRowsThatWouldLeaveOrShareASlot) {
  KvCache<Engine> cache(2, 2);
  const auto passing = [&](const Ids& positions, const Ids& offsets, const std::vector<Index>& slots) {
    return [=, &cache] {
      const Batch batch{.tokens = positions, .positions = positions, .offsets = offsets};
      const Pass<Engine> pass(Engine(), batch, {.cache = &cache, .cache_slots = slots});
    };
  };
  EXPECT_THAT(passing({0, 1, 2}, {0, 3}, {0}), fails_with("holds 2 tokens, got 3"));
  EXPECT_THAT(passing({0, 1}, {0, 1, 2}, {1, 1}), fails_with("1 twice"));
  EXPECT_THAT(passing({0}, {0, 1}, {2}), fails_with("from 0 to 1, got 2"));
  EXPECT_THAT(passing({0}, {0, 1}, {0, 1}), fails_with("a cache slot for each row"));
  passing({0, 1, 0}, {0, 2, 3}, {1, 0})();
  EXPECT_EQ(cache.length(0), 1);
  EXPECT_EQ(cache.length(1), 2);
  EXPECT_THAT([] { KvCache<Engine>(1 << 20, 1 << 11).length(); }, refuses_with("2048 sequences"));
}

TEST(GenerateBatch, ItsRehearsalGivesItsPeak) {
  const auto files = detail::ModelFiles::open(tiny_model("llama"), std::nullopt, quiet());
  for (const auto& [count, length] : {std::pair<Index, Index>{1, 200}, {8, 140}, {40, 2}}) {
    const GenerateOptions options{.max_new_tokens = 4, .top_p = 0.9, .batch_size = count};
    const MetaBackend meta;
    const auto outline = detail::outline_network(meta, files.recipe(std::nullopt));
    const Index weights = meta.arena().live_bytes();
    detail::rehearse_generation(meta, outline, {count, length, 4, detail::sampling_of(options)});
    const auto planned = double(meta.peak_memory_bytes() - weights);

    const auto model = load("llama");
    model.generate_batch(random_prompts(std::vector(2 * count, length)), options);
    EXPECT_NEAR(double(model.backend().arena().peak_bytes() - weights), planned, 0.01 * planned) << count;
  }
}

TEST(Generation, StreamsItsTextAndEndsAtTheModelsLastPosition) {
  const auto model = CpuTrainer().load(tiny_model("gpt2"));
  std::string streamed;
  const Generation reply = model.generation(
      "The old lathe", {.max_new_tokens = 9, .on_text = [&](std::string_view piece) { streamed += piece; }});
  EXPECT_EQ(streamed, reply.text);
  EXPECT_EQ(reply.text, model.codec()->tokenizer().decode(reply.ids));

  Index count = 0;
  test::generate_tokens(model.backend(), model.network(), std::vector<TokenId>(250, 5), 100,
                        [&](TokenId) { return ++count > 0; });
  EXPECT_EQ(count, 6);
  EXPECT_THAT([&] { model.generate(std::string(2000, '#')); }, refuses_with("no room", "256"));
  EXPECT_THAT([&] { model.generate(""); }, refuses_with("empty"));
  EXPECT_THAT([&] { model.generate("caf\xE9"); }, refuses_with("UTF-8"));
}

}  // namespace
}  // namespace lathe::test::generate_test
