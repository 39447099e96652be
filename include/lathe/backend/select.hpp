// From a device and a precision to their back end. A new device is a folder beside this file, and a line
// here.
#pragma once

#include <lathe/backend/cpu/engine.hpp>
#include <lathe/backend/meta/engine.hpp>
#include <lathe/policy/tags.hpp>

namespace lathe {
namespace detail {
template <PrecisionPolicy P>
CpuEngine<typename P::Scalar> backend_for(Cpu, P);
}

template <class Device, class Precision>
using BackendFor = decltype(detail::backend_for(Device{}, Precision{}));

/// Runs a model on shapes alone, and counts its `flops()` and `peak_memory_bytes()`.
using MetaBackend = detail::MetaEngine;

}  // namespace lathe
