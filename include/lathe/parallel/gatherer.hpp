// Holds the few parameters that are whole at a time: the block that computes, and the one that comes next.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include <lathe/autograd/parameter.hpp>

namespace lathe::detail {

/// Parameters that travel together: a block's, or one outside all blocks.
template <Backend B>
struct Unit {
  std::vector<Parameter<B>> parameters{};
  bool is_block = true;
};

template <Backend B>
class Gatherer {
 public:
  using Tensor = typename B::Tensor;

  /// It borrows the units.
  Gatherer(const B& backend, const Ranks& shards, const std::vector<Unit<B>>& units)
      : backend_(backend), communicator_(communicator_for(backend, shards)), units_(units) {}

  /// Lets go of all others.
  void keep_only(std::optional<std::size_t> kept) {
    release_if([&](std::size_t unit) { return unit != kept; });
  }

  void prefetch(std::size_t unit) {
    if (is_whole(unit) || (coming_ && coming_->first == unit)) return;
    land();
    std::vector<ToGather<Tensor>> shards;
    for (const Parameter<B>& parameter : units_[unit].parameters)
      shards.push_back({parameter.own_value(), state_of(parameter).layout, element_for_ops(parameter)});
    coming_.emplace(unit, communicator_.all_gather(shards));
  }

  void fetch(std::size_t unit) {
    prefetch(unit);
    if (coming_ && coming_->first == unit) land();
  }

  /// For one that no Stack has announced. Outside the blocks, a head takes the embeddings' room, but a norm
  /// leaves it to them.
  void demand(const Parameter<B>& parameter) {
    const auto holds_it = [&](const Unit<B>& unit) {
      return std::ranges::count(unit.parameters, parameter) > 0;
    };
    const auto wanted = static_cast<std::size_t>(std::ranges::find_if(units_, holds_it) - units_.begin());
    const auto& state = state_of(parameter);
    const Tensor rows = state.rows ? state.rows.value() : Tensor();
    release_if([&](std::size_t unit) {
      if (units_[wanted].is_block) return unit != wanted;
      return !units_[unit].is_block &&
             units_[unit].parameters.front().shape().elements() <= parameter.shape().elements();
    });
    fetch(wanted);
    if (rows)
      state_of(parameter).value =
          put_rows(backend_, std::move(state_of(parameter).value), state.row_ids, rows);
  }

  /// With the shards' own element.
  Tensor exact(const Parameter<B>& parameter) const {
    const Tensor& shard = parameter.own_value();
    return communicator_.all_gather({{shard, state_of(parameter).layout, shard.element()}}).get().front();
  }

 private:
  /// A bf16 run multiplies in bf16, so an fp32 master travels in half the bytes.
  Element element_for_ops(const Parameter<B>& parameter) const {
    const Element stored = parameter.own_value().element();
    const bool is_matrix = parameter.shape().sizes().size() > 1;
    return stored == Element::f32 && is_matrix && backend_.element() == Element::bf16 ? Element::bf16
                                                                                      : stored;
  }

  bool is_whole(std::size_t unit) const {
    return std::ranges::all_of(units_[unit].parameters, [](const Parameter<B>& parameter) {
      return static_cast<bool>(state_of(parameter).value);
    });
  }

  void land() {
    if (!coming_) return;
    auto [unit, pending] = *std::exchange(coming_, std::nullopt);
    std::vector<Tensor> wholes = std::move(pending).get();
    for (std::size_t i = 0; i < wholes.size(); ++i)
      state_of(units_[unit].parameters[i]).value = std::move(wholes[i]);
    if (std::ranges::count(held_, unit) == 0) held_.push_back(unit);
  }

  template <class Test>
  void release_if(const Test& is_unwanted) {
    if (coming_ && is_unwanted(coming_->first)) land();
    std::erase_if(held_, [&](std::size_t unit) {
      if (!is_unwanted(unit)) return false;
      for (const Parameter<B>& parameter : units_[unit].parameters) state_of(parameter).value = {};
      return true;
    });
  }

  B backend_;
  CommunicatorOf<B> communicator_;
  const std::vector<Unit<B>>& units_;
  std::vector<std::size_t> held_;
  std::optional<std::pair<std::size_t, Pending<Tensor>>> coming_;
};

}  // namespace lathe::detail
