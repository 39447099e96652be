// A report's page, with its style, its data and its script inside it.
#pragma once

#include <cstddef>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/json.hpp>

#include "report_html.hpp"
#include "report_run.hpp"
#include "report_script.hpp"
#include "report_sections.hpp"
#include "report_style.hpp"

namespace cli::reporting {

/// By this a later report knows that it may replace the file, so it must never change.
inline constexpr std::string_view page_start =
    "<!doctype html><html lang=en><meta charset=utf-8><meta name=generator content='lathe report'>";

/// What the script draws.
inline lathe::Json curves_json(const std::vector<Run>& runs) {
  const auto metric_json = [](const Metric& metric) {
    return lathe::Json{{"values", metric.values.json()}, {"nulls", metric.nulls.json()}};
  };
  auto list = lathe::Json::array();
  for (const Run& run : runs) {
    list.push_back({{"name", run.name},
                    {"style", line_style(list.size())},
                    {"steps", run.steps},
                    {"metrics",
                     {{"loss", metric_json(run.loss)},
                      {"eval_loss", metric_json(run.eval_loss)},
                      {"learning_rate", metric_json(run.learning_rate)},
                      {"grad_norm", metric_json(run.grad_norm)},
                      {"tokens_per_second", metric_json(run.tokens_per_second)},
                      {"peak_memory_bytes", metric_json(run.peak_memory_bytes)}}}});
  }
  return list;
}

inline std::string page(const std::vector<Run>& runs) {
  const std::string title = runs.size() == 1 ? escaped(runs.front().name) : counted(std::ssize(runs), "run");
  std::ostringstream html;
  html << page_start << R"(
<meta http-equiv=Content-Security-Policy
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name=viewport content='width=device-width, initial-scale=1'>
<title>)"
       << title << " - lathe report</title>\n<style>" << style << "</style>\n<main>\n"
       << element("header", aside("lathe report") + element("h1", title) + aside(shared_outline(runs)))
       << '\n'
       << summary_section(runs) << R"(
<section id=curves><noscript><p>The curves need JavaScript.</p></noscript></section>
)" << replies_section(runs)
       << '\n'
       << settings_section(runs) << "\n</main>\n"
       << element("script id=runs type=application/json", script_json(curves_json(runs))) << "\n<script>"
       << script << "</script>\n</html>\n";
  return html.str();
}

}  // namespace cli::reporting
