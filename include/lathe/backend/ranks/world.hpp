// The ranks that a launcher started. MPI starts only when something asks for them, and there are several.
#pragma once

#include <memory>
#include <string_view>

#include <lathe/backend/ranks/launcher.hpp>
#include <lathe/backend/ranks/ranks.hpp>
#include <lathe/policy/tags.hpp>

#ifdef LATHE_WITH_MPI
#include <lathe/backend/ranks/mpi.hpp>
#endif

namespace lathe {
namespace detail {

inline std::shared_ptr<Transport> world_transport;

inline void start_world(const Launch& launch) {
#ifdef LATHE_WITH_MPI
  if (launch.size > 1 || mpi_is_running()) world_transport = std::make_shared<MpiTransport>();
#else
  if (launch.size > 1) {
    throw InputError(cat(launch.launcher, " started ", launch.size,
                         " ranks, but this build has no MPI; link lathe::mpi, or use ./run build all"));
  }
#endif
}

}  // namespace detail

/// All the ranks of this job: with no launcher, this process alone. Every rank must make its first call.
inline Ranks world() {
  const detail::Launch launch = detail::detect_launch();
  if (!detail::world_transport) detail::start_world(launch);
  Ranks ranks = detail::world_transport ? Ranks(detail::world_transport) : Ranks();
  if (ranks.size() < launch.size) {
    throw InputError(detail::cat(launch.launcher, " started ", launch.size, " ranks, but MPI sees ",
                                 ranks.size(), "; use the mpirun of the MPI that lathe was built with, ",
                                 "or srun --mpi=pmix"));
  }
  return ranks;
}

namespace detail {

/// The ranks that work together under the parallelism of that name, or under "auto".
inline Ranks ranks_under(std::string_view parallelism, double timeout_seconds) {
  if (parallelism != Single::name) {
    Ranks ranks = world();
    if (world_transport && timeout_seconds > 0) world_transport->timeout_seconds = timeout_seconds;
    return ranks;
  }
  if (const Launch launch = detect_launch(); launch.size > 1) {
    throw InputError(cat(launch.launcher, " started ", launch.size, " ranks, but the parallelism is single, ",
                         "so each would do the same work in the same folder; use ddp or fsdp"));
  }
  return {};
}

}  // namespace detail
}  // namespace lathe
