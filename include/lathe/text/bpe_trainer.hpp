// Trains a byte-level BPE tokenizer, with the same merges as the `tokenizers` library's BpeTrainer.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/parallel.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/file.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/added_tokens.hpp>
#include <lathe/text/tokenizer/byte_level.hpp>
#include <lathe/text/tokenizer/file_parts.hpp>
#include <lathe/text/tokenizer/merge_learner.hpp>
#include <lathe/text/tokenizer/steps.hpp>
#include <lathe/text/tokenizer/vocabulary.hpp>

namespace lathe {

struct BpeOptions {
  /// Special tokens and the 256 bytes included. The result is smaller if the text runs out of pairs.
  std::int64_t vocab_size = 32'000;
  /// A pair that occurs less often is not merged.
  std::int64_t min_frequency = 2;
  /// They take the first ids. The first of them ends a text.
  std::vector<std::string> special_tokens{"<|endoftext|>"};
};

/// Keeps each distinct word and its count, and none of the texts. The order of the texts does not matter.
class BpeTrainer {
 public:
  explicit BpeTrainer(BpeOptions options = {}) : options_(std::move(options)) {
    using detail::cat;
    const std::vector<std::string>& special = options_.special_tokens;
    if (special.empty()) throw InputError("a tokenizer needs a special token to end texts with");
    std::set<std::string_view> seen;
    for (const std::string& token : special) {
      detail::require_fit_to_add(token);
      if (!seen.insert(token).second)
        throw InputError(cat("the special token ", detail::describe_json(token), " is given twice"));
    }
    const std::int64_t least = std::ssize(special) + 256;
    if (options_.vocab_size < least || options_.vocab_size > detail::max_vocabulary_size)
      throw InputError(cat("vocab_size must be from ", least, " (the 256 bytes and the special tokens) to ",
                           detail::max_vocabulary_size, ", got ", options_.vocab_size));
    if (options_.min_frequency < 0)
      throw InputError(cat("min_frequency must not be negative, got ", options_.min_frequency));
  }

  /// `text` must be UTF-8.
  void add(std::string_view text) {
    for_each_word(text, [&](std::string_view word) { count(word, 1); });
  }

  /// Adds each of `texts`, a range of strings or string views, on OpenMP's threads.
  template <std::ranges::random_access_range Texts>
  void add_batch(const Texts& texts) {
    const auto size = static_cast<std::int64_t>(std::ranges::size(texts));
    const std::int64_t groups = std::min<std::int64_t>(size, 64);
    std::mutex turn;
    detail::for_each_index_in_parallel(groups, [&](std::int64_t group) {
      std::unordered_map<std::string_view, std::int64_t> counts;
      for (std::int64_t i = size * group / groups; i < size * (group + 1) / groups; ++i)
        for_each_word(std::ranges::begin(texts)[i], [&](std::string_view word) { ++counts[word]; });
      const std::scoped_lock lock(turn);
      for (const auto& [word, times] : counts) count(word, times);
    });
  }

  /// Learns the merges from the texts so far, and gives the contents of a tokenizer.json.
  Json train() const {
    if (words_.empty()) throw InputError("there is no text to train a tokenizer on");
    Json file = detail::byte_level_tokenizer_file();
    detail::Vocabulary vocabulary;
    const auto id_of = [&](const std::string& token) {
      if (!vocabulary.find(token)) vocabulary.add(token, vocabulary.count());
      return vocabulary.find(token).value();
    };
    for (const std::string& token : options_.special_tokens)
      file["added_tokens"].push_back(detail::special_token_entry(token, id_of(token)));
    std::set<std::string> alphabet;  // UTF-8 sorts by code point
    const auto letter_of = [](std::size_t byte) {
      return detail::to_byte_letters(std::string(1, static_cast<char>(byte)));
    };
    std::array<TokenId, 256> byte_ids{};
    for (std::size_t byte = 0; byte < byte_ids.size(); ++byte) alphabet.insert(letter_of(byte));
    for (const std::string& letter : alphabet) id_of(letter);
    for (std::size_t byte = 0; byte < byte_ids.size(); ++byte) byte_ids[byte] = id_of(letter_of(byte));

    detail::MergeLearner learner = spell_words(byte_ids);
    Json& merges = file["model"]["merges"];
    while (vocabulary.count() < options_.vocab_size) {
      const auto pair = learner.most_frequent();
      if (!pair || pair->count < options_.min_frequency) break;
      const std::string &left = *vocabulary.token(pair->left), &right = *vocabulary.token(pair->right);
      merges.push_back(Json::array({left, right}));
      learner.merge(*pair, id_of(left + right));
    }

    auto& vocab = file["model"]["vocab"].get_ref<Json::object_t&>();
    vocab.reserve(vocabulary.count());
    for (TokenId id = 0; id < vocabulary.count(); ++id) vocab.emplace_back(*vocabulary.token(id), id);
    return file;
  }

  /// Trains, and writes tokenizer.json and tokenizer_config.json into `folder`, which is made if need be.
  /// Gives the size of the vocabulary.
  std::int64_t save(const fs::path& folder) const {
    const Json file = train();
    std::error_code reported_by_the_write;
    fs::create_directories(folder, reported_by_the_write);
    write_file(folder / "tokenizer.json", file.dump() + '\n');
    write_json(folder / "tokenizer_config.json",
               {{"tokenizer_class", "PreTrainedTokenizerFast"},
                {"model_input_names", Json::array({"input_ids", "attention_mask"})},
                {"eos_token", options_.special_tokens.front()}});
    return static_cast<std::int64_t>(file["model"]["vocab"].size());
  }

 private:
  /// The words tile the text.
  template <class Use>
  void for_each_word(std::string_view text, const Use& use) const {
    if (const auto offset = detail::first_invalid_utf8(text))
      throw InputError(detail::cat("cannot train a tokenizer on a text that is not UTF-8 at byte ", *offset));
    if (!text.empty())
      splitter_(text, [&](ByteSpan word) { use(text.substr(word.begin, word.end - word.begin)); });
  }

  void count(std::string_view word, std::int64_t times) {
    const auto known = words_.find(word);
    (known != words_.end() ? known : words_.emplace(word, 0).first)->second += times;
  }

  detail::MergeLearner spell_words(const std::array<TokenId, 256>& byte_ids) const {
    detail::MergeLearner learner;
    std::vector<TokenId> ids;
    for (const auto& [word, times] : words_) {
      ids.clear();
      for (const char byte : word) ids.push_back(byte_ids[static_cast<unsigned char>(byte)]);
      learner.add_word(ids, times);
    }
    return learner;
  }

  BpeOptions options_;
  detail::Regex splitter_{detail::gpt2_words, "GPT-2's pattern"};
  detail::TextMap<std::int64_t> words_;
};

}  // namespace lathe
