// What mpirun or srun tells a process about its job, before any MPI has started.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>

#include <lathe/backend/cpu/system_files.hpp>

namespace lathe {
namespace detail {

struct Launch {
  std::string launcher{};  // empty if there is none
  int size = 1;
  int local_size = 1, local_rank = 0;  // on this machine
  std::optional<int> cpus_per_rank{};
};

/// Slurm's "4(x2),3" means four tasks on each of two nodes, and three on a third.
inline int slurm_tasks_on_node(const std::string& counts, Index node) {
  for (const std::string& run : fields_of(counts, ',')) {
    const std::size_t times = run.find("(x");
    node -= times == std::string::npos ? 1 : leading_count(run.substr(times + 2)).value_or(1);
    if (node < 0) return static_cast<int>(leading_count(run).value_or(1));
  }
  return 1;
}

using Environment = std::function<const char*(const char*)>;

/// mpirun comes first, as it may itself run under srun. A batch script has SLURM_NTASKS too, though it is one
/// process, so only the variables of a step count.
inline Launch detect_launch(const Environment& variable = [](const char* name) {
  return std::getenv(name);
}) {
  const auto number = [&](const char* name) -> std::optional<int> {
    const char* text = variable(name);
    const auto count = leading_count(text != nullptr ? text : "");
    return count && *count < (1 << 30) ? std::optional(static_cast<int>(*count)) : std::nullopt;
  };
  Launch launch;
  if (const auto size = number("OMPI_COMM_WORLD_SIZE")) {
    launch = {"mpirun", *size, number("OMPI_COMM_WORLD_LOCAL_SIZE").value_or(1),
              number("OMPI_COMM_WORLD_LOCAL_RANK").value_or(0)};
  } else if (const auto local = number("MPI_LOCALNRANKS")) {
    launch = {"mpiexec", number("PMI_SIZE").value_or(*local), *local, number("MPI_LOCALRANKID").value_or(0)};
  } else if (const auto tasks = number("SLURM_STEP_NUM_TASKS")) {
    const char* counts = variable("SLURM_STEP_TASKS_PER_NODE");
    launch = {"srun", *tasks,
              slurm_tasks_on_node(counts != nullptr ? counts : "", number("SLURM_NODEID").value_or(0)),
              number("SLURM_LOCALID").value_or(0), number("SLURM_CPUS_PER_TASK")};
  }
  launch.size = std::max(launch.size, 1);
  launch.local_size = std::max(launch.local_size, launch.local_rank + 1);
  return launch;
}

}  // namespace detail

/// How many ranks a launcher started with this one, or 1. It starts nothing.
inline int launched_ranks() { return detail::detect_launch().size; }

}  // namespace lathe
