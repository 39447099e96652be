// What the tests of checkpoints share: runs in the background, and a comparison with an unbroken run.
#pragma once

#include <chrono>
#include <csignal>
#include <functional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <spawn.h>
#include <unistd.h>

#include "cli/command.hpp"

namespace lathe::test {

/// A shell command that ends in `exec`. It is killed if it is still there at the end.
class Background {
 public:
  explicit Background(std::string line) {
    sigset_t signals;  // a test that was itself started in the background would hand down an ignored SIGINT
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    std::string shell = "sh", option = "-c";
    char* const arguments[]{shell.data(), option.data(), line.data(), nullptr};
    is_running_ = posix_spawn(&process_, "/bin/sh", nullptr, &attributes, arguments, environ) == 0;
    posix_spawnattr_destroy(&attributes);
    EXPECT_TRUE(is_running_);
  }
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() { end_with(SIGKILL); }

  /// False if the process ends first.
  bool runs_until(const std::function<bool()>& holds) {
    while (is_running_ && !holds()) {
      is_running_ = waitpid(process_, &status_, WNOHANG) == 0;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return is_running_;
  }

  void send(int signal) const {
    if (is_running_) kill(process_, signal);
  }

  /// The signal that it died of, or 0.
  int end_with(int signal) {
    send(signal);
    if (std::exchange(is_running_, false)) waitpid(process_, &status_, 0);
    return WIFSIGNALED(status_) ? WTERMSIG(status_) : 0;
  }

 private:
  pid_t process_ = 0;
  int status_ = 0;
  bool is_running_ = false;
};

class Resumable : public Command {
 protected:
  /// A flag replaces a config's data, and does not add to it.
  Resumable() { here.write("data.yaml", "data: rows.jsonl\n"); }

  /// Rows are shuffled, and an epoch has three steps.
  const std::string small =
      "--model model --config data.yaml --threads 1 --precision fp32 --max-length 16 "
      "--per-device-train-batch-size 3 --learning-rate 1e-2 ";

  Outcome train_in(const std::string& folder, const std::string& flags) const {
    return run("train " + small + flags + " --output-dir " + folder);
  }

  Outcome finish_in(const std::string& folder, const std::string& flags) const {
    return succeed("train " + small + flags + " --output-dir " + folder);
  }

  std::string in_background(const std::string& flags) const {
    return detail::cat("cd '", here.path().string(), "' && exec '", LATHE_COMMAND, "' train ", small, flags,
                       " --output-dir out >>log 2>&1");
  }

  /// Those that are whole, of a file that may be growing.
  long metrics_lines() const {
    std::ifstream file(here / "out/metrics.jsonl");
    return std::count(std::istreambuf_iterator<char>(file), {}, '\n');
  }

  std::set<std::string> names_in(const std::string& folder, const std::string& prefix = "") const {
    std::set<std::string> names;
    for (const fs::directory_entry& entry : fs::directory_iterator(here / folder)) {
      if (const std::string name = entry.path().filename(); name.starts_with(prefix)) names.insert(name);
    }
    return names;
  }

  std::string weights_in(const std::string& folder) const {
    const fs::path adapter = here / folder / "adapter_model.safetensors";
    return file_text(fs::exists(adapter) ? adapter : here / folder / "model.safetensors");
  }

  /// Without what depends on the clock or the process.
  std::vector<Json> metrics_in(const std::string& folder) const {
    std::vector<Json> steps = steps_in(folder);
    for (Json& step : steps) {
      for (const char* key : {"tokens_per_second", "mfu", "peak_memory_bytes", "timestamp"}) step.erase(key);
    }
    return steps;
  }

  void expect_as_unbroken() const {
    EXPECT_TRUE(weights_in("out") == weights_in("unbroken"));
    EXPECT_EQ(metrics_in("out"), metrics_in("unbroken"));
    EXPECT_THAT(names_in("out", "."), testing::IsEmpty());
  }

  /// Makes `out` what `unbroken` was just before the checkpoint that follows `step`'s.
  void wind_back_to(int step) const {
    const std::string checkpoint = "checkpoint-" + std::to_string(step);
    fs::remove_all(here / "out");
    fs::create_directory(here / "out");
    for (const std::string& name :
         {checkpoint, std::string("metrics.jsonl"), std::string("lathe_settings.json")})
      fs::copy(here / "unbroken" / name, here / "out" / name, fs::copy_options::recursive);
  }
};

}  // namespace lathe::test
