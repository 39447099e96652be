// Runs a kernel on a grid, in any Kokkos execution space. The tests take the host's.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include <Kokkos_Core.hpp>

#include <lathe/backend/gpu/grid.hpp>

namespace lathe::detail {

inline constexpr int block_threads = 256;
/// Told only a block's size, ptxas spills registers to fit more blocks on a multiprocessor.
using BlockBounds = Kokkos::LaunchBounds<block_threads, 2>;

/// The loops of backend/kokkos/engine.hpp, over the ranges that `Level` makes.
template <class Level>
struct KokkosLanes : Level {
  template <class F>
  KOKKOS_FUNCTION void each(Index count, const F& f) const {
    Kokkos::parallel_for(this->range(static_cast<int>(count)), f);
  }
  template <class F>
  KOKKOS_FUNCTION float sum(Index count, const F& f) const {
    float total = 0;
    const auto add = [&](int i, float& part) { part += f(i); };
    Kokkos::parallel_reduce(this->range(static_cast<int>(count)), add, total);
    return total;
  }
  template <class F>
  KOKKOS_FUNCTION float max(Index count, const F& f) const {
    float largest = 0;
    const auto join = [&](int i, float& part) { part = Kokkos::fmax(part, f(i)); };
    Kokkos::parallel_reduce(this->range(static_cast<int>(count)), join, Kokkos::Max<float>(largest));
    return largest;
  }
  template <class F>
  KOKKOS_FUNCTION void once(const F& f) const {
    Kokkos::single(this->one(), f);
  }
};

template <class Team>
struct WarpLevel {
  const Team& team;

  KOKKOS_FUNCTION auto range(int count) const { return Kokkos::ThreadVectorRange(team, count); }
  KOKKOS_FUNCTION auto one() const { return Kokkos::PerThread(team); }
  /// Kokkos has no barrier for a warp, but on CUDA it ends each `single` with one. AMD's lanes keep in step.
  KOKKOS_FUNCTION void sync() const {
    Kokkos::single(one(), [] {});
  }
};

template <class Team>
struct TeamLevel {
  const Team& team;

  KOKKOS_FUNCTION auto range(int count) const { return Kokkos::TeamThreadRange(team, count); }
  KOKKOS_FUNCTION auto one() const { return Kokkos::PerTeam(team); }
  KOKKOS_FUNCTION void sync() const { team.team_barrier(); }

  /// These two join a value that each lane has worked out by itself.
  KOKKOS_FUNCTION float sum_of_lanes(float own) const {
    team.team_reduce(Kokkos::Sum<float>(own));
    return own;
  }
  KOKKOS_FUNCTION float max_of_lanes(float own) const {
    team.team_reduce(Kokkos::Max<float>(own));
    return own;
  }
};

template <class Kernel>
struct WarpPerRow {
  Kernel kernel;
  Index rows;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    const Index row = Index{team.league_rank()} * team.team_size() + team.team_rank();
    if (row < rows) kernel(row, KokkosLanes<WarpLevel<Team>>{{team}});
  }
};

template <class Kernel>
struct TeamPerRow {
  Kernel kernel;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    kernel(Index{team.league_rank()}, KokkosLanes<TeamLevel<Team>>{{team}});
  }
};

/// As a kernel's argument. A large functor would otherwise go through constant memory, which waits for the
/// last launch and cannot be captured in a graph.
template <class Policy, class Functor>
void launch_light(const char* label, const Policy& policy, const Functor& functor) {
  namespace hints = Kokkos::Experimental;
  Kokkos::parallel_for(label, hints::require(policy, hints::WorkItemProperty::HintLightWeight), functor);
}

inline int lanes_for(Index width, int least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<Index>(width, least, most))));
}

/// On the host, two threads are enough to make a missing barrier a real race.
template <class Space>
int team_size_on(const Space& space, int wanted) {
  constexpr bool is_host = std::is_same_v<typename Space::memory_space, Kokkos::HostSpace>;
  return is_host ? std::min(space.concurrency(), 2) : wanted;
}

template <class Space>
using BlockPolicy = Kokkos::TeamPolicy<Space, BlockBounds>;

template <class Space, class Kernel>
void launch_on(const Space& space, const char* label, Threads grid, const Kernel& kernel) {
  using Policy = Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>, BlockBounds>;
  launch_light(label, Policy(space, 0, grid.items), kernel);
}

template <class Space, class Kernel>
void launch_on(const Space& space, const char* label, Warps grid, const Kernel& kernel) {
  const int lanes = lanes_for(grid.width, 1, std::min(64, BlockPolicy<Space>::vector_length_max()));
  const int rows = team_size_on(space, block_threads / lanes);
  launch_light(label, BlockPolicy<Space>(space, static_cast<int>(ceil_div(grid.rows, rows)), rows, lanes),
               WarpPerRow<Kernel>{kernel, grid.rows});
}

template <class Space, class Kernel>
void launch_on(const Space& space, const char* label, Teams grid, const Kernel& kernel) {
  const int lanes = team_size_on(space, lanes_for(grid.width, 64, block_threads));
  launch_light(label, BlockPolicy<Space>(space, static_cast<int>(grid.rows), lanes),
               TeamPerRow<Kernel>{kernel});
}

}  // namespace lathe::detail
