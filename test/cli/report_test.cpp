// `report`: what its page holds, what it refuses, and what it leaves alone.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cli/command.hpp"

namespace lathe::test {
namespace {

class ReportPage : public Command {
 protected:
  void write_run(const std::string& folder, const std::vector<Json>& steps,
                 const Json& settings = {{"seed", 1}}) const {
    std::string lines;
    for (const Json& step : steps) (lines += step.dump()) += '\n';
    here.write(folder + "/metrics.jsonl", lines);
    here.write(folder + "/lathe_settings.json", settings.dump());
  }

  std::string page_of(const std::string& folders) const {
    succeed("report " + folders + " --output page.html");
    return file_text(here / "page.html");
  }

  static std::string between(const std::string& text, const std::string& start, const std::string& end) {
    const std::size_t at = text.find(start);
    if (at == std::string::npos) return "no " + start;
    const std::size_t from = at + start.size();
    return text.substr(from, text.find(end, from) - from);
  }

  /// The data that the page's script draws.
  static Json runs_in(const std::string& page) {
    return Json::parse(between(page, "<script id=runs type=application/json>", "</script>"));
  }
  static Json curve(const std::string& page, const char* metric, const char* part = "values") {
    return runs_in(page).at(0).at("metrics").at(metric).at(part);
  }
  static std::string figure(const std::string& page, const std::string& title) {
    return between(page, "<td data-title='" + title + "'>", "</td>");
  }

  const Json first{{"step", 1}, {"loss", 2.5}};
};

TEST_F(ReportPage, HoldsTheMetricsSettingsAndRepliesOfATrainedRun) {
  write_questions("questions.jsonl", 8);
  succeed(
      "train --model model --data questions.jsonl --output-dir out --max-steps 4 --val-set-size 2 "
      "--eval-steps 2 --sample-prompts 'Oak or elm?' --sample-tokens 2");
  EXPECT_THAT(succeed("report out").out, HasSubstr("out/report.html"));
  const std::string page = file_text(here / "out/report.html");
  const std::vector<Json> steps = steps_in("out");

  for (const char* metric :
       {"loss", "eval_loss", "learning_rate", "grad_norm", "tokens_per_second", "peak_memory_bytes"}) {
    SCOPED_TRACE(metric);
    std::map<int, double> expected;
    if (metric == std::string("eval_loss")) expected[0] = steps.at(0).at("eval_loss_before");
    for (const Json& step : steps) {
      if (step.contains(metric)) expected[step["step"]] = step[metric];
    }
    const auto drawn = curve(page, metric).get<std::map<int, double>>();
    ASSERT_GE(expected.size(), 3U);
    ASSERT_EQ(drawn.size(), expected.size());
    for (const auto& [step, value] : expected) EXPECT_NEAR(drawn.at(step), value, 1e-5 * value);
  }
  EXPECT_THAT(page, HasSubstr("<dt>max_steps</dt><dd class=text>4</dd>"));
  EXPECT_THAT(page, HasSubstr("<h3 class=text>Oak or elm?</h3>"));
  EXPECT_THAT(page, HasSubstr("default-src 'none'"));
  for (const char* reference : {"src=", "href=", "url(", "@import"})
    EXPECT_THAT(page, Not(HasSubstr(reference)));
}

TEST_F(ReportPage, SumsUpARunThatWasKilled) {
  here.write("a/lathe_settings.json", R"({"total_steps": 5000})");
  const std::string whole =
      R"({"step":1,"loss":3,"tokens":1000,"tokens_per_second":10,"mfu":0.1,"eval_loss_before":4,"eval_loss":1}
{"step":2,"loss":2,"tokens":3000,"tokens_per_second":60,"mfu":0.4,"peak_memory_bytes":3221225472}
{"step":3,"loss":null,"grad_norm":null,"tokens":500,"peak_memory_bytes":7,"eval_loss":2}
)";
  for (const std::string& rest :
       {std::string("{\"step\":4,\"samples\":[{\"text\":\"\xC3"), std::string(9, '\0')}) {
    here.write("a/metrics.jsonl", whole + rest);
    EXPECT_THAT(succeed("report a").err, HasSubstr("a/metrics.jsonl: line 4 is unfinished"));
  }
  const std::string page = file_text(here / "a/report.html");
  for (const auto& [title, text] :
       std::map<std::string, std::string>{{"Steps", "3<small>of 5,000</small>"},
                                          {"Skipped", "1"},
                                          {"Last loss", "not finite"},
                                          {"Held&#8209;out before", "4.0000"},
                                          {"Held&#8209;out last", "2.0000"},
                                          {"Held&#8209;out best", "1.0000<small>step 1</small>"},
                                          {"Tokens", "4,500"},
                                          {"Time in steps", "2:30"},
                                          {"Tokens/s", "26.7"},
                                          {"MFU", "20.0%"},
                                          {"Peak memory", "3.00 GiB"}}) {
    EXPECT_EQ(figure(page, title), text) << title;
  }
  EXPECT_EQ(curve(page, "loss"), Json::parse("[[1, 3], [2, 2]]"));
  EXPECT_EQ(curve(page, "loss", "nulls"), Json::parse("[[3, 0]]"));

  here.write("a/metrics.jsonl", whole + R"({"step":4,"loss":1})");
  EXPECT_EQ(figure(page_of("a"), "Last loss"), "1.0000");
  here.write("a/metrics.jsonl", "");
  EXPECT_THAT(succeed("report a").err, HasSubstr("has no steps yet"));
}

TEST_F(ReportPage, KeepsTheMeansAndExtremesOfALongRunInBoundedRoom) {
  constexpr int steps = 9001;
  std::mt19937 random(5);
  std::vector<double> losses{0};
  std::vector<Json> lines;
  lines.reserve(steps);
  losses.reserve(steps + 1);
  for (int step = 1; step <= steps; ++step) {
    losses.push_back(static_cast<double>(random() % 500 == 0 ? 90000 + step : random() % 1000));
    lines.push_back({{"step", step}, {"loss", losses.back()}});
    if (step % 100 == 1) lines.back()["samples"] = {{{"prompt", "Ash"}, {"text", "reply"}}};
  }
  write_run("a", lines);
  const std::string page = page_of("a");

  Json spans = curve(page, "loss");
  EXPECT_LE(spans.size(), 2048U);
  EXPECT_GE(spans.size(), 1024U);
  EXPECT_EQ(spans.back(), Json({steps, losses.back()}));
  spans.erase(spans.size() - 1);
  int next = 1;
  for (const Json& span : spans) {
    const int from = span.at(0), to = span.at(1), count = span.at(2);
    ASSERT_EQ(from, std::exchange(next, to + 1));
    ASSERT_EQ(count, to - from + 1);
    double mean = 0;
    for (int step = from; step <= to; ++step) mean += losses.at(step) / count;
    ASSERT_NEAR(span.at(3).get<double>(), mean, 1e-5 * mean);
    const auto [low, high] = std::minmax_element(losses.begin() + from, losses.begin() + to + 1);
    ASSERT_EQ(span.at(5), *low);
    ASSERT_EQ(span.at(7), *high);
    ASSERT_EQ(losses.at(span.at(4)), *low);
    ASSERT_EQ(losses.at(span.at(6)), *high);
  }
  EXPECT_EQ(next, steps);

  EXPECT_THAT(between(page, "</h4>", "</summary>"),
              testing::AllOf(HasSubstr("step 9,001<"), HasSubstr("Earlier replies (12 of 90)")));
  EXPECT_THAT(between(page, "</summary>", "</details>"),
              testing::AllOf(HasSubstr("step 8,801<"), HasSubstr("step 801<"), HasSubstr("step 1<")));
}

TEST_F(ReportPage, TellsRunsApartAndPutsTheirDifferencesFirst) {
  write_run("runs/a/out", {first}, {{"output_dir", "a"}, {"seed", 1}, {"lora_r", 8}, {"run_name", "out"}});
  write_run("runs/b/out", {first}, {{"output_dir", "b"}, {"seed", 1}});
  write_run("c", {first}, {{"seed", 1}, {"run_name", "trial"}});
  write_run("d", {first}, {{"seed", 1}, {"run_name", "trial"}});
  here.write("e/metrics.jsonl", first.dump());
  EXPECT_THAT(succeed("report runs/a/out runs/b/out/ c d e/.").err,
              HasSubstr("lathe_settings.json: is missing"));
  const std::string page = file_text(here / "report.html");

  const Json runs = runs_in(page);
  std::vector<std::string> names(runs.size());
  std::transform(runs.begin(), runs.end(), names.begin(),
                 [](const Json& one) { return one.at("name").get<std::string>(); });
  EXPECT_THAT(names, testing::ElementsAre("a/out", "b/out", "trial (c)", "trial (d)", "e"));
  const std::string different = between(page, "Settings that differ", "Shared settings");
  EXPECT_THAT(different,
              HasSubstr("<tbody><tr><th scope=row>lora_r</th><td class=text>8</td><td class=unset>"));
  EXPECT_THAT(different, Not(HasSubstr("seed")));
  EXPECT_THAT(between(page, "Shared settings", "</dl>"),
              testing::AllOf(HasSubstr("<dt>seed</dt>"), HasSubstr("No settings were saved for <bdi>e<")));
}

TEST_F(ReportPage, KeepsTextAsText) {
  const std::string text = "</title></script><!--<script><img onerror=alert(1)>&lt;\x1b";
  Json step = first;
  step["samples"] = {{{"prompt", text}, {"text", text}}};
  write_run("a", {step}, {{"run_name", text}, {"model", text}, {text, {text}}});
  write_run("b", {step}, {{"run_name", text}});
  for (const char* folders : {"a", "a b"}) {
    const std::string page = page_of(folders);
    for (const char* markup : {"<img", "<!--", "\x1b"}) EXPECT_THAT(page, Not(HasSubstr(markup)));
    EXPECT_THAT(between(page, "<p class=text>", "</p>"), testing::EndsWith("alert(1)&gt;&amp;lt;\\x1b"));
    EXPECT_THAT(runs_in(page).at(0).at("name").get<std::string>(), testing::StartsWith(text));
  }
#ifdef __linux__  // other systems refuse such a name
  write_run("caf\xE9", {first});
  const std::string page = page_of("caf\xE9");
  EXPECT_THAT(page, HasSubstr("<h1>caf\xEF\xBF\xBD</h1>"));
  EXPECT_THAT(page, Not(HasSubstr("caf\xE9")));
#endif
}

TEST_F(ReportPage, NamesTheFileTheLineAndTheCause) {
  for (const auto& [line, cause] : std::map<std::string, std::string>{
           {R"({"step": 2, "lo)", "invalid JSON"},
           {"[2]", "must be a JSON object"},
           {R"({"loss": 1})", "\"step\" is missing"},
           {R"({"step": 2})", "\"loss\" is missing"},
           {R"({"step": 0, "loss": 1})", "must be from 1"},
           {R"({"step": 1, "loss": 1})", "is 1 after 1"},
           {R"({"step": 2, "loss": "1,5"})", "\"loss\" must be a number"},
           {R"({"step": 2, "loss": 1, "samples": [{"prompt": "Ash"}]})", "\"text\" is missing"}}) {
    here.write("runs/a/metrics.jsonl", first.dump().append("\r\n\n").append(line).append("\n"));
    expect_refusal("report runs/a", {"runs/a/metrics.jsonl: line 3: ", cause});
  }
  write_run("runs/a", {first});
  fs::create_directory(here / "runs/a/checkpoint-1");
  expect_refusal("report runs/a runs/./a/", {"runs/./a/", "twice"});
  expect_refusal("report nowhere", {"nowhere: cannot open"});
  expect_refusal("report rows.jsonl", {"rows.jsonl: is a file"});
  expect_refusal("report model", {"model: has no metrics.jsonl"});
  expect_refusal("report runs", {"runs/*/"});
  expect_refusal("report runs/a/checkpoint-1", {"folder above it"});
  here.write("runs/a/lathe_settings.json", "{\n  \"seed\": }");
  expect_refusal("report runs/a", {"runs/a/lathe_settings.json", "line 2"});
  EXPECT_FALSE(fs::exists(here / "runs/a/report.html"));
}

TEST_F(ReportPage, ReplacesOnlyAReportAndOnlyWithAWholeOne) {
  write_run("a", {first});
  here.write("a/report.html", "<!doctype html><p>Mine");
  expect_refusal("report a", {"a/report.html", "is not a report"});
  EXPECT_EQ(file_text(here / "a/report.html"), "<!doctype html><p>Mine");
  expect_refusal("report a --output a/metrics.jsonl", {"is not a report"});
  expect_refusal("report a --output a", {"a: is a folder"});
  expect_refusal("report a --output no/page.html", {"there is no folder no"});

  here.write("page.html", "");
  const std::string earlier = page_of("a");
  write_run("a", {first, {{"step", 2}, {"loss", 1}}});
  const Outcome full =
      run("-c 'ulimit -f 4; exec \"$0\" report a --output page.html' '" LATHE_COMMAND "'", "sh");
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err, HasSubstr("page.html: cannot write"));
  EXPECT_EQ(file_text(here / "page.html"), earlier);

  fs::create_symlink("page.html", here / "link.html");
  succeed("report a --output link.html");
  EXPECT_TRUE(fs::is_symlink(here / "link.html"));
  EXPECT_EQ(figure(file_text(here / "page.html"), "Steps"), "2");
}

}  // namespace
}  // namespace lathe::test
