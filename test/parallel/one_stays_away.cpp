// A program in which rank 1 does not call `save` with the others. With "finalizes", MPI is the program's own.
// Usage: one_stays_away MODEL FOLDER returns|sleeps|throws|finalizes
#include <chrono>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <thread>

#include <mpi.h>

#include <lathe/lathe.hpp>

namespace {

void save_without_rank_1(const char* name, const char* folder, std::string_view instead) {
  const lathe::Runtime runtime;
  const lathe::Trainer<lathe::Cpu, lathe::fp32, lathe::FSDP> trainer(
      {.ddp_timeout = instead == "sleeps" ? 4.0 : 600});
  const auto model = trainer.load(name);
  if (trainer.rank() != 1) model.save(folder);
  if (instead == "sleeps") std::this_thread::sleep_for(std::chrono::minutes(10));
  if (instead == "throws") throw std::runtime_error("the program's own mistake");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4)
    throw lathe::InputError("usage: one_stays_away MODEL FOLDER returns|sleeps|throws|finalizes");
  const std::string_view instead = argv[3];
  if (instead == "finalizes") MPI_Init(&argc, &argv);
  save_without_rank_1(argv[1], argv[2], instead);
  if (instead == "finalizes") MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
