#pragma once

#include "suite.hpp"

namespace bench {

/// Whole training steps: full, LoRA and QLoRA.
void add_steps(const Suite& suite);

}  // namespace bench
