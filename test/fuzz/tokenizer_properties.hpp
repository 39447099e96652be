// What holds for any tokenizer, and any text that it accepts.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include <lathe/text/tokenizer.hpp>
#include <lathe/text/utf8.hpp>

#include "fuzz/property.hpp"

namespace lathe::fuzz {

inline void check_encoding(const Tokenizer& tokenizer, std::string_view text) {
  const Encoding encoding = tokenizer.encode_with_spans(text);
  require(encoding.ids == tokenizer.encode(text), "ids are the same with spans and without");
  require(encoding.spans.size() == encoding.ids.size(), "each id has a span");
  for (const ByteSpan span : encoding.spans)
    require(span.begin <= span.end && span.end <= text.size(), "spans lie in the text");
  for (const TokenId id :
       tokenizer.encode(text, {.add_special_tokens = false, .plain_spans = {{0, text.size()}}}))
    require(id >= 0 && id < tokenizer.size(), "ids lie in the vocabulary");

  StreamDecoder decoder(tokenizer);
  std::string streamed;
  for (const TokenId id : encoding.ids) {
    const std::string piece = decoder.push(id);
    require(!detail::first_invalid_utf8(piece), "each decoded piece is UTF-8");
    streamed += piece;
  }
  require(streamed + decoder.finish() == tokenizer.decode(encoding.ids), "pieces add up to the decoded text");
}

}  // namespace lathe::fuzz
