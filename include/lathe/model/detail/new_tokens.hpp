// The rows of the embeddings and the head for tokens that a checkpoint has not seen.
#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include <lathe/core/token.hpp>
#include <lathe/model/detail/stored_tensor.hpp>
#include <lathe/model/network.hpp>

namespace lathe::detail {

struct NewTokens {
  Index added_rows = 0;            // the config's vocabulary less the checkpoint's; an adapter may cut it
  std::vector<TokenId> fresh{};    // in order: the added rows, and spare rows that now have a token
  std::vector<TokenId> trained{};  // even beside a LoRA
};

/// The tables with a row for each token: the input embeddings, and then the head unless it is tied to them.
template <Backend B>
std::vector<NamedTable<B>> token_tables(const Network<B>& network) {
  const std::vector<NamedTable<B>> all = tables_of(network);
  std::vector<NamedTable<B>> tables{all.front()};
  for (const NamedTable<B>& named : all) {
    if (named.table->weight == network.head() && named.table->weight != all.front().table->weight)
      tables.push_back(named);
  }
  return tables;
}

/// Of the first `rows` of a table, whose elements `read(offset, piece)` gives.
template <class Read>
std::vector<float> mean_row(Index rows, Index width, const Read& read) {
  std::vector<double> sums(width);
  for_each_piece(rows * width, [&](Index offset, std::span<float> piece) {
    read(offset, piece);
    Index column = offset % width;
    for (const float value : piece) {
      sums[column] += value;
      if (++column == width) column = 0;
    }
  });
  std::vector<float> mean(width);
  for (Index c = 0; c < width; ++c)
    mean[c] = static_cast<float>(sums[c] / static_cast<double>(std::max<Index>(rows, 1)));
  return mean;
}

/// At the mean of the rows before them, a new token is about as likely as a typical old one, so the model's
/// predictions barely move.
template <Backend B>
void start_at_the_mean(const B& backend, const Parameter<B>& table, std::span<const TokenId> fresh) {
  if (fresh.empty()) return;
  const Index width = table.shape().cols();
  const std::vector<float> mean = mean_row(fresh.front(), width, [&](Index offset, std::span<float> piece) {
    read_floats(backend, table.value(), offset, piece);
  });
  for (const TokenId id : fresh) table.set_value(write_floats(backend, table.take_value(), id * width, mean));
}

/// Adds `ids` to the rows that will train, after those that it has.
template <Backend B>
void attach_trained_rows(nn::Embedding<B>& table, std::span<const TokenId> ids) {
  auto& [rows, all] = table.token_adapter;
  std::vector<bool> is_there(table.weight.shape().rows());
  for (const TokenId id : all) is_there[id] = true;
  for (const TokenId id : ids) {
    if (!is_there[id]) all.push_back(id);
    is_there[id] = true;
  }
  if (!all.empty()) rows = Parameter<B>({std::ssize(all), table.weight.shape().cols()});
}

/// The rows start with the table's values, and stand for them from now on.
template <Backend B>
void start_trained_rows(const B& backend, const nn::Embedding<B>& table) {
  const auto& [rows, ids] = table.token_adapter;
  if (!rows) return;
  const auto uploaded = upload_ids(backend, ids);
  rows.set_value(convert(backend, gather_rows(backend, table.weight.value(), uploaded), Element::f32));
  table.weight.train_only_rows(backend, uploaded, rows);
}

}  // namespace lathe::detail
