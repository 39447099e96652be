// What tests ask of a loaded model: its logits, loss, gradients and greedy tokens.
#pragma once

#include <cstdint>
#include <fstream>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include <gmock/gmock.h>

#include "support/batches.hpp"
#include "support/greedy.hpp"
#include "support/models.hpp"

namespace lathe::test {

/// A fixture's rows of "input_ids" and "labels".
inline std::vector<Example> examples_in(std::string_view name) {
  std::vector<Example> rows;
  std::ifstream file(fixture(name));
  for (std::string line; std::getline(file, line);) {
    const Json row = Json::parse(line);
    rows.push_back({row["input_ids"].get<std::vector<TokenId>>(), row["labels"].get<std::vector<TokenId>>()});
  }
  return rows;
}

inline Batch batch_of_ids(const std::vector<TokenId>& ids) { return batch_of({{ids, ids}}); }

/// (N, V).
template <Backend B>
std::vector<float> logits_of(const Model<B>& model, const Batch& batch) {
  Pass<B> pass(model.backend(), batch);
  std::vector<std::int32_t> all(batch.tokens.size());
  std::iota(all.begin(), all.end(), 0);
  const Network<B>& network = model.network();
  const auto input = network.head_input(pass, network.forward(pass), upload_ids(model.backend(), all));
  return values_of(model.backend(),
                   detail::logits_of_head(model.backend(), input.x.value(), network.head().value(),
                                          {input.low.value(), input.up.value()}));
}

/// Moves all that trains by up to 0.1, so that no factor of a LoRA is zero.
inline void randomise_trained(const CpuTrainer::Model& model) {
  for (const auto& [name, parameter, aliases] : model.network().named_parameters()) {
    if (!parameter.trainable()) continue;
    std::vector<float> values = values_of(model.backend(), parameter.value());
    const RandomKey key = RandomKey().fork(name);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += 0.2F * key.uniform(i) - 0.1F;
    parameter.set_value(tensor_from(model.backend(), parameter.shape(), values));
  }
}

inline std::vector<float> logits_of(const std::string& folder, const std::vector<TokenId>& ids) {
  return logits_of(CpuTrainer(quiet()).load(folder), batch_of_ids(ids));
}

template <Backend B>
double loss_on(const Model<B>& model, const std::vector<Example>& rows) {
  return evaluate(model.backend(), model.network(), rows, std::ssize(rows)).loss;
}

inline std::vector<TokenId> greedy_ids(const CpuTrainer::Model& model, const Json& want) {
  std::vector<TokenId> ids;
  test::generate_tokens(model.backend(), model.network(), want["prompt_ids"].get<std::vector<TokenId>>(),
                        std::ssize(want["greedy_ids"]), [&](TokenId id) {
                          ids.push_back(id);
                          return true;
                        });
  return ids;
}

inline void expect_gradients(const CpuTrainer::Model& model, const fs::path& path,
                             const std::vector<Example>& rows = uneven_examples()) {
  const std::vector batches{batch_of(rows)};
  accumulate_gradients(model.backend(), model.network(), batches, RandomKey());

  const Values got = take_gradients(model);
  const auto file = WeightFiles::open_file(path);
  ASSERT_EQ(got.size(), file.names().size());
  for (const auto& [name, values] : got) {
    std::vector<float> pytorch(values.size());
    file.read(name, 0, pytorch);
    EXPECT_LT(relative_error({{name, values}}, {{name, pytorch}}), 1e-4) << name;
  }
}

}  // namespace lathe::test
