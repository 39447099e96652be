// Collectives for memory that a transport can reach. Each piece goes straight from its owner to its user, and
// one rank sums it in a kernel: the fewest bytes, no packing, and the same bits on every rank.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <lathe/backend/communicator.hpp>
#include <lathe/backend/kokkos/engine.hpp>
#include <lathe/backend/kokkos/shards.hpp>

namespace lathe::detail {

/// out = factor · (own + the peers' parts) + addend. `out` may be `own` or `addend`.
struct SumOfRanks {
  float* out;
  const float *own, *addend;
  float* parts;  // (peers, count), which it overwrites
  Index peers, count;
  float factor;

  template <class Lanes>
  LATHE_KERNEL void operator()(Index row, const Lanes& lanes) const {
    const Index at = row * flat_row, width = flat_width(row, count);
    float* total = parts + at;
    for (Index peer = 1; peer < peers; ++peer)
      lanes.each(width, [&](int i) { total[i] += total[peer * count + i]; });
    store_sum(lanes, out, addend, at, width, [&](int i) { return factor * (own[at + i] + total[i]); });
  }
};

/// For two ranks or more.
template <KernelEngine E>
class DirectCommunicator {
 public:
  using Tensors = std::vector<DenseTensor>;

  DirectCommunicator(E engine, Ranks ranks) : engine_(std::move(engine)), ranks_(std::move(ranks)) {}

  const Ranks& ranks() const { return ranks_; }

  DenseTensor own_shard(const DenseTensor& whole, const ShardLayout& layout) const {
    return cut_shard(engine_, whole, layout, ranks_.rank());
  }

  Pending<DenseTensor> all_gather(const std::vector<ToGather<DenseTensor>>& shards) const {
    Tensors wholes;
    Exchange exchange;
    for (const ToGather<DenseTensor>& each : shards)
      share_pieces(exchange, wholes.emplace_back(whole_around(engine_, each, ranks_.rank())),
                   each.layout->bounds);
    return {wholes, {waiting(start(std::move(exchange), wholes))}};
  }

  Pending<DenseTensor> reduce_scatter(std::vector<ToScatter<DenseTensor>> wholes, float factor,
                                      int rounds) const {
    for (const ToScatter<DenseTensor>& each : wholes) require_layout_size(each);
    const auto scatter = std::make_shared<Scatter>(Scatter{std::move(wholes), factor, {0, rounds}});
    start_round(*scatter);
    auto sum = [*this, scatter](Tensors& shards) {
      for (finish_round(*scatter, shards); ++scatter->round.index != scatter->round.count;) {
        start_round(*scatter);
        finish_round(*scatter, shards);
      }
    };
    return {{}, {std::move(sum)}};
  }

  /// In place, where it can be. Laid end to end, the tensors are summed in equal shares by the ranks.
  Pending<DenseTensor> all_reduce(Tensors tensors, float factor) const {
    Index total = 0;
    for (DenseTensor& x : tensors) {
      x = writable(engine_, std::move(x));
      total += x.shape().elements();
    }
    const Index share = round_up(ceil_div(total, ranks_.size()), 16);
    std::vector<std::vector<Index>> bounds;
    Tensors parts, memory = tensors;
    Exchange exchange;
    for (Index first = 0; const DenseTensor& x : tensors) {
      bounds.emplace_back();
      for (int rank = 0; rank <= ranks_.size(); ++rank)
        bounds.back().push_back(std::clamp<Index>(rank * share - first, 0, x.shape().elements()));
      first += x.shape().elements();
      memory.push_back(parts.emplace_back(collect_pieces(exchange, x, bounds.back(), Round())));
    }

    const auto wait = std::make_shared<std::function<void()>>(start(std::move(exchange), std::move(memory)));
    auto sum_and_share = [*this, factor, wait, parts = std::move(parts), bounds](Tensors& sums) {
      (*wait)();
      Exchange back;
      for (std::size_t i = 0; i < sums.size(); ++i) {
        float* own = sums[i].data<float>() + bounds[i][ranks_.rank()];
        add_up(own, own, nullptr, parts[i], factor);
        share_pieces(back, sums[i], bounds[i]);
      }
      *wait = start(std::move(back), sums);
    };
    return {std::move(tensors), {std::move(sum_and_share), waiting([wait] { (*wait)(); })}};
  }

 private:
  struct Piece {
    Index first, count;
  };

  /// One of `count` exchanges, each of an equal part of every owner's piece.
  struct Round {
    int index = 0, count = 1;

    Piece piece(const std::vector<Index>& bounds, int owner) const {
      const Index all = bounds[owner + 1] - bounds[owner], before = all * index / count;
      return {bounds[owner] + before, all * (index + 1) / count - before};
    }
  };

  struct Scatter {
    std::vector<ToScatter<DenseTensor>> wholes;
    float factor;
    Round round;
    Tensors parts{};
    std::function<void()> wait{};
  };

  void start_round(Scatter& scatter) const {
    Tensors memory;
    Exchange exchange;
    for (const ToScatter<DenseTensor>& each : scatter.wholes) {
      scatter.parts.push_back(collect_pieces(exchange, each.whole, each.layout->bounds, scatter.round));
      memory.insert(memory.end(), {each.whole, scatter.parts.back()});
    }
    scatter.wait = start(std::move(exchange), std::move(memory));
  }

  void finish_round(Scatter& scatter, Tensors& shards) const {
    std::exchange(scatter.wait, {})();
    const int rank = ranks_.rank();
    for (std::size_t i = 0; i < scatter.wholes.size(); ++i) {
      auto& [whole, layout, addend] = scatter.wholes[i];
      if (scatter.round.index == 0) {
        if (addend) addend = writable(engine_, std::move(addend));
        shards.push_back(addend ? addend : empty<float>(engine_, layout->shape_on(rank)));
      }
      const Index first = scatter.round.piece(layout->bounds, rank).first;
      float* out = shards[i].data<float>() + (first - layout->bounds[rank]);
      add_up(out, whole.template data<float>() + first, addend ? out : nullptr,
             std::exchange(scatter.parts[i], {}), scatter.factor);
      if (scatter.round.index + 1 == scatter.round.count) whole = {};
    }
    scatter.parts.clear();
  }

  static Pending<DenseTensor>::Stage waiting(std::function<void()> wait) {
    return [wait = std::move(wait)](Tensors& /*tensors*/) { wait(); };
  }

  static Message message(int peer, const DenseTensor& x, Piece piece) {
    return {peer, x.bytes() + piece.first * layout_unit(x), piece.count * layout_unit(x)};
  }

  /// Every rank gets each owner's piece of `x`, in its place.
  void share_pieces(Exchange& exchange, const DenseTensor& x, const std::vector<Index>& bounds) const {
    for (const int peer : ranks_.peers()) {
      exchange.sends.push_back(message(peer, x, Round().piece(bounds, ranks_.rank())));
      exchange.receives.push_back(message(peer, x, Round().piece(bounds, peer)));
    }
  }

  /// (peers, count): where this rank gets the others' versions of its piece of `x`.
  DenseTensor collect_pieces(Exchange& exchange, const DenseTensor& x, const std::vector<Index>& bounds,
                             Round round) const {
    const Index count = round.piece(bounds, ranks_.rank()).count;
    DenseTensor parts = empty<float>(engine_, {ranks_.size() - 1, count});
    for (Index row = 0; const int peer : ranks_.peers()) {
      exchange.sends.push_back(message(peer, x, round.piece(bounds, peer)));
      exchange.receives.push_back(message(peer, parts, {row++ * count, count}));
    }
    return parts;
  }

  void add_up(float* out, const float* own, const float* addend, const DenseTensor& parts,
              float factor) const {
    engine_.launch("lathe::sum_of_ranks", flat_extent(parts.cols()),
                   SumOfRanks{out, own, addend, parts.data<float>(), parts.rows(), parts.cols(), factor});
  }

  std::function<void()> start(Exchange exchange, Tensors memory) const {
    exchange.memory = std::make_shared<Tensors>(std::move(memory));
    return ranks_.start(std::move(exchange));
  }

  E engine_;
  Ranks ranks_;
};

template <KernelEngine E>
DirectCommunicator<E> communicator_for(const E& engine, const Ranks& ranks) {
  return {engine, ranks};
}

}  // namespace lathe::detail
