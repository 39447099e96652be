// Compiles as it is. The tests beside it define TRIPLE as one that must not.
#ifndef TRIPLE
#define TRIPLE Cpu, fp32, Single
#endif

#ifdef THROUGH_TRAINER
#include <lathe/lathe.hpp>

using namespace lathe;

void train() {
  Trainer<TRIPLE> trainer;
  auto model = trainer.load("model");
  trainer.fit(model, Dataset::open("data.jsonl"));
}
#else
#include <lathe/policy/table.hpp>

using namespace lathe;

/// Cpu has every precision that there is a tag for.
struct fp8 : detail::PrecisionTag {};

[[maybe_unused]] constexpr auto triple = detail::checked_triple<TRIPLE>();
#endif
