// The one copy of the kernels and models that the command and the tests link.
#include <lathe/lathe.hpp>

LATHE_INSTANTIATE(lathe::Cpu, lathe::fp32);
LATHE_INSTANTIATE(lathe::Cpu, lathe::bf16);
LATHE_INSTANTIATE(lathe::Cpu, lathe::fp16);
LATHE_INSTANTIATE_PLANNER();
