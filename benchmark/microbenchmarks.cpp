// The CPU's heavy ops at SmolLM2-135M's sizes. OMP_NUM_THREADS and LATHE_MAX_ISA choose what runs them.
#include <cstdint>
#include <exception>
#include <iostream>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

#include <lathe/autograd/tape.hpp>
#include <lathe/backend/select.hpp>
#include <lathe/core/random.hpp>
#include <lathe/train/runtime.hpp>

namespace {

using namespace lathe;
using benchmark::State;
using detail::Transposed;
using Engine = BackendFor<Cpu, fp32>;
using Tensor = Engine::Tensor;

constexpr Index tokens = 1024, width = 576, key_width = 192, hidden = 1536, vocabulary = 49152;
constexpr AttentionSpec heads{.heads = 9, .kv_heads = 3, .head_size = 64, .scale = 0.125F};

Tensor random_tensor(const Engine& engine, const Shape& shape) {
  const RandomKey key(1);
  std::vector<float> values(shape.elements());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = 0.2F * key.uniform(i) - 0.1F;
  return tensor_from(engine, shape, values);
}

/// Reports `amount` of `unit` for each call of `op`, as a rate. A first call, not timed, touches the memory.
template <class Op>
void measure(State& state, const char* unit, double amount, const Op& op) {
  op();
  for ([[maybe_unused]] const auto iteration : state) op();
  state.counters[unit] = benchmark::Counter(amount, benchmark::Counter::kIsIterationInvariantRate);
}

/// Of reading or writing `x` this many times.
double bytes(int times, const Tensor& x) { return 4.0 * times * x.shape().elements(); }

/// A linear layer's products: `right` is its forward pass, `neither` gives dx, and `left` gives dW.
void gemm(State& state, Transposed transposed) {
  const Engine engine;
  const Index in = state.range(0), out = state.range(1);
  const Tensor left = random_tensor(engine, {tokens, transposed == Transposed::right ? in : out});
  const Tensor right = random_tensor(engine, {transposed == Transposed::left ? tokens : out, in});
  measure(state, "FLOP", 2.0 * tokens * in * out, [&] { matmul(engine, {{left, right, transposed}}); });
}

void attention(State& state, bool backward) {
  const Engine engine;
  const Index length = state.range(0);
  std::vector<detail::Sequence> sequences;
  for (Index begin = 0; begin < tokens; begin += length) sequences.push_back({begin, length, begin});
  const detail::Qkv<Tensor> in{random_tensor(engine, {tokens, width}),
                               random_tensor(engine, {tokens, key_width}),
                               random_tensor(engine, {tokens, key_width})};
  const auto forward = [&] { return attention_forward(engine, heads, sequences, {}, in); };
  const double product = 1.0 * tokens * (length + 1) * width;  // only the scores that the causal mask leaves
  if (!backward) return measure(state, "FLOP", 2 * product, forward);
  const auto result = forward();
  measure(state, "FLOP", 5 * product,
          [&] { attention_backward(engine, heads, sequences, {}, in, result, in.q); });
}

void rms_norm(State& state, bool backward) {
  const Engine engine;
  const Tensor x = random_tensor(engine, {tokens, width}), d_y = random_tensor(engine, x.shape());
  const Tensor gain = random_tensor(engine, {width});
  if (!backward) return measure(state, "bytes", bytes(2, x), [&] { norm_forward(engine, {}, x, gain, {}); });
  measure(state, "bytes", bytes(3, x), [&] { norm_backward(engine, {}, x, gain, d_y, {}, true); });
}

void swiglu(State& state, bool backward) {
  const Engine engine;
  const Shape shape{tokens, hidden};
  const Tensor x = random_tensor(engine, shape), up = random_tensor(engine, shape),
               d_y = random_tensor(engine, shape);
  constexpr Activation f = Activation::silu;
  if (!backward) return measure(state, "bytes", bytes(3, x), [&] { activation_forward(engine, f, x, up); });
  measure(state, "bytes", bytes(5, x), [&] { activation_backward(engine, f, x, up, d_y); });
}

void head(State& state, bool backward) {
  constexpr Index rows = detail::head_chunk_tokens;
  const Engine engine;
  const Tensor x = random_tensor(engine, {rows, width}), weight = random_tensor(engine, {vocabulary, width});
  const Tensor targets = upload_ids(engine, std::vector<std::int32_t>(rows));
  const Tensor factors = random_tensor(engine, {rows, 1});
  const double product = 2.0 * rows * width * vocabulary;
  if (!backward) return measure(state, "FLOP", product, [&] { head_forward(engine, x, weight, targets); });
  measure(state, "FLOP", 3 * product, [&] { head_backward(engine, x, weight, targets, factors, {}, true); });
}

void adamw(State& state) {
  const Engine engine;
  const Shape shape{vocabulary, width};
  const Tensor gradient = random_tensor(engine, shape);
  const Tensor norm = global_norm(engine, {&gradient, 1});
  detail::AdamWState<Tensor> moments{random_tensor(engine, shape), zeros(engine, Element::f32, shape),
                                     zeros(engine, Element::f32, shape)};
  const detail::AdamWStep step{
      .mean_rate = 0.1F, .variance_rate = 0.001F, .step_size = 1e-4F, .epsilon = 1e-8F};
  measure(state, "bytes", bytes(7, gradient),
          [&] { moments = adamw_update(engine, step, std::move(moments), gradient, norm); });
}

using Benchmark = benchmark::internal::Benchmark;

void timed(Benchmark* entry) { entry->UseRealTime()->Unit(benchmark::kMillisecond); }

void each_layer(Benchmark* entry) {
  timed(entry->ArgNames({"in", "out"}));
  entry->Args({width, width})->Args({width, key_width})->Args({width, hidden})->Args({hidden, width});
}

void each_length(Benchmark* entry) { timed(entry->ArgName("length")->Arg(128)->Arg(tokens)); }

BENCHMARK_CAPTURE(gemm, forward, Transposed::right)->Apply(each_layer);
BENCHMARK_CAPTURE(gemm, dx, Transposed::neither)->Apply(each_layer);
BENCHMARK_CAPTURE(gemm, dW, Transposed::left)->Apply(each_layer);
BENCHMARK_CAPTURE(attention, forward, false)->Apply(each_length);
BENCHMARK_CAPTURE(attention, backward, true)->Apply(each_length);
BENCHMARK_CAPTURE(rms_norm, forward, false)->Apply(timed);
BENCHMARK_CAPTURE(rms_norm, backward, true)->Apply(timed);
BENCHMARK_CAPTURE(swiglu, forward, false)->Apply(timed);
BENCHMARK_CAPTURE(swiglu, backward, true)->Apply(timed);
BENCHMARK_CAPTURE(head, forward, false)->Apply(timed);
BENCHMARK_CAPTURE(head, backward, true)->Apply(timed);
BENCHMARK(adamw)->Apply(timed);

}  // namespace

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const Runtime runtime;
  benchmark::AddCustomContext("back end", Engine().description());
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
