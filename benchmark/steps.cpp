// Steps go through Trainer, as a user's do, so the models come compiled from lathe_instantiations.
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <lathe/io/safetensors.hpp>
#include <lathe/lathe.hpp>

#include "steps.hpp"

namespace bench {
namespace {

using namespace lathe;

// A tenth of SmolLM2's layers and of its vocabulary, which keeps the head's share of a step.
constexpr Index layers = 3, vocabulary_divisor = 10;
constexpr Index timed_steps = 2;

Json llama_config(const Sizes& sizes) {
  return {{"model_type", "llama"},
          {"vocab_size", sizes.vocabulary / vocabulary_divisor},
          {"hidden_size", sizes.width()},
          {"intermediate_size", sizes.inner},
          {"num_hidden_layers", layers},
          {"num_attention_heads", sizes.heads},
          {"num_key_value_heads", sizes.kv_heads},
          {"tie_word_embeddings", true}};
}

std::vector<TensorInfo> llama_tensors(const Sizes& sizes) {
  const Index width = sizes.width();
  std::vector<TensorInfo> tensors;
  const auto add = [&](const std::string& name, std::vector<Index> shape) {
    tensors.push_back({cat("model.", name, ".weight"), DType::bf16, std::move(shape)});
  };
  add("embed_tokens", {sizes.vocabulary / vocabulary_divisor, width});
  add("norm", {width});
  for (Index number = 0; number < layers; ++number) {
    const std::string layer = cat("layers.", number, '.');
    for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(layer + name, {width});
    for (const char* name : {"self_attn.q_proj", "self_attn.o_proj"}) add(layer + name, {width, width});
    for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"})
      add(layer + name, {sizes.key_width(), width});
    for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add(layer + name, {sizes.inner, width});
    add(layer + "mlp.down_proj", {width, sizes.inner});
  }
  return tensors;
}

/// A Llama with random weights, in a temporary folder that goes with it.
class RandomLlama {
 public:
  explicit RandomLlama(const Sizes& sizes) {
    if (mkdtemp(folder_.data()) == nullptr) throw std::system_error(errno, std::generic_category(), folder_);
    write_json(fs::path(folder_) / "config.json", llama_config(sizes));
    const auto tensors = llama_tensors(sizes);
    SafetensorsWriter writer(fs::path(folder_) / "model.safetensors", tensors);
    for (const TensorInfo& tensor : tensors)
      writer.append(
          random_values(std::reduce(tensor.shape.begin(), tensor.shape.end(), Index{1}, std::multiplies())));
    writer.commit();
  }
  RandomLlama(const RandomLlama&) = delete;
  RandomLlama& operator=(const RandomLlama&) = delete;
  ~RandomLlama() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  const std::string& folder() const { return folder_; }

 private:
  std::string folder_ = fs::temp_directory_path() / "lathe-bench-XXXXXX";
};

Dataset random_rows(const Sizes& sizes) {
  std::vector<Example> rows;
  for (Index row = 0; row < sizes.rows; ++row) {
    const auto ids = random_ids(sizes.row_tokens, sizes.vocabulary / vocabulary_divisor);
    rows.push_back({ids, ids});
  }
  return Dataset::from_examples(std::move(rows));
}

std::vector<StepMetrics> train(const Suite& suite, const std::optional<Lora>& lora, Index steps) {
  const RandomLlama llama(suite.sizes);
  const TrainOptions options{
      .max_steps = steps, .per_device_train_batch_size = suite.sizes.rows, .log = log_nothing};
  std::vector<StepMetrics> metrics;
  with_policies(suite.policies, [&]<class D, class P, class Par>(Triple<D, P, Par>) {
    Trainer<D, P, Par> trainer(options);
    trainer.on_step([&](const StepMetrics& step) { metrics.push_back(step); });
    auto model = lora ? trainer.load(llama.folder(), *lora) : trainer.load(llama.folder());
    trainer.fit(model, random_rows(suite.sizes));
  });
  return metrics;
}

/// Counts the FLOPs that a step needs, so its share of the peak is the MFU.
void time_steps(State& state, const Suite& suite, const std::optional<Lora>& lora) {
  const auto steps = train(suite, lora, 1 + state.max_iterations);
  auto step = steps.begin();  // which touches the memory, and is not timed
  double seconds = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    state.SetIterationTime((++step)->seconds);
    seconds += step->seconds;
  }
  const double steps_per_second = static_cast<double>(state.iterations()) / seconds;
  suite.report_flops(state, step->flops * steps_per_second);
  state.SetLabel(cat(layers, " layers, ", static_cast<Index>(step->tokens * steps_per_second), " tokens/s"));
}

}  // namespace

void add_steps(const Suite& suite) {
  const auto add = [&](const char* name, const std::optional<Lora>& lora) {
    auto* entry = suite.add(name, [suite, lora](State& state) { time_steps(state, suite, lora); });
    entry->UseManualTime()->Iterations(suite.sizes.is_smoke ? 1 : timed_steps);
  };
  add("step/full", {});
  add("step/lora", Lora{.rank = suite.sizes.rank});
  add("step/qlora", Lora{.rank = suite.sizes.rank, .quantization = Quantization::nf4});
}

}  // namespace bench
