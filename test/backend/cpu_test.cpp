#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/backend/kokkos/teams.hpp>
#include <lathe/backend/select.hpp>

#include "backend/conformance/suite.hpp"
#include "support/runtime.hpp"

namespace lathe::test {
namespace {

using detail::CpuEngine;
using detail::Isa;

static_assert(Backend<BackendFor<Cpu, fp32>>);

/// AVX-512's tiles and packing, in instructions that any CPU has.
struct WideTiles : detail::Avx512 {
  template <class F>
  static void run(const F& f) {
    f();
  }
};

/// Launches kernels as a GPU does. With two threads in a team, a missing barrier is a real race.
struct TeamEngine : CpuEngine {
  template <class Kernel>
  void launch(const char* label, detail::Extent extent, const Kernel& kernel) const {
    const detail::HostSpace space;
    launch_teams(space, label, extent, kernel, std::min(space.concurrency(), 2));
    space.fence();
  }
};

bool register_isa(Isa isa) {
  const std::string name(name_of(isa));
  return register_conformance<CpuEngine>(
      name, [isa] { return CpuEngine(isa); }, isa <= detail::supported_isa() ? "" : "this CPU lacks " + name);
}

[[maybe_unused]] const bool registered[] = {
    register_isa(Isa::portable),
    register_isa(Isa::avx2),
    register_isa(Isa::avx512),
    register_conformance<CpuEngine>(
        "avx512_tiles", [] { return CpuEngine(Isa::portable, detail::matrix_kernels(WideTiles{})); }),
    register_conformance<TeamEngine>("teams", [] { return TeamEngine(); }),
};

/// A hash of the bits from each op that sums, at sizes that several threads share.
std::size_t digest_of_sums() {
  Rig<CpuEngine> rig{CpuEngine()};
  const CpuEngine& b = rig.backend;
  const auto x = rig.put(rig.random(403, 90)), weight = rig.put(rig.random(701, 90)),
             gain = rig.put(rig.random(1, 90));
  const auto ids = rig.put(rig.random_ids(403, 701));
  const AttentionSpec spec{3, 3, 30, 0.2F};
  const Sequences sequences = back_to_back({300, 103});
  const auto attended = attention_forward(b, spec, sequences, {}, {x, x, x});
  const auto d = attention_backward(b, spec, sequences, {}, {x, x, x}, attended, x);
  const auto head = head_backward(b, x, weight, ids, rig.put(rig.random(403, 1)), {}, true);

  std::vector results{attended.out, d.q, d.k, d.v, head.log_probs, head.x, head.weight};
  for (const Index rows : {1, 5, 131}) {
    results.push_back(matmul(b, {{rig.put(rig.random(rows, 701)), weight}}, {0.3F, gain}));
    results.push_back(matmul(b, {{rig.put(rig.random(rows, 90)), weight, detail::Transposed::right}}));
  }
  results.push_back(norm_backward(b, {}, x, gain, x, {}, true).gain);
  results.push_back(scatter_rows(b, x, ids, 701, {}));
  results.push_back(global_norm(b, results));

  std::string bytes;
  for (const auto& result : results) {
    bytes.append(reinterpret_cast<const char*>(result.bytes()), result.shape().elements() * sizeof(float));
  }
  return std::hash<std::string>()(bytes);
}

// Kokkos starts once in a process, so each thread count gets a new one: GoogleTest's "threadsafe" child.
TEST(CpuEngine, GivesTheSameBitsWithAnyThreadCount) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::size_t digest = digest_of_sums();
  const auto report = [&] {
    std::cerr << detail::worker_count() << " threads give " << digest;
    std::_Exit(0);
  };
  for (const char* threads : {"1", "2", "5"}) {
    setenv("KOKKOS_NUM_THREADS", threads, 1);
    EXPECT_EXIT(report(), testing::ExitedWithCode(0), detail::cat(threads, " threads give ", digest));
  }
  unsetenv("KOKKOS_NUM_THREADS");
}

}  // namespace
}  // namespace lathe::test
