// Text on its way through a tokenizer, which remembers the input bytes that it came from.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/text/span.hpp>

namespace lathe::detail {

/// The most bytes that rewriting may make of a text. NFKD makes one character 11 times longer, but no real
/// text grows by more than the 3 times of SentencePiece's spaces.
inline std::size_t most_rewritten_bytes(std::size_t bytes) {
  return std::min(32 * bytes, 4 * bytes + (64 << 10));
}

[[noreturn]] inline void refuse_growth(std::string_view subject, std::size_t most_bytes) {
  throw InputError(cat(subject, " grows past the limit of ", most_bytes, " bytes as it is rewritten"));
}

/// What holds for every piece of one input.
struct TextMode {
  /// If false, rewritten text records no origins, and `origin` tells only whether a piece starts the input.
  bool traces_origins = true;
  /// The input continues another, so its start gets no prefix.
  bool continues = false;
};

struct Piece {
  std::string_view text;
  std::size_t offset = 0;             ///< where it starts in the input, or else in `origins`
  const ByteSpan* origins = nullptr;  ///< for rewritten text, the input behind each byte
  TextMode mode{};
  float growth = 1;  ///< with no origins to tell: how many times longer rewriting has made it

  Piece slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), offset + begin, origins, mode, growth};
  }

  /// The input behind the bytes [begin, end), of which there is at least one.
  ByteSpan origin(std::size_t begin, std::size_t end) const {
    if (origins == nullptr) return {offset + begin, offset + end};
    return {origins[offset + begin].begin, origins[offset + end - 1].end};
  }

  ByteSpan origin() const { return origin(0, text.size()); }
};

/// Builds a changed copy of a piece, from left to right.
class Rewriter {
 public:
  explicit Rewriter(Piece source) : source_(source) {
    const auto bytes = static_cast<double>(source.origin().end - source.origin().begin);
    most_bytes_ = most_rewritten_bytes(static_cast<std::size_t>(std::ceil(bytes / source.growth)));
  }

  /// Puts `text` in place of the source's bytes in `old`. An insertion shares a neighbour's origin.
  void replace(ByteSpan old, std::string_view text) {
    if (!changed_ && source_.mode.traces_origins) origins_.reserve(2 * source_.text.size() + text.size());
    copy_up_to(old.begin);
    if (text_.size() + text.size() > most_bytes_) refuse_growth("it", most_bytes_);
    const std::size_t first = old.begin == old.end && old.begin > 0 ? old.begin - 1 : old.begin;
    text_ += text;
    if (source_.mode.traces_origins)
      origins_.resize(text_.size(), source_.origin(first, old.end > first ? old.end : first + 1));
    done_ = old.end;
    changed_ = true;
  }

  /// The result, which lives as long as this object and the source.
  Piece finish() {
    if (!changed_) return source_;
    copy_up_to(source_.text.size());
    if (source_.mode.traces_origins) return {text_, 0, origins_.data(), source_.mode};
    const float growth = static_cast<float>(text_.size()) / static_cast<float>(source_.text.size());
    return {text_, source_.offset, nullptr, source_.mode, source_.growth * growth};
  }

 private:
  void copy_up_to(std::size_t end) {
    text_ += source_.text.substr(done_, end - done_);
    if (!source_.mode.traces_origins) done_ = end;
    for (; done_ < end; ++done_) origins_.push_back(source_.origin(done_, done_ + 1));
  }

  Piece source_;
  std::size_t most_bytes_;
  std::size_t done_ = 0;
  bool changed_ = false;
  std::string text_;
  std::vector<ByteSpan> origins_;
};

using PieceSink = std::function<void(Piece)>;

/// A normalizer or pre-tokenizer: hands on what a piece becomes, in order. It never gets an empty one.
using Step = std::function<void(Piece, const PieceSink&)>;

/// Takes each piece through all the steps before it makes the next, so no list of pieces is built.
inline void run_steps(std::span<const Step> steps, Piece piece, const PieceSink& sink) {
  if (piece.text.empty()) return;
  if (steps.empty()) return sink(piece);
  const auto rest = steps.subspan(1);
  steps.front()(piece, [&rest, &sink](Piece part) { run_steps(rest, part, sink); });
}

}  // namespace lathe::detail
