// Runs a kernel as GPUs like it: a Kokkos team for each row. It works on any execution space.
#pragma once

#include <Kokkos_Core.hpp>

#include <lathe/backend/kokkos/engine.hpp>

namespace lathe::detail {

template <class Team>
struct TeamLanes {
  const Team& team;

  template <class F>
  KOKKOS_FUNCTION void each(Index count, const F& f) const {
    Kokkos::parallel_for(range(count), f);
  }
  template <class F>
  KOKKOS_FUNCTION float sum(Index count, const F& f) const {
    float total = 0;
    Kokkos::parallel_reduce(range(count), [&](int i, float& part) { part += f(i); }, total);
    return total;
  }
  template <class F>
  KOKKOS_FUNCTION float max(Index count, const F& f) const {
    float largest = 0;
    const auto join = [&](int i, float& part) { part = Kokkos::fmax(part, f(i)); };
    Kokkos::parallel_reduce(range(count), join, Kokkos::Max<float>(largest));
    return largest;
  }
  template <class F>
  KOKKOS_FUNCTION void once(const F& f) const {
    Kokkos::single(Kokkos::PerTeam(team), f);
  }
  KOKKOS_FUNCTION void sync() const { team.team_barrier(); }

  KOKKOS_FUNCTION auto range(Index count) const {
    return Kokkos::TeamVectorRange(team, static_cast<int>(count));
  }
};

template <class Kernel>
struct TeamPerRow {
  Kernel kernel;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team) const {
    kernel(Index{team.league_rank()}, TeamLanes<Team>{team});
  }
};

template <class Space, class Kernel, class TeamSize = Kokkos::AUTO_t>
void launch_teams(const Space& space, const char* label, Extent extent, const Kernel& kernel,
                  TeamSize team_size = Kokkos::AUTO) {
  Kokkos::parallel_for(label, Kokkos::TeamPolicy<Space>(space, static_cast<int>(extent.rows), team_size),
                       TeamPerRow<Kernel>{kernel});
}

}  // namespace lathe::detail
