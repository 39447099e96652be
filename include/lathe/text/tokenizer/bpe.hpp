// Byte-pair encoding of one word.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer/byte_level.hpp>
#include <lathe/text/tokenizer/fields.hpp>
#include <lathe/text/tokenizer/merge_table.hpp>
#include <lathe/text/tokenizer/vocabulary.hpp>
#include <lathe/text/tokenizer/word_cache.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

class Bpe {
 public:
  struct Symbol {
    TokenId id;
    ByteSpan span;  ///< in the word
    std::size_t previous, next;
  };

  struct Candidate {
    std::uint32_t rank;
    TokenId merged;
    std::size_t left;  ///< index of the pair's first symbol

    bool operator>(const Candidate& other) const {
      return rank != other.rank ? rank > other.rank : left > other.left;
    }
  };

  /// Memory that one thread reuses from word to word.
  struct Scratch {
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
    WordCache cache;

    void release_if_large() {
      constexpr std::size_t most_kept = 1 << 16;
      if (symbols.capacity() <= most_kept) return;
      symbols = std::vector<Symbol>();
      heap = std::vector<Candidate>();
    }
  };

  static Scratch& thread_scratch() {
    thread_local Scratch scratch;
    return scratch;
  }

  /// With `reads_bytes`, words come as bytes, and the vocabulary spells them in GPT-2's alphabet.
  Bpe(const JsonFields& model, bool reads_bytes)
      : reads_bytes_(reads_bytes),
        fuse_unknown_(model.get("fuse_unk", false)),
        ignore_merges_(model.get("ignore_merges", false)) {
    refuse_unsupported(model);
    read_vocabulary(model);
    merges_ = MergeTable(model, vocabulary_);
    if (model.has("unk_token")) {
      unknown_ = vocabulary_.find(model.get<std::string>("unk_token"));
      unknown_is_missing_ = !unknown_;
    }
    const bool byte_fallback = model.get("byte_fallback", false);
    for (unsigned byte = 0; byte < 256; ++byte) {
      const std::string text(1, static_cast<char>(byte));
      one_byte_ids_[byte] = vocabulary_.find(reads_bytes ? to_byte_letters(text) : text);
      if (byte_fallback) fallback_ids_[byte] = vocabulary_.find(to_fallback_token(byte));
    }
    falls_back_always_ = std::ranges::all_of(fallback_ids_, [](auto id) { return id.has_value(); });
    for (TokenId id = 0; id < vocabulary_.end_id() && !reads_bytes; ++id) {
      const std::string* token = vocabulary_.token(id);
      if (token == nullptr || token->size() < 2) continue;
      const Utf8Step first = read_utf8(*token);
      if (first.size != token->size()) continue;
      if (first.code >= wide_ids_.size()) wide_ids_.resize(first.code + 1, absent);
      wide_ids_[first.code] = id;
    }
  }

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// The token to take without merging, where the model has `ignore_merges`.
  std::optional<TokenId> find_whole(std::string_view word) const {
    if (!ignore_merges_) return std::nullopt;
    return reads_bytes_ ? vocabulary_.find(to_byte_letters(word)) : vocabulary_.find(word);
  }

  /// Calls `emit(id, span in the word)` for each token, in O(n log n) time. `may_be_whole` allows what
  /// `find_whole` finds.
  template <class Emit>
  void encode(std::string_view word, bool may_be_whole, Scratch& scratch, const Emit& emit) const {
    if (word.size() <= WordCache::longest_word)
      return encode_part(word, 0, may_be_whole && ignore_merges_, scratch, emit);
    if (const auto whole = may_be_whole ? find_whole(word) : std::nullopt)
      return emit(*whole, ByteSpan{0, word.size()});

    // With no pre-tokenizer a whole text is one word. It falls into parts at the seams that no merge crosses.
    std::size_t begin = 0;
    TokenId previous = absent;
    for (std::size_t at = 0; at < word.size();) {
      const std::string_view letter = word.substr(at, reads_bytes_ ? 1 : read_utf8(word.substr(at)).size);
      const auto [first, last] = outer_symbols(letter);
      if (previous != absent && first != absent && !merges_.may_join(previous, first)) {
        encode_part(word.substr(begin, at - begin), begin, false, scratch, emit);
        begin = at;
      }
      previous = last;
      at += letter.size();
    }
    encode_part(word.substr(begin), begin, false, scratch, emit);
  }

 private:
  static constexpr TokenId absorbed = -1, absent = -1;

  template <class Emit>
  void encode_part(std::string_view part, std::size_t offset, bool may_be_whole, Scratch& scratch,
                   const Emit& emit) const {
    WordCache::Key key{};
    WordCache::Entry* entry = nullptr;
    if (part.size() <= WordCache::longest_word) {
      key = WordCache::key_of(part, may_be_whole ? owner_of_words_ : owner_of_parts_);
      entry = &scratch.cache.place_of(key);
    }
    if (entry == nullptr || entry->key != key) {
      compute(part, may_be_whole, scratch);
      if (entry == nullptr || !WordCache::store(*entry, key, scratch.symbols)) {
        for (const Symbol& symbol : scratch.symbols)
          emit(symbol.id, ByteSpan{offset + symbol.span.begin, offset + symbol.span.end});
        return;
      }
    }
    for (const WordCache::Token token : std::span(entry->tokens).first(entry->count))
      emit(static_cast<TokenId>(token.id), ByteSpan{offset + token.begin, offset + token.end});
  }

  /// Leaves the tokens in `scratch.symbols`.
  void compute(std::string_view part, bool may_be_whole, Scratch& scratch) const {
    scratch.symbols.clear();
    if (const auto whole = may_be_whole ? find_whole(part) : std::nullopt)
      return scratch.symbols.push_back({*whole, {0, part.size()}, 0, 0});
    spell(part, scratch.symbols);
    merge(scratch.symbols, scratch.heap);
    std::erase_if(scratch.symbols, [](const Symbol& symbol) { return symbol.id == absorbed; });
  }

  std::optional<TokenId> find_letter(std::string_view letter) const {
    if (letter.size() == 1) return one_byte_ids_[byte_index(letter[0])];
    const char32_t code = read_utf8(letter).code;
    return code < wide_ids_.size() && wide_ids_[code] != absent ? std::optional(wide_ids_[code])
                                                                : std::nullopt;
  }

  /// The first and last symbol that spell a letter, or `absent` if they may depend on its neighbours.
  std::pair<TokenId, TokenId> outer_symbols(std::string_view letter) const {
    if (const auto id = find_letter(letter)) return {*id, *id};
    if (reads_bytes_ || !falls_back_always_) return {absent, absent};
    return {*fallback_ids_[byte_index(letter.front())], *fallback_ids_[byte_index(letter.back())]};
  }

  static void refuse_unsupported(const JsonFields& model) {
    if (model.get<std::string>("type", "BPE") != "BPE") refuse_choice(model, "type", "BPE");
    if (!model.has("merges")) model.refuse("merges", "is missing; lathe reads BPE tokenizers only");
    if (model.get("dropout", 0.0) != 0) model.refuse("dropout", "is not supported; set it to null");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model.get<std::string>(key, "").empty()) model.refuse(key, "is not supported");
    }
  }

  void read_vocabulary(const JsonFields& model) {
    if (!model.has("vocab") || !model.json().at("vocab").is_object())
      model.refuse("vocab", "must be an object of tokens and their ids");
    for (const auto& [token, id] : model.json().at("vocab").get_ref<const Json::object_t&>()) {
      if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= max_vocabulary_size)
        model.refuse("vocab", cat("gives ", describe_json(token), " the id ", describe_json(id),
                                  "; ids go from 0 to ", max_vocabulary_size - 1));
      vocabulary_.add(token, id.get<TokenId>());
    }
  }

  /// One symbol for each character. One that the model cannot express at all is left out.
  void spell(std::string_view word, std::vector<Symbol>& symbols) const {
    const auto add = [&](TokenId id, ByteSpan span) {
      symbols.push_back({id, span, symbols.size() - 1, symbols.size() + 1});  // the ends link out of range
    };
    // As in `tokenizers`, only a known character ends a run of unknown ones: fallback bytes overtake it.
    std::optional<ByteSpan> unknown_run;
    const auto close_unknown_run = [&] {
      if (!unknown_run) return;
      const bool overtaken = !symbols.empty() && symbols.back().span.begin > unknown_run->begin;
      add(*unknown_, {overtaken ? symbols.back().span.begin : unknown_run->begin,
                      overtaken ? std::max(symbols.back().span.end, unknown_run->end) : unknown_run->end});
      unknown_run.reset();
    };
    for (ByteSpan span; span.end < word.size();) {
      span = {span.end, span.end + (reads_bytes_ ? 1 : read_utf8(word.substr(span.end)).size)};
      const std::string_view letter = word.substr(span.begin, span.end - span.begin);
      if (const auto id = find_letter(letter)) {
        close_unknown_run();
        add(*id, span);
        continue;
      }
      const std::string bytes = reads_bytes_ ? to_byte_letters(letter) : std::string(letter);
      if (std::ranges::all_of(bytes,
                              [&](char byte) { return fallback_ids_[byte_index(byte)].has_value(); })) {
        for (std::size_t i = 0; i < bytes.size(); ++i)
          add(*fallback_ids_[byte_index(bytes[i])],
              reads_bytes_ ? span : ByteSpan{span.begin + i, span.begin + i + 1});
      } else if (unknown_) {
        if (!fuse_unknown_) close_unknown_run();
        unknown_run = ByteSpan{unknown_run.value_or(span).begin, span.end};
      } else if (unknown_is_missing_) {
        throw InputError(cat("neither ", describe_json(bytes), " nor the \"unk_token\" is in its vocab"));
      }
    }
    close_unknown_run();
  }

  /// Merges the pair of lowest rank, the leftmost of equals, until none is left.
  void merge(std::vector<Symbol>& symbols, std::vector<Candidate>& heap) const {
    const auto merge_at = [&](std::size_t left) -> const Merge* {
      if (left >= symbols.size() || symbols[left].id == absorbed || symbols[left].next >= symbols.size())
        return nullptr;
      return merges_.find(symbols[left].id, symbols[symbols[left].next].id);
    };
    const auto consider = [&](std::size_t left) {
      if (const Merge* found = merge_at(left)) {
        heap.push_back({found->rank, found->merged, left});
        std::push_heap(heap.begin(), heap.end(), std::greater{});
      }
    };
    for (std::size_t left = 0; left + 1 < symbols.size(); ++left) consider(left);
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), std::greater{});
      const Candidate best = heap.back();
      heap.pop_back();
      const Merge* current = merge_at(best.left);
      if (current == nullptr || current->merged != best.merged) continue;  // the pair has changed since
      Symbol& left = symbols[best.left];
      Symbol& right = symbols[left.next];
      left = {best.merged, {left.span.begin, right.span.end}, left.previous, right.next};
      right.id = absorbed;
      if (left.next < symbols.size()) symbols[left.next].previous = best.left;
      consider(left.previous);
      consider(best.left);
    }
  }

  static std::size_t byte_index(char byte) { return static_cast<unsigned char>(byte); }

  bool reads_bytes_;
  bool fuse_unknown_;
  bool ignore_merges_;
  bool unknown_is_missing_ = false;  // an error only for text that needs it
  std::optional<TokenId> unknown_;
  Vocabulary vocabulary_;
  MergeTable merges_;
  std::array<std::optional<TokenId>, 256> one_byte_ids_{};
  std::array<std::optional<TokenId>, 256> fallback_ids_{};
  bool falls_back_always_ = false;
  std::vector<TokenId> wide_ids_;  // by code point, for characters of several bytes
  // A word may be one token where a part of a word is not, so the two are cached apart.
  std::uint32_t owner_of_words_ = WordCache::new_owner(), owner_of_parts_ = WordCache::new_owner();
};

}  // namespace lathe::detail
