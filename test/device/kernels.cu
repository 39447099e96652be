// The kernels alone, which is quicker than triples.cu, for further architectures.
#include <lathe/backend/select.hpp>

#include "every_op.hpp"

using namespace lathe;

template void detail::call_every_op(const BackendFor<DEVICE, fp32>&, const DenseTensor&);
template void detail::call_every_op(const BackendFor<DEVICE, bf16>&, const DenseTensor&);
template void detail::call_every_op(const BackendFor<DEVICE, fp16>&, const DenseTensor&);

// A GPU's build has the CPU too, whose kernels the device's compiler reads though it never runs them.
void call_every_op_of_the_cpu() { detail::call_every_op(BackendFor<Cpu, bf16>(), {}); }
