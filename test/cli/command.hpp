// Runs the built command, as a shell does.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <lathe/io/json.hpp>

#include "support/files.hpp"

namespace lathe::test {

using testing::HasSubstr;
using testing::Not;

struct Outcome {
  int status;
  std::string out, err;
};

inline std::vector<Json> json_lines(const std::string& text) {
  std::vector<Json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
  return lines;
}

/// Runs in a scratch folder that holds `model`, `rows.jsonl` and `chats.jsonl`, with no way to the Hub.
class Command : public testing::Test {
 protected:
  TempDir here;

  Command() {
    fs::copy(fixture("models/llama"), here / "model");
    fs::copy(fixture("models/rows.jsonl"), here / "rows.jsonl");
    here.write("chats.jsonl", R"({"question": "Oak or ash?", "answer": "Ash, \u001b[2J always."})"
                              "\n");
  }

  Outcome run(const std::string& arguments, const std::string& program = LATHE_COMMAND,
              const std::string& environment = "") const {
    return run_with_the_hub(arguments, program,
                            "HF_HOME=hub HF_HUB_OFFLINE=1 XDG_CACHE_HOME=$PWD/cache " + environment);
  }

  /// With the user's own caches, and their way to the Hub.
  Outcome run_with_the_hub(const std::string& arguments, const std::string& program = LATHE_COMMAND,
                           const std::string& environment = "") const {
    const std::string line = "cd '" + here.path().string() + "' && " + environment + " '" + program +
                             "' >stdout 2>stderr " + arguments;
    const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor): as users run it
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, file_text(here / "stdout"),
            file_text(here / "stderr")};
  }

  /// Runs the words of `job` under mpirun, which keeps to this machine.
  Outcome run_on_ranks(int ranks, const std::string& job, const std::string& environment = "") const {
    const std::string options =
        "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader "
        "-x HWLOC_COMPONENTS=-gl -n ";
    // A variable, which Open MPI 5 ignores. As an option, it would refuse it.
    const std::string loopback = "OMPI_MCA_oob_tcp_if_include=lo ";
    return run(options + std::to_string(ranks) + " " + job, LATHE_MPIEXEC, loopback + environment);
  }

  Outcome succeed(const std::string& arguments) const {
    Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }

  void expect_refusal(const std::string& arguments, const std::vector<std::string>& parts) const {
    SCOPED_TRACE(arguments);
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_EQ(outcome.out, "");
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
    for (const std::string& part : parts) EXPECT_THAT(outcome.err, HasSubstr(part));
    EXPECT_FALSE(fs::exists(here / "out"));
  }

  std::vector<Json> steps_in(const std::string& folder) const {
    return json_lines(file_text(here / folder / "metrics.jsonl"));
  }

  /// The settings that a run saves. Its folder is removed.
  Json settings_after(const std::string& arguments) const {
    succeed(arguments);
    Json settings = read_json(here / "out/lathe_settings.json");
    fs::remove_all(here / "out");
    return settings;
  }

  /// `count` questions of several lengths, each with an answer.
  void write_questions(const std::string& name, int count) const {
    std::string rows;
    for (int i = 0; i < count; ++i) {
      rows += Json{{"question", "Is " + std::string(1 + i % 7, 'x') + " ash?"}, {"answer", std::to_string(i)}}
                  .dump();
      rows += '\n';
    }
    here.write(name, rows);
  }

  const std::string train = "train --model model --data rows.jsonl --output-dir out ";
};

}  // namespace lathe::test
