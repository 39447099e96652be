// The rows of the embeddings and the head that an adapter trains: PEFT's "trainable_token_indices".
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/model/detail/new_tokens.hpp>
#include <lathe/nn/lora.hpp>

namespace lathe::detail {

inline constexpr std::string_view peft_prefix = "base_model.model.";  // of every tensor's name
inline constexpr const char* trained_tokens_key = "trainable_token_indices";

/// By the end of a table's name. A bare list is for the input embeddings, and has an empty name.
using TrainedTokens = std::map<std::string, std::vector<TokenId>>;

inline TrainedTokens read_trained_tokens(const JsonFields& config) {
  TrainedTokens tables;
  if (!config.has(trained_tokens_key)) return tables;
  if (config.get<Json>(trained_tokens_key).is_object()) {
    const JsonFields by_name = config.object(trained_tokens_key);
    for (const auto& [name, ids] : by_name.json().get_ref<const Json::object_t&>())
      tables[name] = by_name.get<std::vector<TokenId>>(name);
  } else {
    tables[""] = config.get<std::vector<TokenId>>(trained_tokens_key);
  }
  for (auto [name, ids] : tables) {
    std::ranges::sort(ids);
    if (!ids.empty() && ids.front() < 0)
      config.refuse(trained_tokens_key, cat("has the negative id ", ids.front()));
    if (const auto twice = std::ranges::adjacent_find(ids); twice != ids.end())
      config.refuse(trained_tokens_key, cat("has the id ", *twice, " twice"));
  }
  std::erase_if(tables, [](const auto& table) { return table.second.empty(); });
  return tables;
}

/// The vocabulary that the trained tokens need of a model that has `vocabulary` rows.
inline Index vocabulary_for_trained_tokens(const JsonFields& config, Index vocabulary) {
  Index needed = vocabulary;
  for (const auto& [name, ids] : read_trained_tokens(config)) {
    const Index last = std::ranges::max(ids);
    if (last >= vocabulary + std::ssize(ids)) {
      config.refuse(trained_tokens_key, cat("has the id ", last, ", but the model has ", vocabulary,
                                            " tokens; was it trained on another model?"));
    }
    needed = std::max(needed, last + 1);
  }
  return needed;
}

template <Backend B>
nn::NamedParameter<B> peft_rows(const NamedTable<B>& named) {
  return {cat(peft_prefix, named.name, ".token_adapter.trainable_tokens_delta"),
          named.table->token_adapter.trainable_tokens_delta};
}

template <Backend B>
std::vector<NamedTable<B>> adapted_tables(const Network<B>& network) {
  std::vector<NamedTable<B>> tables = token_tables(network);
  std::erase_if(tables, [](const auto& named) { return named.table->token_adapter.ids.empty(); });
  return tables;
}

template <Backend B>
void attach_trained_tokens(const JsonFields& config, const Network<B>& network) {
  const std::vector<NamedTable<B>> tables = token_tables(network);
  for (const auto& entry : read_trained_tokens(config)) {
    const auto named = std::ranges::find_if(
        tables, [&](const auto& each) { return entry.first.empty() || is_target(each.name, entry.first); });
    if (named == tables.end()) {
      config.refuse(trained_tokens_key, cat("names ", describe_json(entry.first),
                                            ", which is neither this model's embeddings nor an untied head"));
    }
    attach_trained_rows(*named->table, entry.second);
  }
}

/// Null if no row trains.
template <Backend B>
Json trained_tokens_json(const Network<B>& network) {
  const std::vector<NamedTable<B>> tables = adapted_tables(network);
  if (tables.size() == 1 && tables.front().name == token_tables(network).front().name)
    return tables.front().table->token_adapter.ids;
  Json by_name;
  for (const auto& [name, table] : tables) by_name[last_part(name)] = table->token_adapter.ids;
  return by_name;
}

}  // namespace lathe::detail
