// lathe: trains and fine-tunes language models. This header brings in all of it.
#pragma once

#include <lathe/train/preview.hpp>
#include <lathe/train/runtime.hpp>
#include <lathe/train/trainer.hpp>

// Programs that link one explicit instantiation define this, and then compile no kernel or model themselves.
#ifdef LATHE_EXTERN_TEMPLATES
extern template class lathe::Model<lathe::BackendFor<lathe::Cpu, lathe::fp32>>;
extern template class lathe::Trainer<lathe::Cpu, lathe::fp32>;
#endif
