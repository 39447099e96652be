// Starts and stops what lathe runs on.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <Kokkos_Core.hpp>

#include <lathe/core/error.hpp>

namespace lathe {

struct RuntimeOptions {
  static constexpr int max_threads = 4096;

  /// By default, OpenMP's choice: OMP_NUM_THREADS, or one for each processor that the process may use.
  std::optional<int> threads{};
};

/// Make one first in `main`, so that it outlives every trainer and model. It leaves alone a Kokkos that the
/// caller started.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {}) : Runtime(0, nullptr, options) {}

  /// Passes on the arguments that start with `--kokkos-`, and changes none.
  Runtime(int argc, const char* const* argv, const RuntimeOptions& options = {})
      : owns_kokkos_(!Kokkos::is_initialized()) {
    if (options.threads && (*options.threads < 1 || *options.threads > RuntimeOptions::max_threads)) {
      throw InputError(
          detail::cat("threads must be from 1 to ", RuntimeOptions::max_threads, ", got ", *options.threads));
    }
    if (!owns_kokkos_) return;
    if (Kokkos::is_finalized())
      throw Error("a process can have only one lathe::Runtime: Kokkos cannot start twice");

    // Kokkos would warn that OMP_PROC_BIND is unset. Tasks go to whichever thread is free, so it need not be.
    std::vector<std::string> words{"lathe", "--kokkos-disable-warnings"};
    if (options.threads) words.push_back(detail::cat("--kokkos-num-threads=", *options.threads));
    std::copy_if(argv, argv + argc, std::back_inserter(words),
                 [](std::string_view word) { return word.starts_with("--kokkos-"); });
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    int count = static_cast<int>(words.size());
    Kokkos::initialize(count, pointers.data());
  }

  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  ~Runtime() {
    if (owns_kokkos_) Kokkos::finalize();
  }

 private:
  bool owns_kokkos_;
};

}  // namespace lathe
