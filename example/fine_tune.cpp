// Fine-tunes a model with LoRA, and asks it something.
// Usage: fine_tune MODEL DATA OUTPUT_DIR
#include <iostream>

#include <lathe/lathe.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) throw lathe::InputError("usage: fine_tune MODEL DATA OUTPUT_DIR");
  const lathe::Runtime runtime(argc, argv);

  lathe::Trainer<lathe::Cpu, lathe::fp32> trainer({.output_dir = argv[3], .learning_rate = 1e-3});
  trainer.on_step(
      [](const lathe::StepMetrics& step) { std::cerr << step.step << ": " << step.loss << '\n'; });
  auto model = trainer.load(argv[1], lathe::Lora{.rank = 16});
  trainer.fit(model, lathe::Dataset::open(argv[2]));
  std::cout << model.generate("Hello", {.max_new_tokens = 40}) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
