// The tokens, such as BOS, that a tokenizer puts around every text.
#pragma once

#include <string>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/token.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer/fields.hpp>
#include <lathe/text/tokenizer/vocabulary.hpp>

namespace lathe::detail {

struct PostProcessor {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

inline PostProcessor read_template_processing(const JsonFields& step) {
  PostProcessor result;
  const JsonFields special_tokens = step.object("special_tokens");
  int texts = 0;
  for (const JsonFields& item : read_objects(step, "single")) {
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    const JsonFields token = special_tokens.object(item.object("SpecialToken").get<std::string>("id"));
    for (const TokenId id : token.get<std::vector<TokenId>>("ids")) {
      if (id < 0 || id >= max_vocabulary_size)
        token.refuse("ids", cat("must go from 0 to ", max_vocabulary_size - 1, ", not ", id));
      (texts == 0 ? result.before : result.after).push_back(id);
    }
  }
  if (texts != 1) step.refuse("single", "must hold exactly one Sequence");
  return result;
}

inline PostProcessor read_post_processor(const JsonFields& file) {
  PostProcessor result;
  bool has_template = false;
  for (const JsonFields& step : read_steps(file, "post_processor", "processors")) {
    const std::string type = type_of(step);
    if (type == "ByteLevel") continue;  // it changes offsets alone
    if (type != "TemplateProcessing" || has_template)
      refuse_choice(step, "type", "ByteLevel, one TemplateProcessing and Sequence");
    result = read_template_processing(step);
    has_template = true;
  }
  return result;
}

}  // namespace lathe::detail
