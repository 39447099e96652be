// A program in which rank 1 does not call `save` with the others: it returns, sleeps or throws instead.
// Usage: one_stays_away MODEL FOLDER returns|sleeps|throws
#include <chrono>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <thread>

#include <lathe/lathe.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) throw lathe::InputError("usage: one_stays_away MODEL FOLDER returns|sleeps|throws");
  const std::string_view instead = argv[3];
  const lathe::Runtime runtime(argc, argv);
  const lathe::Trainer<lathe::Cpu, lathe::fp32, lathe::FSDP> trainer(
      {.ddp_timeout = instead == "sleeps" ? 4.0 : 600});
  const auto model = trainer.load(argv[1]);
  if (trainer.rank() != 1) model.save(argv[2]);
  if (instead == "sleeps") std::this_thread::sleep_for(std::chrono::minutes(10));
  if (instead == "throws") throw std::runtime_error("the program's own mistake");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
