// How a job's ranks share a model. DDP has one rank in each group of shards, FSDP has all of them in one, and
// its hybrid form lies between.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include <lathe/backend/ranks/ranks.hpp>

namespace lathe::detail {

struct Mesh {
  Ranks all{};
  Ranks shards{};    // those that hold one copy of the model between them
  Ranks replicas{};  // those that hold the same shard as this one

  Mesh() = default;

  /// `shard_ranks` divides their number. A group's ranks are on as few machines as can be.
  Mesh(const Ranks& ranks, int shard_ranks) : all(ranks) {
    const std::vector<int> nodes = ranks.nodes();
    std::vector<int> order(nodes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int rank) { return std::pair(nodes[rank], rank); });
    const auto own = std::ranges::find(order, ranks.rank()) - order.begin();
    std::vector<int> same_group, same_place;
    for (int place = 0; place < ranks.size(); ++place) {
      if (place / shard_ranks == own / shard_ranks) same_group.push_back(order[place]);
      if (place % shard_ranks == own % shard_ranks) same_place.push_back(order[place]);
    }
    shards = ranks.only(same_group);
    replicas = ranks.only(same_place);
  }

  bool is_sharded() const { return shards.size() > 1; }
};

}  // namespace lathe::detail
