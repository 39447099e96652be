// Hands attention to the vendor's fused kernel, if it has one for the call.
#pragma once

#include <optional>

#include <lathe/backend/gpu/attention/fused_call.hpp>

namespace lathe::detail {

/// Between log_totals and statistics that lie by head. A row is one head of one sequence.
struct MoveStatistics {
  float *by_token, *by_head;
  SequenceOffsets offsets;
  Index heads, length;
  bool to_tokens;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    float* of_tokens = by_token + offsets.statistics[row / heads] + row % heads;
    float* of_head = by_head + row * length;
    const int count = offsets.lengths[row / heads];
    if (to_tokens) {
      lanes.each(count, [&](int i) { of_tokens[i * heads] = of_head[i]; });
    } else {
      lanes.each(length, [&](int i) { of_head[i] = i < count ? of_tokens[i * heads] : 0; });
    }
  }
};

/// False if it is left to the tiles. It needs `engine.table`, `ragged_statistics`, `fused_workspace` and
/// `attend`.
template <KernelEngine E>
bool attend_fused(const E& engine, const AttentionCall& call) {
  const std::optional<FusedShape> shape = fused_shape(call, engine.ragged_statistics());
  const std::optional<Index> bytes = shape ? engine.fused_workspace(*shape) : std::nullopt;
  if (!shape || !bytes || *bytes + 4 * shape->tokens * shape->heads > fused_room(call)) return false;

  const auto offsets =
      SequenceOffsets::in(engine.table(SequenceOffsets::table(*shape, call.sequences)), *shape);
  const DenseTensor by_head = shape->statistics_by_token
                                  ? DenseTensor()
                                  : empty<float>(engine, {shape->batch * shape->heads, shape->length});
  const auto move_statistics = [&](bool to_tokens) {
    if (!by_head) return;
    engine.launch("lathe::move_statistics", extent_of(by_head),
                  MoveStatistics{call.log_totals, by_head.data<float>(), offsets, shape->heads, shape->length,
                                 to_tokens});
  };
  constexpr Index alignment = 256;
  const Arena::Memory room = engine.arena().allocate(*bytes + alignment);
  const auto misfit = static_cast<Index>(reinterpret_cast<std::uintptr_t>(room.get()) % alignment);

  if (shape->is_backward) move_statistics(false);
  engine.attend(FusedCall{*shape, offsets, call.q.data, call.k.data, call.v.data, call.d_out.data,
                          call.out.data, call.d_q.data, call.d_k.data, call.d_v.data,
                          by_head ? by_head.data<float>() : call.log_totals,
                          room.get() + alignment - misfit});
  if (!shape->is_backward) move_statistics(true);
  return true;
}

}  // namespace lathe::detail
