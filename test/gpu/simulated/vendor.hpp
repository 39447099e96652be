// A GpuVendor that the host plays, so that the tests run all of backend/gpu/ but native/.
#pragma once

#include <cstring>
#include <optional>

#include <lathe/backend/gpu/engine.hpp>

#include "gpu/simulated/libraries.hpp"
#include "gpu/simulated/link.hpp"
#include "gpu/simulated/streams.hpp"

namespace lathe::test {

/// Whose libraries' abilities it has.
enum class Likeness { hopper, ampere, amd };

class SimulatedVendor : public SimulatedStreams {
 public:
  using Link = CheckingLink;

  Likeness likeness = Likeness::hopper;
  Index fused_calls = 0;

  explicit SimulatedVendor(const DeviceOptions& /*options*/) {}

  bool can_multiply(const detail::BlasCall& call) const {
    return likeness != Likeness::amd || call.is_plain();
  }

  void multiply(const detail::BlasCall& call) {
    check_blas_call(call);
    require_of_call(can_multiply(call), "it has no epilogues");
    compute([call] { reference_blas(call); });
  }

  bool ragged_statistics() const { return likeness == Likeness::hopper; }

  std::optional<Index> fused_workspace(const detail::FusedShape& /*shape*/) const {
    return likeness != Likeness::amd ? std::optional(workspace_bytes) : std::nullopt;
  }

  void attend(const detail::FusedCall& call) {
    require_of_call(ragged_statistics() || !call.shape.statistics_by_token, "it has no ragged statistics");
    ++fused_calls;
    compute([call] {
      std::memset(call.workspace, poison, workspace_bytes);
      ReferenceFusedAttention(call).run();
    });
  }

 private:
  static constexpr Index workspace_bytes = 1000;
};

template <class Precision>
using SimulatedEngine = detail::GpuEngine<SimulatedVendor, typename Precision::Scalar>;

template <class Engine>
SimulatedVendor& vendor_of(const Engine& engine) {
  return engine.device().vendor();
}

template <class Precision>
SimulatedEngine<Precision> simulated(Likeness likeness = Likeness::hopper) {
  SimulatedEngine<Precision> engine;
  vendor_of(engine).likeness = likeness;
  vendor_of(engine).warps_as_teams = likeness == Likeness::amd;
  return engine;
}

}  // namespace lathe::test
