// The checking communicator. A collective takes its input and poisons its buffer as early as the events
// allow, and delivers as late as they allow. So a read that comes too early gets NaN, and a write is found.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gpu/simulated/streams.hpp"

namespace lathe::test {

class CheckingLink {
 public:
  CheckingLink(SimulatedStreams& streams, Ranks ranks) : streams_(streams), ranks_(std::move(ranks)) {}

  void run(std::span<const detail::Collective> collectives) const {
    for (const detail::Collective& collective : collectives) start(collective);
  }
  void check() const {}
  static void destroy_together(const SimulatedStreams::Work& destroy) { destroy(); }

 private:
  using Kind = detail::Collective::Kind;
  using Inputs = std::vector<std::vector<std::byte>>;  // each rank's whole buffer

  void start(const detail::Collective& collective) const {
    const bool has_parts = collective.kind == Kind::all_gather || collective.kind == Kind::reduce_scatter;
    const std::span buffer(collective.data, collective.bytes * (has_parts ? ranks_.size() : 1));
    const auto inputs = std::make_shared<Inputs>(ranks_.size(), std::vector(buffer.begin(), buffer.end()));
    std::ranges::fill(buffer, std::byte{poison});

    detail::Exchange exchange{.memory = inputs};
    for (const int peer : ranks_.peers()) {
      exchange.sends.push_back({peer, (*inputs)[ranks_.rank()].data(), std::ssize(buffer)});
      exchange.receives.push_back({peer, (*inputs)[peer].data(), std::ssize(buffer)});
    }
    streams_.enqueue(Stream::collective, [=, wait = ranks_.start(std::move(exchange)), rank = ranks_.rank()] {
      wait();
      if (std::ranges::count(buffer, std::byte{poison}) != std::ssize(buffer))
        throw Error("a buffer was written while its collective was in flight");
      deliver(collective, *inputs, rank);
    });
  }

  /// What a collective does not define stays poisoned.
  static void deliver(const detail::Collective& collective, const Inputs& inputs, int rank) {
    const Index bytes = collective.bytes;
    const auto copy = [&](int from, Index first) {
      std::memcpy(collective.data + first, inputs[from].data() + first, bytes);
    };
    const auto sum = [&](Index first) {
      std::vector<float> total(bytes / sizeof(float)), part(total.size());
      for (const std::vector<std::byte>& input : inputs) {
        std::memcpy(part.data(), input.data() + first, bytes);
        std::ranges::transform(total, part, total.begin(), std::plus());
      }
      std::memcpy(collective.data + first, total.data(), bytes);
    };
    if (collective.kind == Kind::all_gather) {
      for (int from = 0; from < std::ssize(inputs); ++from) copy(from, from * bytes);
    } else if (collective.kind == Kind::broadcast) {
      copy(collective.root, 0);
    } else if (collective.kind == Kind::reduce_scatter) {
      sum(rank * bytes);
    } else if (collective.kind == Kind::all_reduce || rank == collective.root) {
      sum(0);
    }
  }

  SimulatedStreams& streams_;
  Ranks ranks_;
};

}  // namespace lathe::test
