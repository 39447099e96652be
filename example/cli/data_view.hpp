// Shows which of a row's tokens are trained.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include <lathe/data/example.hpp>
#include <lathe/text/codec.hpp>

#include "terminal.hpp"

namespace cli {

/// The row's text, or its ids if there is no tokenizer, with the trained parts between ⟦ and ⟧.
inline std::string marked_text(const lathe::Example& row, const std::optional<lathe::TextCodec>& codec,
                               bool in_colour) {
  const std::string open = in_colour ? "\033[32m⟦" : "⟦";
  const std::string close = in_colour ? "⟧\033[0m" : "⟧";
  std::optional<lathe::StreamDecoder> decoder;
  if (codec) decoder.emplace(codec->tokenizer());

  std::string text;
  bool inside = false;
  for (std::size_t i = 0; i < row.input_ids.size(); ++i) {
    const bool is_trained =
        i > 0 && row.labels[i] != lathe::ignored_label;  // nothing predicts the first token
    if (is_trained != inside) text += is_trained ? open : close;
    inside = is_trained;
    text += decoder ? printable(decoder->push(row.input_ids[i]))
                    : (i > 0 ? " " : "") + std::to_string(row.input_ids[i]);
  }
  if (decoder) text += printable(decoder->finish());
  return inside ? text + close : text;
}

}  // namespace cli
