// The one copy of the kernels and models that the command and the tests link.
#include <lathe/lathe.hpp>

template class lathe::Model<lathe::BackendFor<lathe::Cpu, lathe::fp32>>;
template class lathe::Trainer<lathe::Cpu, lathe::fp32>;
