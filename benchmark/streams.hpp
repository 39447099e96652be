// The ops that memory bounds. Each counts the bytes that it must move, not those of its temporaries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "rig.hpp"

namespace bench {

template <lathe::Backend B>
void add_transfers(const Suite& suite) {
  add_op<B>(suite, "zeros", [](const Rig<B>& rig) {
    const auto x = rig.activations(rig.inner);
    rig.time.bytes({bytes_in(x)}, [&] { zeros(rig.backend, x.element(), x.shape()); });
  });
  add_op<B>(suite, "convert", [](const Rig<B>& rig) {
    const Element narrow = rig.backend.element() == Element::f16 ? Element::f16 : Element::bf16;
    const auto x = rig.floats({rig.tokens(), rig.inner});
    rig.time.bytes({bytes_in(x) * 3 / 2}, [&] { convert(rig.backend, x, narrow); });
  });
  add_op<B>(suite, "write_floats", [](const Rig<B>& rig) {
    auto x = rig.activations(rig.width());
    const auto values = random_values(x.shape().elements());
    rig.time.bytes({bytes_in(x) + 4 * std::ssize(values)},
                   [&] { x = write_floats(rig.backend, std::move(x), 0, values); });
  });
  add_op<B>(suite, "read_floats", [](const Rig<B>& rig) {
    const auto x = rig.activations(rig.width());
    std::vector<float> values(x.shape().elements());
    rig.time.bytes({bytes_in(x) + 4 * std::ssize(values)}, [&] { read_floats(rig.backend, x, 0, values); });
  });
  add_op<B>(suite, "upload_ids", [](const Rig<B>& rig) {
    const auto ids = random_ids(rig.vocabulary, rig.vocabulary);
    rig.time.bytes({8 * std::ssize(ids)}, [&] { upload_ids(rig.backend, ids); });
  });
  add_op<B>(suite, "read_ids", [](const Rig<B>& rig) {
    const auto x = rig.ids(rig.vocabulary, rig.vocabulary);
    std::vector<std::int32_t> ids(rig.vocabulary);
    rig.time.bytes({2 * bytes_in(x)}, [&] { read_ids(rig.backend, x, ids); });
  });
  add_op<B>(suite, "upload_quantized", [](const Rig<B>& rig) {
    const Shape shape{rig.inner, rig.width()};
    const lathe::detail::QuantizedLayout layout{.elements = shape.elements()};
    const auto bytes = random_four_bit_bytes(layout);
    rig.time.bytes({2 * layout.bytes()}, [&] { upload_quantized(rig.backend, shape, layout, bytes); });
  });
}

template <lathe::Backend B>
void add_table_ops(const Suite& suite) {
  add_op<B>(suite, "gather_rows", [](const Rig<B>& rig) {
    const auto table = rig.stored({rig.vocabulary, rig.width()}), ids = rig.ids(rig.tokens(), rig.vocabulary);
    const auto gather = [&] { return gather_rows(rig.backend, table, ids); };
    rig.time.bytes({2 * bytes_in(gather())}, gather);
  });
  add_op<B>(suite, "scatter_rows", [](const Rig<B>& rig) {
    const auto x = rig.activations(rig.width()), ids = rig.ids(rig.tokens(), rig.vocabulary);
    auto table = zeros(rig.backend, Element::f32, {rig.vocabulary, rig.width()});
    rig.time.bytes({bytes_in(x), 4 * x.shape().elements()},
                   [&] { table = scatter_rows(rig.backend, x, ids, rig.vocabulary, std::move(table)); });
  });
  add_op<B>(suite, "most_likely", [](const Rig<B>& rig) {  // of one token, as in generation
    const auto x = rig.stored({1, rig.width()}), weight = rig.stored({rig.vocabulary, rig.width()});
    rig.time.bytes({bytes_in(weight)}, [&] { most_likely(rig.backend, x, weight); });
  });
}

template <lathe::Backend B>
void add_norms(const Suite& suite, const char* name, lathe::NormSpec spec) {
  add_op<B>(suite, cat("norm_forward/", name), [=](const Rig<B>& rig) {
    const auto x = rig.activations(rig.width()), gain = rig.floats({rig.width()});
    const auto bias = spec.centered ? gain : typename B::Tensor{};
    rig.time.bytes({2 * bytes_in(x)}, [&] { norm_forward(rig.backend, spec, x, gain, bias); });
  });
  add_op<B>(suite, cat("norm_backward/", name), [=](const Rig<B>& rig) {
    const auto x = rig.activations(rig.width()), d_y = rig.stored(x.shape()),
               gain = rig.floats({rig.width()});
    rig.time.bytes({3 * bytes_in(x)}, [&] { norm_backward(rig.backend, spec, x, gain, d_y, {}, true); });
  });
}

template <lathe::Backend B>
void add_activations(const Suite& suite, const char* name, lathe::Activation f, bool is_gated) {
  add_op<B>(suite, cat("activation_forward/", name), [=](const Rig<B>& rig) {
    const auto x = rig.activations(rig.inner), up = is_gated ? rig.stored(x.shape()) : typename B::Tensor{};
    rig.time.bytes({(is_gated ? 3 : 2) * bytes_in(x)}, [&] { activation_forward(rig.backend, f, x, up); });
  });
  add_op<B>(suite, cat("activation_backward/", name), [=](const Rig<B>& rig) {
    const auto x = rig.activations(rig.inner), up = is_gated ? rig.stored(x.shape()) : typename B::Tensor{};
    const auto d_y = rig.stored(x.shape());
    rig.time.bytes({(is_gated ? 5 : 3) * bytes_in(x)},
                   [&] { activation_backward(rig.backend, f, x, up, d_y); });
  });
}

template <lathe::Backend B>
void add_token_ops(const Suite& suite) {
  add_op<B>(suite, "rotary_table", [](const Rig<B>& rig) {
    const auto positions = rig.ids(rig.tokens(), rig.row_tokens),
               frequencies = rig.floats({rig.head_size / 2});
    const auto make_table = [&] { return rotary_table(rig.backend, positions, frequencies); };
    rig.time.bytes({bytes_in(make_table())}, make_table);
  });
  add_op<B>(suite, "rotate", [](const Rig<B>& rig) {
    const auto table =
        rotary_table(rig.backend, rig.ids(rig.tokens(), rig.row_tokens), rig.floats({rig.head_size / 2}));
    auto x = rig.activations(rig.width());
    rig.time.bytes({bytes_in(table), bytes_in(x)},
                   [&] { x = rotate(rig.backend, std::move(x), table, false); });
  });
  add_op<B>(suite, "apply_dropout", [](const Rig<B>& rig) {
    const lathe::detail::Noise<typename B::Tensor> noise{0.1F, rig.ids(rig.tokens(), 1 << 30)};
    const auto x = rig.activations(rig.width());
    rig.time.bytes({2 * bytes_in(x)}, [&] { apply_dropout(rig.backend, noise, x); });
  });
}

template <lathe::Backend B>
void add_general_ops(const Suite& suite) {
  add_op<B>(suite, "scale_add", [](const Rig<B>& rig) {
    const auto x = rig.activations(rig.width()), addend = rig.stored(x.shape());
    rig.time.bytes({3 * bytes_in(x)}, [&] { scale_add(rig.backend, x, 0.5F, addend); });
  });
  add_op<B>(suite, "multiply_add", [](const Rig<B>& rig) {
    const auto x = rig.activations(rig.width()), y = rig.stored(x.shape()), addend = rig.stored(x.shape());
    rig.time.bytes({4 * bytes_in(x)}, [&] { multiply_add(rig.backend, x, y, addend); });
  });
  for (const lathe::Axis axis : {lathe::Axis::rows, lathe::Axis::cols}) {
    add_op<B>(suite, axis == lathe::Axis::rows ? "sum_along/rows" : "sum_along/cols", [=](const Rig<B>& rig) {
      const auto x = rig.activations(rig.inner);
      rig.time.bytes({bytes_in(x)}, [&] { sum_along(rig.backend, x, axis, {}); });
    });
  }
  add_op<B>(suite, "broadcast_to", [](const Rig<B>& rig) {
    const auto row = rig.stored({1, rig.inner});
    rig.time.bytes({rig.tokens() * bytes_in(row)},
                   [&] { broadcast_to(rig.backend, row, {rig.tokens(), rig.inner}); });
  });
  add_op<B>(suite, "read_columns", [](const Rig<B>& rig) {
    const auto x = rig.activations(3 * rig.width());
    rig.time.bytes({2 * bytes_in(x) / 3}, [&] { read_columns(rig.backend, x, rig.width(), rig.width()); });
  });
  add_op<B>(suite, "add_to_block", [](const Rig<B>& rig) {
    const auto x = rig.activations(rig.width());
    auto whole = rig.activations(3 * rig.width());
    rig.time.bytes({bytes_in(x), bytes_in(x)},
                   [&] { whole = add_to_block(rig.backend, std::move(whole), 0, rig.width(), x); });
  });
}

template <lathe::Backend B>
void add_adamw(const Suite& suite, const std::string& name, Element moments) {
  add_op<B>(suite, name, [moments](const Rig<B>& rig) {
    const Shape shape{rig.vocabulary, rig.width()};
    const auto gradient = rig.floats(shape), norm = global_norm(rig.backend, {&gradient, 1});
    lathe::detail::AdamWState<typename B::Tensor> state{rig.floats(shape), zeros(rig.backend, moments, shape),
                                                        zeros(rig.backend, moments, shape)};
    if (moments == Element::u8) {
      const Index blocks = lathe::detail::ceil_div(shape.elements(), lathe::detail::moment_block);
      state.mean_scales = state.variance_scales = zeros(rig.backend, Element::f32, {blocks});
    }
    const lathe::detail::AdamWStep step{
        .mean_rate = 0.1F, .variance_rate = 0.001F, .step_size = 1e-4F, .epsilon = 1e-8F};
    rig.time.bytes({bytes_in(gradient), bytes_in(gradient) + 2 * bytes_in(state.mean)},
                   [&] { state = adamw_update(rig.backend, step, std::move(state), gradient, norm); });
  });
}

/// On the largest parameter, which no cache holds.
template <lathe::Backend B>
void add_optimizer_ops(const Suite& suite) {
  add_op<B>(suite, "global_norm", [](const Rig<B>& rig) {
    const auto gradient = rig.floats({rig.vocabulary, rig.width()});
    rig.time.bytes({bytes_in(gradient)}, [&] { global_norm(rig.backend, {&gradient, 1}); });
  });
  add_adamw<B>(suite, "adamw_update", Element::f32);
  add_adamw<B>(suite, "adamw_update_16bit", Element::bf16);
  add_adamw<B>(suite, "adamw_update_8bit", Element::u8);
  add_op<B>(suite, "adafactor_update", [](const Rig<B>& rig) {
    const Shape shape{rig.vocabulary, rig.width()};
    const auto gradient = rig.floats(shape), norm = global_norm(rig.backend, {&gradient, 1});
    lathe::detail::AdafactorState<typename B::Tensor> state{rig.floats(shape),
                                                            zeros(rig.backend, Element::f32, {shape.rows()}),
                                                            zeros(rig.backend, Element::f32, {shape.cols()})};
    const lathe::detail::AdafactorStep step{
        .memory = 0.9F, .rate = 0.1F, .step_size = 1e-4F, .epsilon = 1e-30F};
    constexpr Index gradient_reads = 3;
    rig.time.bytes({gradient_reads * bytes_in(gradient), bytes_in(gradient)},
                   [&] { state = adafactor_update(rig.backend, step, std::move(state), gradient, norm); });
  });
}

template <lathe::Backend B>
void add_streams(const Suite& suite) {
  add_transfers<B>(suite);
  add_table_ops<B>(suite);
  add_norms<B>(suite, "rms", {});
  add_norms<B>(suite, "layer", {.centered = true});
  add_activations<B>(suite, "swiglu", lathe::Activation::silu, true);
  add_activations<B>(suite, "gelu_tanh", lathe::Activation::gelu_tanh, false);
  add_token_ops<B>(suite);
  add_general_ops<B>(suite);
  add_optimizer_ops<B>(suite);
}

}  // namespace bench
