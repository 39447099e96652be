// Random weights, to train a model from scratch.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <span>
#include <string>
#include <utility>

#include <lathe/core/parallel.hpp>
#include <lathe/core/random.hpp>
#include <lathe/model/config.hpp>
#include <lathe/model/detail/stored_tensor.hpp>
#include <lathe/nn/reflect.hpp>

namespace lathe::detail {

struct StartDistribution {
  float deviation = 0;
  float mean = 0;
  bool is_uniform = false;  // or else normal
};

/// A family's distribution for each of its matrices. In every family, biases start at 0 and gains at 1.
using StartRule = std::function<StartDistribution(const std::string& name, const Shape& shape)>;

/// As transformers reads it: 0 stands for the default.
inline float initializer_range(const ModelConfig& config) {
  const float deviation = config.not_negative("initializer_range", 0);
  return deviation > 0 ? deviation : 0.02F;
}

inline StartRule all_normal(float deviation) {
  return [deviation](const std::string&, const Shape&) { return StartDistribution{deviation}; };
}

/// Two values of mean 0 and variance 1, from one draw.
inline std::pair<float, float> standard_pair(std::uint64_t bits, bool is_uniform) {
  const auto open_unit = [](std::uint64_t word) { return (static_cast<double>(word) + 0.5) * 0x1p-32; };
  const double u = open_unit(bits >> 32), v = open_unit(bits & 0xFFFFFFFF);
  if (is_uniform) {
    return {static_cast<float>(std::numbers::sqrt3 * (2 * u - 1)),
            static_cast<float>(std::numbers::sqrt3 * (2 * v - 1))};
  }
  const auto radius = static_cast<float>(std::sqrt(-2 * std::log(u)));  // Box and Muller's transform
  const auto angle = static_cast<float>(2 * std::numbers::pi * v);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

/// The elements from `offset` on, which is even. Each depends on the key and its place alone.
inline void draw(const StartDistribution& from, RandomKey key, Index offset, std::span<float> values) {
  constexpr Index per_task = 1 << 12;
  const Index count = std::ssize(values);
  for_each_index_in_parallel(ceil_div(count, per_task), [&](Index task) {
    for (Index i = task * per_task; i < std::min((task + 1) * per_task, count); i += 2) {
      const auto [first, second] = standard_pair(key.bits((offset + i) / 2), from.is_uniform);
      values[i] = from.mean + from.deviation * first;
      if (i + 1 < count) values[i + 1] = from.mean + from.deviation * second;
    }
  });
}

template <Backend B>
void start_randomly(const B& backend, const nn::NamedParameter<B>& named, const StartRule& rule,
                    RandomKey random) {
  const Shape& shape = named.parameter.shape();
  const StartDistribution from = shape.sizes().size() > 1
                                     ? rule(named.name, shape)
                                     : StartDistribution{0, named.name.ends_with(".bias") ? 0.0F : 1};
  auto value = zeros(backend, Element::f32, shape);
  for_each_piece(shape.elements(), [&](Index offset, std::span<float> piece) {
    draw(from, random.fork(named.name), offset, piece);
    value = write_floats(backend, std::move(value), offset, piece);
  });
  named.parameter.set_value(std::move(value));
}

}  // namespace lathe::detail
