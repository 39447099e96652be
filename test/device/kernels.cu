// Every shared kernel, instantiated for Kokkos::Cuda. tools/check-cuda compiles this; nothing links or runs
// it.
#include <cstdint>
#include <span>

#include <Kokkos_Core.hpp>

#include <lathe/backend/concept.hpp>
#include <lathe/backend/kokkos/ops.hpp>
#include <lathe/backend/kokkos/sort.hpp>
#include <lathe/backend/kokkos/teams.hpp>

namespace lathe::detail {

/// What a real device would take from its vendor's libraries is only declared.
template <class T>
struct CompileOnlyEngine {
  using Tensor = DenseTensor;
  using Scalar = T;

  Element element() const { return element_of<T>; }
  Arena& arena() const;
  void copy_in(void* to, const void* from, Index bytes) const;
  void copy_out(void* to, const void* from, Index bytes) const;
  void gemm(const Gemm& gemm) const;
  void attention_forward(const AttentionCall& call) const;
  void attention_backward(const AttentionCall& call) const;

  void sort_by_key(std::int32_t* keys, std::int32_t* values, Index count) const {
    stable_sort_by_key(thrust::device, arena(), keys, values, count);
  }
  void running_sum(std::int32_t* values, Index count) const {
    running_sum_in_place(thrust::device, arena(), values, count);
  }

  template <class Kernel>
  void launch(const char* label, Extent extent, const Kernel& kernel) const {
    launch_teams(Kokkos::Cuda(), label, extent, kernel);
  }
};

template <class T>
void call_every_op(const CompileOnlyEngine<T>& engine, const DenseTensor& t) {
  static_assert(Backend<CompileOnlyEngine<T>>);

  zeros(engine, Element::f32, {});
  convert(engine, t, Element::bf16);
  upload_ids(engine, {});
  upload_quantized(engine, {}, {}, {});
  write_floats(engine, t, 0, {});
  read_floats(engine, t, 0, {});
  read_ids(engine, t, {});

  gather_rows(engine, t, t);
  scatter_rows(engine, t, t, 0, t);
  put_rows(engine, t, t, t);
  scatter_to_chosen(engine, t, t, t, t);
  norm_forward(engine, {}, t, t, t);
  norm_backward(engine, {}, t, t, t, {}, true);
  matmul(engine, {{t, t}});
  rotary_table(engine, t, t);
  rotate(engine, t, t, false);
  attention_forward(engine, {}, {}, {}, {});
  attention_backward(engine, {}, {}, {}, {}, {}, t);
  activation_forward(engine, Activation::silu, t, t);  // the choice is made at run time, so all are compiled
  activation_backward(engine, Activation::silu, t, t, t);
  apply_dropout(engine, {}, t);
  head_forward(engine, t, t, t);
  head_backward(engine, t, t, t, t, t, true);
  head_backward_to_chosen(engine, t, t, t, t, t, t);

  most_likely(engine, t, t);
  sample_tokens(engine, t, {}, t);

  scale_add(engine, t, 1, t);
  multiply_add(engine, t, t, t);
  clamp_forward(engine, t, 1);
  clamp_backward(engine, t, 1, t);
  sum_along(engine, t, Axis::rows, t);
  broadcast_to(engine, t, {});
  transpose_matrix(engine, t);
  read_columns(engine, t, 0, 0);
  add_to_block(engine, t, 0, 0, t);

  global_norm(engine, {});
  adamw_update(engine, {}, {}, t, t);  // with moments of every element
  adafactor_update(engine, {}, {}, t, t);
  const auto communicator = communicator_for(engine, Ranks());
  communicator.all_gather({});
  communicator.all_reduce({}, 1);
  communicator.reduce_scatter({}, 1, 1);
}

template void call_every_op(const CompileOnlyEngine<float>&, const DenseTensor&);
template void call_every_op(const CompileOnlyEngine<BFloat16>&, const DenseTensor&);
template void call_every_op(const CompileOnlyEngine<Float16>&, const DenseTensor&);

#ifdef LATHE_PLANT_HOST_CALL
float only_on_the_host(int column);

struct CallsTheHost {
  float* out;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index /*row*/, const Lanes& lanes) const {
    lanes.each(1, [&](int c) { out[c] = only_on_the_host(c); });
  }
};

void launch_planted_call(const CompileOnlyEngine<float>& engine) {
  engine.launch("planted", {}, CallsTheHost{});
}
#endif

}  // namespace lathe::detail
