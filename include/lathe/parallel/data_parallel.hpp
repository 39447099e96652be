// DDP and FSDP, applied to a model from outside: its parameters and its stacks call back here.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lathe/nn/reflect.hpp>
#include <lathe/parallel/gatherer.hpp>
#include <lathe/parallel/gradient_reducer.hpp>
#include <lathe/parallel/sharder.hpp>

namespace lathe::detail {

template <Backend B>
class DataParallel final : public Distribution<B> {
 public:
  using Tensor = typename B::Tensor;
  static_assert(Communicator<CommunicatorOf<B>, Tensor>);

  DataParallel(const B& backend, Mesh mesh, std::vector<Unit<B>> units)
      : backend_(backend),
        mesh_(std::move(mesh)),
        units_(std::move(units)),
        gatherer_(backend, mesh_.shards, units_),
        reducer_(backend, mesh_, units_) {}
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;

  const Mesh& mesh() const override { return mesh_; }

  void gather(const Parameter<B>& parameter) override { gatherer_.demand(parameter); }
  Tensor whole_of(const Parameter<B>& parameter) const override { return gatherer_.exact(parameter); }
  Tensor shard_of(const Parameter<B>& parameter, const Tensor& whole) const override {
    return communicator_for(backend_, mesh_.shards).own_shard(whole, *state_of(parameter).layout);
  }

  void begin_pass(bool is_last) override { reducer_.begin_pass(is_last); }
  void end_pass() override {
    leave_blocks();
    reducer_.end_pass();
  }
  void reduce_gradients() override {
    leave_blocks();
    reducer_.finish();
  }

  Tensor sum_over_shards(Tensor x) const override { return sum_over(mesh_.shards, std::move(x)); }
  Tensor sum_over_all(Tensor x) const override { return sum_over(mesh_.all, std::move(x)); }

  void enter(std::size_t block, std::optional<std::size_t> next, bool is_backward) {
    if (mesh_.is_sharded()) gatherer_.keep_only(block);
    if (is_backward) reducer_.after(std::exchange(backward_block_, block));
    if (!mesh_.is_sharded()) return;
    gatherer_.fetch(block);
    if (next) gatherer_.prefetch(*next);
  }

 private:
  void leave_blocks() {
    backward_block_.reset();
    gatherer_.keep_only(std::nullopt);
  }

  Tensor sum_over(const Ranks& ranks, Tensor x) const {
    if (ranks.size() == 1) return x;
    std::vector<Tensor> one;
    one.push_back(std::move(x));
    return std::move(communicator_for(backend_, ranks).all_reduce(std::move(one), 1).get().front());
  }

  B backend_;
  Mesh mesh_;
  std::vector<Unit<B>> units_;
  Gatherer<B> gatherer_;
  GradientReducer<B> reducer_;
  std::optional<std::size_t> backward_block_;
};

/// Of a stack whose blocks are the units from `first` on.
template <Backend B>
class StackWatcher final : public BlockWatcher {
 public:
  StackWatcher(std::shared_ptr<DataParallel<B>> parallel, std::size_t first, Index blocks)
      : parallel_(std::move(parallel)), first_(first), blocks_(blocks) {}

  void before_forward(Index block) override {
    parallel_->enter(first_ + block, block + 1 < blocks_ ? std::optional(first_ + block + 1) : std::nullopt,
                     false);
  }
  void before_backward(Index block, bool goes_on) override {
    parallel_->enter(first_ + block, goes_on && block > 0 ? std::optional(first_ + block - 1) : std::nullopt,
                     true);
  }

 private:
  std::shared_ptr<DataParallel<B>> parallel_;
  std::size_t first_;
  Index blocks_;
};

struct NamedStack {
  std::string name;
  WatchedStack* stack;
};

/// The parameters have their values, and those that `sharder` has not cut yet are cut now. Keep the result
/// for as long as they are used.
template <Backend B>
std::shared_ptr<Distribution<B>> distribute(const B& backend, const Mesh& mesh, Sharder<B>& sharder,
                                            const std::vector<nn::NamedParameter<B>>& parameters,
                                            const std::vector<NamedStack>& stacks) {
  std::vector<Unit<B>> units;
  std::vector<std::size_t> firsts;
  for (const NamedStack& named : stacks) {
    firsts.push_back(units.size());
    units.resize(units.size() + named.stack->blocks);
  }
  for (const auto& [name, parameter, aliases] : parameters) {
    sharder.cut(parameter);
    const std::string& path = name;
    const auto owner =
        std::ranges::find_if(stacks, [&](const auto& each) { return path.starts_with(each.name + '.'); });
    if (owner == stacks.end() || !aliases.empty()) {
      units.push_back({{parameter}, /*is_block=*/false});
    } else {
      const std::size_t block = std::stoul(name.substr(owner->name.size() + 1));
      units[firsts[owner - stacks.begin()] + block].parameters.push_back(parameter);
    }
  }

  const auto parallel = std::make_shared<DataParallel<B>>(backend, mesh, std::move(units));
  for (const auto& named : parameters) state_of(named.parameter).distribution = parallel;
  for (std::size_t i = 0; i < stacks.size(); ++i)
    stacks[i].stack->watcher =
        std::make_shared<StackWatcher<B>>(parallel, firsts[i], stacks[i].stack->blocks);
  return parallel;
}

}  // namespace lathe::detail
