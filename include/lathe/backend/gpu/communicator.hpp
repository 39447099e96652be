// Collectives between GPUs. They run on a stream of their own, beside the computation, and the host waits for
// none. One event keeps a collective behind the work that makes its tensors, and another keeps their next use
// behind it.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <lathe/backend/communicator.hpp>
#include <lathe/backend/gpu/device.hpp>
#include <lathe/backend/kokkos/elementwise.hpp>
#include <lathe/backend/kokkos/shards.hpp>

namespace lathe::detail {

/// Collectives under way. It holds their tensors until it has landed, so that the arena gives their memory to
/// nothing that could run before they end.
template <GpuVendor V>
class CollectiveFlight {
 public:
  CollectiveFlight(GpuDevice<V>& device, const Ranks& ranks, const std::vector<Collective>& collectives,
                   std::vector<DenseTensor> tensors)
      : device_(device.shared_from_this()), tensors_(std::move(tensors)) {
    auto& link = device.links().among(ranks);
    device.vendor().wait(Stream::collective, device.mark(Stream::compute));
    link.run(collectives);
    ended_ = device.mark(Stream::collective);
  }
  CollectiveFlight(const CollectiveFlight&) = delete;
  CollectiveFlight& operator=(const CollectiveFlight&) = delete;

  ~CollectiveFlight() {
    try {
      if (!tensors_.empty()) land();
    } catch (const std::exception&) {
      device_->links().drop();  // the device has failed, and its next use says so
    }
  }

  std::vector<DenseTensor> land() {
    device_->in_order().wait(Stream::compute, ended_);
    return std::exchange(tensors_, {});
  }

 private:
  std::shared_ptr<GpuDevice<V>> device_;
  std::vector<DenseTensor> tensors_;
  typename V::Event ended_;
};

/// For two ranks or more.
template <class E>
class StreamCommunicator {
 public:
  using Tensors = std::vector<DenseTensor>;

  StreamCommunicator(E engine, Ranks ranks) : engine_(std::move(engine)), ranks_(std::move(ranks)) {}

  const Ranks& ranks() const { return ranks_; }

  DenseTensor own_shard(const DenseTensor& whole, const ShardLayout& layout) const {
    return cut_shard(engine_, whole, layout, ranks_.rank());
  }

  Pending<DenseTensor> all_gather(const std::vector<ToGather<DenseTensor>>& shards) const {
    Tensors wholes;
    std::vector<Collective> collectives;
    for (const ToGather<DenseTensor>& each : shards) {
      const DenseTensor& whole = wholes.emplace_back(whole_around(engine_, each, ranks_.rank()));
      add_collectives(collectives, Kind::all_gather, Kind::broadcast, whole.bytes(), each.layout->bounds,
                      layout_unit(whole));
    }
    return start(collectives, std::move(wholes), [](Tensors& /*gathered*/) {});
  }

  /// It sums in place, so it needs no room and one round.
  Pending<DenseTensor> reduce_scatter(std::vector<ToScatter<DenseTensor>> parts, float factor,
                                      int /*rounds*/) const {
    Tensors wholes;
    std::vector<Collective> collectives;
    for (ToScatter<DenseTensor>& each : parts) {
      require_layout_size(each);
      const DenseTensor& whole = wholes.emplace_back(writable(engine_, std::exchange(each.whole, {})));
      add_collectives(collectives, Kind::reduce_scatter, Kind::reduce, whole.bytes(), each.layout->bounds,
                      sizeof(float));
    }
    const auto rest = std::make_shared<decltype(parts)>(std::move(parts));
    return start(collectives, std::move(wholes), [*this, factor, rest](Tensors& sums) {
      for (std::size_t i = 0; i < sums.size(); ++i) {
        sums[i] = scaled_shard(sums[i], (*rest)[i], factor);
      }
    });
  }

  Pending<DenseTensor> all_reduce(Tensors tensors, float factor) const {
    std::vector<Collective> collectives;
    for (DenseTensor& x : tensors) {
      x = writable(engine_, std::move(x));
      if (const Index bytes = x.shape().elements() * Index{sizeof(float)}; bytes > 0)
        collectives.push_back({Kind::all_reduce, reinterpret_cast<std::byte*>(x.data<float>()), bytes});
    }
    return start(collectives, std::move(tensors), [engine = engine_, factor](Tensors& sums) {
      if (factor == 1) return;
      for (DenseTensor& sum : sums) sum = scale_add(engine, sum, factor, {});
    });
  }

 private:
  using Kind = Collective::Kind;

  DenseTensor scaled_shard(const DenseTensor& sum, ToScatter<DenseTensor>& part, float factor) const {
    const int rank = ranks_.rank();
    const DenseTensor addend = std::move(part.addend);
    DenseTensor shard = addend.is_sole_owner() ? addend : empty<float>(engine_, part.layout->shape_on(rank));
    engine_.launch("lathe::scale_add", extent_of(shard),
                   ScaleAdd<float>{shard.data<float>(), sum.data<float>() + part.layout->bounds[rank],
                                   addend.data<float>(), shard.cols(), factor});
    return shard;
  }

  template <GpuVendor V>
  static auto flight_on(GpuDevice<V>& device, const Ranks& ranks, const std::vector<Collective>& collectives,
                        Tensors tensors) {
    return std::make_shared<CollectiveFlight<V>>(device, ranks, collectives, std::move(tensors));
  }

  Pending<DenseTensor> start(const std::vector<Collective>& collectives, Tensors tensors,
                             std::function<void(Tensors&)> finish) const {
    auto land = [flight = flight_on(engine_.device(), ranks_, collectives, std::move(tensors)),
                 then = std::move(finish)](Tensors& results) {
      results = flight->land();
      then(results);
    };
    return {{}, {std::move(land)}};
  }

  E engine_;
  Ranks ranks_;
};

}  // namespace lathe::detail
