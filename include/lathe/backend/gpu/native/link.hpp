// A communicator of NCCL or RCCL, which have one interface. MPI only brings its ranks together.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/backend/gpu/collective.hpp>
#include <lathe/backend/gpu/native/probe.hpp>
#include <lathe/backend/ranks/ranks.hpp>

#ifdef LATHE_WITH_MPI
#include LATHE_COLLECTIVES_HEADER
#endif

namespace lathe::detail::native {

#ifdef LATHE_WITH_MPI

class Link {
 public:
  template <class Device>
  Link(const Device& device, const Ranks& ranks) : stream_(device.collective_stream()), rank_(ranks.rank()) {
    require_a_device_each(ranks);
    ncclUniqueId id{};
    if (ranks.is_first()) require(ncclGetUniqueId(&id), "starting");
    id =
        std::bit_cast<ncclUniqueId>(ranks.all_gather(std::bit_cast<std::array<char, sizeof id>>(id)).front());
    communicator_ = make_owned<Communicator>([&](ncclComm_t* handle) {
      require(ncclCommInitRank(handle, ranks.size(), id, rank_), "joining the other ranks");
    });
  }

  /// As a group, which is one launch.
  void run(std::span<const Collective> collectives) const {
    require(ncclGroupStart(), "starting a collective");
    ncclResult_t status = ncclSuccess;
    for (const Collective& collective : collectives) {
      if (status == ncclSuccess) status = add(collective);
    }
    const ncclResult_t ended = ncclGroupEnd();
    require(status != ncclSuccess ? status : ended, "starting a collective");
  }

  void check() const {
    ncclResult_t status = ncclSuccess;
    require(ncclCommGetAsyncError(communicator_.get(), &status), "checking a collective");
    require(status, "running a collective");
  }

  /// Aborting one may wait for the device, and so for another's kernel that is stuck.
  static void destroy_together(const std::function<void()>& destroy) {
    constexpr bool aborts_in_groups = NCCL_VERSION_CODE >= NCCL_VERSION(2, 22, 0);
    const bool is_grouped = aborts_in_groups && ncclGroupStart() == ncclSuccess;
    destroy();
    if (is_grouped) static_cast<void>(ncclGroupEnd());  // nothing is left to do about a failure
  }

 private:
  // Unlike ncclCommDestroy, it gives up collectives that are under way.
  using Communicator = Owned<ncclComm_t, ncclCommAbort>;

  static void require(ncclResult_t status, std::string_view doing) {
    if (status == ncclSuccess) return;
    throw Error(cat("the GPUs' collectives failed while ", doing, ": ", ncclGetErrorString(status),
                    "; set NCCL_DEBUG=WARN to see why"));
  }

  static void require_a_device_each(const Ranks& ranks) {
    std::array<char, 32> bus{};
    native::check(LATHE_GPU_API(DeviceGetPCIBusId)(bus.data(), bus.size(), current_device()),
                  "asking for the device's bus");
    const std::vector<std::string> places =
        ranks.all_gather(cat(ranks.nodes()[ranks.rank()], '/', bus.data()));
    if (std::ranges::count(places, places[ranks.rank()]) > 1)
      throw InputError(cat("several ranks have the GPU at ", bus.data(), "; start one rank for each GPU"));
  }

  ncclResult_t add(const Collective& each) const {
    ncclComm_t all = communicator_.get();
    const auto bytes = static_cast<std::size_t>(each.bytes), floats = bytes / sizeof(float);
    switch (each.kind) {
      case Collective::Kind::all_gather:
        return ncclAllGather(each.part_of(rank_), each.data, bytes, ncclUint8, all, stream_);
      case Collective::Kind::broadcast:
        return ncclBroadcast(each.data, each.data, bytes, ncclUint8, each.root, all, stream_);
      case Collective::Kind::reduce_scatter:
        return ncclReduceScatter(each.data, each.part_of(rank_), floats, ncclFloat32, ncclSum, all, stream_);
      case Collective::Kind::reduce:
        return ncclReduce(each.data, each.data, floats, ncclFloat32, ncclSum, each.root, all, stream_);
      case Collective::Kind::all_reduce:
        return ncclAllReduce(each.data, each.data, floats, ncclFloat32, ncclSum, all, stream_);
    }
    return ncclInvalidArgument;
  }

  StreamHandle stream_;
  int rank_;
  Communicator communicator_;
};

#else

/// Without MPI there is one rank, so such a build needs neither library.
struct Link {
  template <class Device>
  Link(const Device& /*device*/, const Ranks& ranks) {
    throw Error(cat("this build has no MPI, and so cannot join ", ranks.size(), " GPUs"));
  }
  void run(std::span<const Collective> /*collectives*/) const {}
  void check() const {}
  static void destroy_together(const std::function<void()>& destroy) { destroy(); }
};

#endif

}  // namespace lathe::detail::native
