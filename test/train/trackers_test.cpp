// The trackers get every step once, whatever happens to the run or to them. test/parity/test_trackers.py has
// their own readers check the same files and requests.
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <future>
#include <limits>
#include <random>
#include <tuple>

#include <sys/resource.h>

#include <lathe/train/trackers/trackers.hpp>

#include "support/environment.hpp"
#include "support/errors.hpp"
#include "train/trackers/mock_mlflow.hpp"
#include "train/trackers/readers.hpp"

namespace lathe::test::trackers_test {
namespace {

namespace tracking = detail::tracking;
using namespace std::chrono_literals;
using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

template <class Condition>
bool eventually(const Condition& holds) {
  for (int tries = 0; tries < 5000; ++tries) {
    if (holds()) return true;
    std::this_thread::sleep_for(4ms);
  }
  return false;
}

template <class Work>
std::chrono::duration<double> time_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::steady_clock::now() - start;
}

/// Plays the training loop's part.
class Trackers : public testing::Test {
 protected:
  Trackers() {
    for (const char* name : {"MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID", "MLFLOW_TRACKING_TOKEN",
                             "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD",
                             "MLFLOW_HTTP_REQUEST_TIMEOUT", "WANDB_PROJECT", "WANDB_TAGS"})
      environment_.set(name, std::nullopt);
    environment_.set("no_proxy", "127.0.0.1");
    environment_.set("MLFLOW_TRACKING_URI", mlflow_.url());
    options_.output_dir = folder_.path();
    options_.run_name = "first";
  }

  /// Whatever was running is as good as killed.
  void start(const std::vector<Tracker>& trackers, Index steps_done = 0) {
    options_.report_to = trackers;
    start_with(detail::trackers_for(options_, pace_), steps_done);
  }

  void start_with(std::vector<Callback> callbacks, Index steps_done = 0) {
    callbacks_ = std::move(callbacks);
    lines_.resize(steps_done);
    std::ofstream file(folder_ / "metrics.jsonl");
    for (const Json& line : lines_) file << line << '\n';
    file.close();
    const RunStart run{.output_dir = folder_.path(),
                       .settings = settings_,
                       .run_id = id_,
                       .steps_done = steps_done,
                       .log = [this](std::string_view message) { log_.emplace_back(message); }};
    for (const Callback& callback : callbacks_) callback.on_start(run);
  }

  /// No two have the same loss, even as floats, or the same speed.
  void step(StepMetrics metrics = {}) {
    ++played_;
    metrics.step = std::ssize(lines_) + 1;
    metrics.loss += 1.0 / played_;
    metrics.tokens = played_;
    metrics.seconds = 1;
    metrics.timestamp = 1.7e9 + played_;
    lines_.push_back(metrics_json(metrics));
    std::ofstream(folder_ / "metrics.jsonl", std::ios::app) << lines_.back() << '\n';
    notify(metrics);
  }

  void notify(const StepMetrics& metrics) {
    Control control;
    for (const Callback& callback : callbacks_) callback.on_step(metrics, control);
  }

  void steps(Index count) {
    for (Index i = 0; i < count; ++i) step();
  }

  void end(Ending ending = Ending::finished) {
    for (const Callback& callback : callbacks_) callback.on_end({ending, std::ssize(lines_)});
  }

  /// Waits for a message, which only a hook may pass on.
  bool hears(const std::string& words) {
    return eventually([&] {
      notify({.step = std::ssize(lines_)});
      return testing::Value(log_, Contains(HasSubstr(words)));
    });
  }

  template <class Number = double>
  Series logged(const char* name) const {
    Series series;
    series.reserve(lines_.size());
    for (const Json& line : lines_) series.emplace_back(line["step"].get<Index>(), line[name].get<Number>());
    return series;
  }

  /// The one that is not empty.
  fs::path file_in(const fs::path& folder) const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder_.path() / folder)) {
      if (entry.is_regular_file() && entry.file_size() > 0) files.push_back(entry.path());
    }
    EXPECT_EQ(files.size(), 1) << folder;
    return files.at(0);
  }

  EventFile events() const { return EventFile(file_text(file_in("runs/first"))); }
  WandbFile wandb() const { return WandbFile(file_text(file_in("wandb"))); }

  void expect_refusal(const std::vector<Tracker>& trackers, const char* words) {
    options_.report_to = trackers;
    EXPECT_THAT([&] { detail::check_trackers(options_); }, refuses_with(words));
    EXPECT_THAT([&] { detail::check_trackers(options_); }, Not(refuses_with("secret")));
  }

  const std::vector<Tracker> all_{Tracker::tensorboard, Tracker::mlflow, Tracker::wandb};
  const std::string id_ = "0123456789abcdef0123456789abcdef";
  TempDir folder_;
  ScopedEnvironment environment_;
  MockMlflow mlflow_;
  TrainOptions options_;
  tracking::Pace pace_{.period = 2ms, .first_pause = 2ms, .longest_pause = 8ms, .patience = 20s};
  Json settings_{{"model", "tiny"}, {"seed", 42}, {"shuffle", true}, {"max_steps", nullptr}};
  std::vector<Json> lines_;
  Index played_ = 0;
  std::vector<std::string> log_;
  std::vector<Callback> callbacks_;
};

TEST(RecordFraming, MatchesTensorBoardsCheckValue) {
  EXPECT_EQ(detail::masked_crc32c("\x1a\x11"
                                  "CRC test, one two"),
            0x5794d08a);
}

TEST(RecordFraming, WandbRecordsSurviveEveryBlockBoundary) {
  constexpr std::size_t fills_the_first_block = 32768 - 7 - 7;
  for (std::size_t size = fills_the_first_block - 9; size < fills_the_first_block + 3; ++size) {
    const std::vector<std::string> records{std::string(size, 'a'), "b", std::string(70000, 'c'), "", "d"};
    detail::WandbFraming framing;
    std::string file;
    for (const std::string& record : records) {
      framing.add(record);
      file += framing.take();
    }
    EXPECT_TRUE(wandb_records(file) == records) << size;
  }
}

TEST_F(Trackers, RefusesWhatCannotWork) {
  expect_refusal({Tracker::none, Tracker::wandb}, "none cannot go with");
  expect_refusal({Tracker::wandb, Tracker::wandb}, "wandb twice");
  const std::vector<std::array<const char*, 3>> wrong{
      {"MLFLOW_TRACKING_URI", "", "needs MLFLOW_TRACKING_URI"},
      {"MLFLOW_TRACKING_URI", "./mlruns", "must be the address of a server"},
      {"MLFLOW_TRACKING_URI", "localhost:5000", "must be the address of a server"},
      {"MLFLOW_TRACKING_URI", "postgresql://me:secret@localhost/db", "`mlflow server`"},
      {"MLFLOW_TRACKING_URI", "http://localhost/#/experiments/1", "must be the address of a server"},
      {"MLFLOW_TRACKING_TOKEN", "secret\r\nHost: x", "one word"},
      {"MLFLOW_TRACKING_PASSWORD", "secret", "go together"},
      {"MLFLOW_HTTP_REQUEST_TIMEOUT", "soon", "number of seconds"}};
  for (const auto& [name, value, words] : wrong) {
    ScopedEnvironment changed;
    changed.set(name, value);
    expect_refusal({Tracker::mlflow}, words);
  }
  options_.output_dir.clear();
  expect_refusal({Tracker::tensorboard}, "needs an output_dir");
  options_.report_to = {Tracker::none};
  EXPECT_TRUE(detail::trackers_for(options_).empty());
  EXPECT_TRUE(mlflow_.take_requests().empty());
}

TEST_F(Trackers, EachGetsTheNumbersOfTheMetricsFile) {
  start(all_);
  step({.evaluation_before = Evaluation{.loss = 3}});
  steps(150);
  step({.evaluation = Evaluation{.loss = 2}});
  end();

  const Series held_out{{0, 3}, {152, 2}};
  EXPECT_EQ(events().scalars["train/loss"], logged<float>("loss"));
  EXPECT_EQ(events().scalars["eval/loss"], held_out);
  EXPECT_EQ(wandb().series("train/loss"), logged("loss"));
  EXPECT_EQ(wandb().series("eval/loss"), held_out);
  EXPECT_EQ(wandb().series("_timestamp").back(), logged("timestamp").back());
  EXPECT_EQ(wandb().summary["eval/loss"], 2);
  MockMlflow::Run run = mlflow_.run();
  EXPECT_EQ(run.metrics["loss"], logged("loss"));
  EXPECT_EQ(run.metrics["eval_loss"], held_out);
  EXPECT_EQ(run.name, "first");
  EXPECT_EQ(run.params, (Texts{{"model", "tiny"}, {"seed", "42"}, {"shuffle", "true"}}));
  EXPECT_EQ(wandb().config, (Json{{"model", "tiny"}, {"seed", 42}, {"shuffle", true}}));
  EXPECT_THAT(log_,
              testing::UnorderedElementsAre(HasSubstr("tensorboard --logdir"),
                                            HasSubstr("/#/experiments/0/runs/"), HasSubstr("wandb sync")));
}

TEST_F(Trackers, ValuesThatAreNotFiniteLeaveAGap) {
  start(all_);
  step();
  step({.loss = std::numeric_limits<double>::quiet_NaN(), .skipped = true});
  step({.grad_norm = std::numeric_limits<double>::infinity()});
  end();
  for (const Series& loss :
       {events().scalars["train/loss"], wandb().series("train/loss"), mlflow_.run().metrics["loss"]})
    EXPECT_THAT(loss, ElementsAre(testing::Key(1), testing::Key(3)));
  EXPECT_EQ(mlflow_.run().metrics["grad_norm"], (Series{{1, 0}}));
  EXPECT_EQ(mlflow_.run().metrics["tokens"], logged("tokens"));
}

TEST_F(Trackers, TextStaysText) {
  const std::string markup = "<b>x</b>\n```\n![y](z)";
  std::string long_reply;
  for (int i = 0; i < 20000; ++i) long_reply += "\u20AC";
  settings_["model"] = "caf\xE9";
  options_.run_name = "../caf\xE9";
  start(all_);
  step({.samples = {{markup, "a"}, {"b", long_reply}}});
  end();

  EventFile file(file_text(file_in("runs/.._caf\uFFFD")));
  EXPECT_EQ(file.texts["samples/1"], "``````\n" + markup + "\n``````\n\n```\na\n```\n");
  EXPECT_THAT(file.texts["settings"], HasSubstr("caf\uFFFD"));
  EXPECT_EQ(wandb().summary["samples/1/prompt"], markup);
  EXPECT_TRUE(wandb().summary["samples/2/text"] == long_reply);
  EXPECT_EQ(wandb().name, "../caf\uFFFD");
  EXPECT_EQ(mlflow_.run().tags["samples/1/prompt"], markup);
  EXPECT_TRUE(mlflow_.run().tags["samples/2/text"] == long_reply.substr(0, 4995) + "...");
}

TEST_F(Trackers, SayHowTheRunEnded) {
  const std::vector<std::tuple<Ending, std::string, int>> endings{{Ending::stopped_early, "FINISHED", 0},
                                                                  {Ending::interrupted, "KILLED", 255},
                                                                  {Ending::failed, "FAILED", 1},
                                                                  {Ending::finished, "FINISHED", 0}};
  for (const auto& [ending, status, exit_code] : endings) {
    start(all_, std::ssize(lines_));
    EXPECT_TRUE(eventually([&] { return mlflow_.run().status == "RUNNING"; }));
    step();
    end(ending);
    EXPECT_EQ(mlflow_.run().status, status);
    EXPECT_EQ(wandb().exit_code, exit_code);
  }
}

TEST_F(Trackers, EveryStepComesOnceThroughKillsAndLostAnswers) {
  std::mt19937 random(5);
  mlflow_.misbehave([faults = std::mt19937(6)](Reply& reply) mutable {
    if (faults() % 8 == 0) reply.status = 0;  // the request has had its effect
  });
  for (int life = 0; life < 12; ++life) {
    start(all_, static_cast<Index>(lines_.size() - random() % (lines_.size() / 2 + 1)));
    for (int burst = 0; burst < 4; ++burst) {
      steps(static_cast<Index>(random() % 8));
      std::this_thread::sleep_for(random() % 12 * 1ms);
    }
  }
  mlflow_.misbehave({});
  steps(100);
  end();

  EXPECT_EQ(events().scalars["train/loss"], logged<float>("loss"));
  EXPECT_EQ(wandb().series("train/loss"), logged("loss"));
  EXPECT_EQ(mlflow_.run().metrics["learning_rate"], logged("learning_rate"));
  EXPECT_EQ(mlflow_.runs_made(), 1);
  EXPECT_LE(std::distance(fs::directory_iterator(folder_ / "runs/first"), {}), 2);
}

TEST_F(Trackers, AResumeGoesOnWithTheSameRun) {
  start(all_);
  steps(5);
  end();
  const Series first_try = logged("loss");
  const fs::path synced = file_in("wandb").string() + ".synced";
  write_file(synced, "");
  const fs::path foreign = folder_.write("runs/first/events.out.tfevents.1.other", "kept");
  settings_["seed"] = 7;
  start(all_, 3);
  steps(3);
  end();

  Series expected = first_try;  // MLflow cannot replace steps 4 and 5
  expected.push_back(logged("loss").back());
  MockMlflow::Run run = mlflow_.run();
  EXPECT_EQ(run.metrics["loss"], expected);
  EXPECT_EQ(run.params["seed"], "42");
  EXPECT_EQ(run.tags["resumed/seed"], "7");
  EXPECT_EQ(wandb().series("train/loss"), logged("loss"));
  EXPECT_FALSE(fs::exists(synced));
  EXPECT_EQ(file_text(foreign), "kept");
}

TEST_F(Trackers, MlflowCatchesUpAfterOneMessage) {
  std::atomic<int> refused = 0;
  mlflow_.misbehave([&](Reply& reply) {
    reply = {.status = 503, .body = "<html>"};
    ++refused;
  });
  start({Tracker::mlflow});
  steps(200);
  EXPECT_TRUE(eventually([&] { return refused > 5; }));
  mlflow_.misbehave({});
  EXPECT_TRUE(hears("has caught up"));
  EXPECT_TRUE(eventually([&] { return mlflow_.run().metrics["loss"] == logged("loss"); }));
  end();
  EXPECT_THAT(log_, ElementsAre(AllOf(HasSubstr("HTTP 503"), HasSubstr("training goes on")),
                                HasSubstr("view the run"), "mlflow: has caught up"));
}

TEST_F(Trackers, RetriesGrowRare) {
  pace_.first_pause = 10ms;
  pace_.longest_pause = 1h;
  mlflow_.misbehave([](Reply& reply) { reply.status = 500; });
  std::size_t requests = 0;
  const auto waited = time_of([&] {
    start({Tracker::mlflow});
    EXPECT_TRUE(eventually([&] { return (requests += mlflow_.take_requests().size()) >= 6; }));
  });
  EXPECT_GT(waited, 250ms);  // 10 + 20 + 40 + 80 + 160
  end();
  EXPECT_THAT(log_.back(), HasSubstr("gave up at step 0 of 0"));
}

TEST_F(Trackers, AServerThatHangsHoldsUpNoStep) {
  pace_.patience = 100ms;
  mlflow_.misbehave([](Reply& reply) { reply = {.status = 0, .stalls = true}; });
  const auto whole_run = time_of([&] {
    start({Tracker::mlflow});
    EXPECT_TRUE(eventually([&] { return !mlflow_.take_requests().empty(); }));
    steps(20);
    end();
  });
  EXPECT_LT(whole_run, 10s);  // a request times out after 30
  EXPECT_THAT(log_, ElementsAre(HasSubstr("mlflow: gave up at step 0 of 20: it takes too long")));
}

TEST_F(Trackers, MlflowMakesItsExperiment) {
  environment_.set("MLFLOW_EXPERIMENT_NAME", "a b&c");
  start({Tracker::mlflow});
  end();
  EXPECT_EQ(mlflow_.run().experiment, "7");
  const std::vector<Request> requests = mlflow_.take_requests();
  EXPECT_EQ(requests.at(0).path, "/api/2.0/mlflow/experiments/get-by-name?experiment_name=a%20b%26c");
  EXPECT_EQ(requests.at(1).body, R"({"name":"a b&c"})");
}

TEST_F(Trackers, CredentialsGoToTheServerAndNowhereElse) {
  MockServer elsewhere([](const Request& /*request*/) { return Reply(); });
  const auto authorization_if = [&](const Reply& answer) {
    mlflow_.misbehave([answer](Reply& reply) { reply = answer; });
    start({Tracker::mlflow});
    end();
    return mlflow_.take_requests().at(0).header("Authorization");
  };
  const Reply refusal{.status = 401, .body = R"({"error_code": "UNAUTHENTICATED", "message": "bad secret"})"};
  environment_.set("MLFLOW_TRACKING_URI", "http://me:secret@" + mlflow_.url().substr(7));
  EXPECT_EQ(authorization_if(refusal), "Basic bWU6c2VjcmV0");
  environment_.set("MLFLOW_TRACKING_URI", mlflow_.url());
  environment_.set("MLFLOW_TRACKING_TOKEN", "secret");
  EXPECT_EQ(authorization_if({.status = 307, .headers = {{"Location", elsewhere.url() + "/?secret"}}}),
            "Bearer secret");
  environment_.set("MLFLOW_TRACKING_USERNAME", "me");
  environment_.set("MLFLOW_TRACKING_PASSWORD", "secret");
  EXPECT_EQ(authorization_if({.body = "<html>secret"}), "Basic bWU6c2VjcmV0");

  EXPECT_TRUE(elsewhere.take_requests().empty());
  EXPECT_THAT(log_, Each(Not(HasSubstr("secret"))));
  EXPECT_THAT(log_, AllOf(Contains(HasSubstr("MLFLOW_TRACKING_TOKEN")), Contains(HasSubstr("redirects to")),
                          Contains(HasSubstr("not an MLflow server's"))));
}

/// Returns the earlier limit.
rlim_t limit_files_to(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlim_t before = std::exchange(limit.rlim_cur, bytes);
  setrlimit(RLIMIT_FSIZE, &limit);
  return before;
}

TEST_F(Trackers, FilesAreWholeAgainAfterWritesHaveFailed) {
  start({Tracker::tensorboard, Tracker::wandb});
  const std::vector<Callback> running = std::exchange(callbacks_, {});
  steps(30);  // of which the trackers hear only once the limit holds
  callbacks_ = running;
  const rlim_t usual = limit_files_to(2000);
  const bool warned = hears(".lathe: cannot write: File too large") && hears(".wandb: cannot write");
  limit_files_to(usual);
  EXPECT_TRUE(warned);
  steps(3);
  end();
  EXPECT_EQ(events().scalars["train/loss"], logged<float>("loss"));
  EXPECT_EQ(wandb().series("train/loss"), logged("loss"));
}

/// Calls a function in place of opening a tracker.
class ScriptedSink : public tracking::Sink {
 public:
  explicit ScriptedSink(std::function<void()> script) : script_(std::move(script)) {}

  Opened open(const tracking::TrackedRun& /*run*/) override {
    script_();
    return {};
  }
  void write(const std::vector<tracking::TrackedStep>& /*steps*/) override {}
  void close(Ending /*ending*/) override {}

 private:
  std::function<void()> script_;
};

TEST_F(Trackers, ACallThatNeverReturnsIsLeftBehind) {
  pace_.patience = 10ms;
  std::promise<void> release;
  auto entered = std::make_shared<std::atomic<bool>>(false);
  auto sink = std::make_unique<ScriptedSink>([entered, released = release.get_future().share()] {
    *entered = true;
    released.wait();
  });
  start_with({tracking::Relay("stuck", "", std::move(sink), pace_)});
  EXPECT_TRUE(eventually([&] { return entered->load(); }));
  step();
  end();
  callbacks_.clear();
  EXPECT_THAT(log_, ElementsAre(HasSubstr("stuck: gave up at step 0 of 1")));
  release.set_value();
  EXPECT_TRUE(eventually([&] { return entered.use_count() == 1; }));  // the thread has cleaned up
}

TEST(BackgroundThread, LeavesSignalsToItsParent) {
  const auto blocks = [](int signal_number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return sigismember(&mask, signal_number) == 1;
  };
  const bool parent_blocked = blocks(SIGTERM);
  bool child_blocks = false;
  tracking::background_thread([&] {
    child_blocks = blocks(SIGTERM) && blocks(SIGINT) && blocks(SIGPIPE);
  }).join();
  EXPECT_TRUE(child_blocks);
  EXPECT_EQ(blocks(SIGTERM), parent_blocked);
}

TEST_F(Trackers, TheTailTakesWholeLinesAndNamesABadOne) {
  folder_.write("metrics.jsonl", "{\"step\":1,\"loss\":2}\n{\"step\":2,\"lo");
  tracking::MetricsTail tail(folder_.path());
  EXPECT_EQ(tail.read(0, 9).size(), 1);
  EXPECT_TRUE(tail.read(1, 9).empty());
  std::ofstream(folder_ / "metrics.jsonl", std::ios::app) << "ss\":1}\n{ \"step\": 7}\r\n\r\n{\"step\":8,}\n";
  EXPECT_EQ(tail.read(1, 2).at(0).numbers.at(0).second, 1);
  EXPECT_EQ(tail.read(2, 7).at(0).step, 7);
  EXPECT_THAT([&] { tail.read(7, 9); }, refuses_with("metrics.jsonl:5"));
  EXPECT_EQ(tail.read(0, 7).size(), 3);
}

TEST_F(Trackers, ARunIsNamedAfterItsFolderByDefault) {
  options_.run_name.reset();
  start({Tracker::wandb});
  end();
  EXPECT_EQ(wandb().name, folder_.path().filename().string());
}

}  // namespace
}  // namespace lathe::test::trackers_test
