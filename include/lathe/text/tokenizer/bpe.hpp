// Byte-pair encoding of one word.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/span.hpp>
#include <lathe/text/tokenizer/byte_level.hpp>
#include <lathe/text/tokenizer/fields.hpp>
#include <lathe/text/tokenizer/merge_table.hpp>
#include <lathe/text/tokenizer/vocabulary.hpp>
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
  };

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
  }

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// The token to take without merging, where the model has `ignore_merges`.
  std::optional<TokenId> find_whole(std::string_view word) const {
    if (!ignore_merges_) return std::nullopt;
    return reads_bytes_ ? vocabulary_.find(to_byte_letters(word)) : vocabulary_.find(word);
  }

  /// The word's tokens, in O(n log n) time. They live in `scratch`.
  const std::vector<Symbol>& encode(std::string_view word, Scratch& scratch) const {
    scratch.symbols.clear();
    spell(word, scratch.symbols);
    merge(scratch.symbols, scratch.heap);
    std::erase_if(scratch.symbols, [](const Symbol& symbol) { return symbol.id == absorbed; });
    return scratch.symbols;
  }

 private:
  static constexpr TokenId absorbed = -1;
  static constexpr std::size_t small_heap = 16;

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
      if (const auto id =
              letter.size() == 1 ? one_byte_ids_[byte_index(letter[0])] : vocabulary_.find(letter)) {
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
    const auto merge_all = [&] {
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
    };
    // With no pre-tokenizer a whole text is one word. Finishing at each seam keeps the heap small.
    for (std::size_t left = 0; left + 1 < symbols.size(); ++left) {
      consider(left);
      if (heap.size() > small_heap && !merges_.may_join(symbols[left].id, symbols[left + 1].id)) merge_all();
    }
    merge_all();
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
};

}  // namespace lathe::detail
