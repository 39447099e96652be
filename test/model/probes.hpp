// What tests ask of a loaded model: its logits, loss, gradients and greedy tokens.
#pragma once

#include <fstream>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include <gmock/gmock.h>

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

inline Batch batch_of(const std::vector<Example>& rows) {
  std::vector<Index> all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  return collate(rows, all);
}

inline Batch batch_of_ids(const std::vector<TokenId>& ids) { return batch_of({{ids, ids}}); }

/// (N, V).
template <Backend B>
std::vector<float> logits_of(const Model<B>& model, const Batch& batch) {
  Pass<B> pass(model.backend(), batch);
  const Var<B> states = model.network().forward(pass);
  return values_of(
      model.backend(),
      matmul(model.backend(), {{states.value(), model.network().head().value(), detail::Transposed::right}},
             {.element = Element::f32}));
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
  detail::generate_tokens(model.backend(), model.network(), want["prompt_ids"].get<std::vector<TokenId>>(),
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
