// Every triple of one GPU, with all that a user's program does. tools/matrix compiles this, and defines
// DEVICE.
#include <string>
#include <type_traits>

#include <boost/hana/for_each.hpp>

#include <lathe/lathe.hpp>

#include "every_op.hpp"

using namespace lathe;

static_assert(is_supported<DEVICE, fp32> && is_supported<DEVICE, bf16, DDP> &&
              is_supported<DEVICE, fp16, FSDP>);

struct TrainAndReply {
  std::string& replies;

  template <class D, class P, class Par>
  void operator()(Triple<D, P, Par> /*row*/) const {
    if constexpr (std::is_same_v<D, DEVICE>) {
      Trainer<D, P, Par> trainer({.output_dir = "out"});
      auto model = trainer.load("model", Lora{.quantization = Quantization::nf4});
      trainer.on_step([](const StepMetrics&) {});
      trainer.fit(model, Dataset::open("rows.jsonl"));
      trainer.evaluate(model, Dataset::open("rows.jsonl"));
      replies += model.generate("Hello");
      call_every_op(model.backend(), {});
    }
  }
};

std::string train_with_every_triple() {
  const Runtime runtime;
  std::string replies;
  boost::hana::for_each(policy_table, TrainAndReply{replies});
  return replies;
}
