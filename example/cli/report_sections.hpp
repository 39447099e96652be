// The parts of a report that need no script: the summary, the sample replies and the settings.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/train/choices.hpp>

#include "report_html.hpp"
#include "report_run.hpp"
#include "terminal.hpp"

namespace cli::reporting {

inline std::string aside(const std::string& html) { return element("small", html); }

inline std::string scrolling_table(const std::string& kind, const std::string& head,
                                   const std::string& rows) {
  return element("div class='panel " + kind + '\'',
                 element("table", element("thead", element("tr", head)) + element("tbody", rows)));
}

/// 1,234,567.
inline std::string grouped(double count) {
  std::string digits = fixed(count, 0);
  for (auto at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3) digits.insert(at, 1, ',');
  return digits;
}

inline std::string significant(double value, int digits) {
  std::ostringstream text;
  text << std::setprecision(digits) << value;
  return text.str();
}

inline std::string loss_text(double loss) {
  return loss >= 0.01 && loss < 1e4 ? fixed(loss, 4) : significant(loss, 3);
}

inline std::string last_loss_text(const Metric& loss) {
  const std::optional<Point> last = loss.values.last(), null = loss.nulls.last();
  if (null && (!last || null->step > last->step)) return "not finite";
  return last && last->step > 0 ? loss_text(last->value) : "";
}

/// Each column's title and content, which is empty if the run has no such figure.
inline std::vector<std::pair<std::string, std::string>> summary_cells(const Run& run) {
  const auto at_step = [](const std::optional<Point>& point) {
    return point ? loss_text(point->value) + aside("step " + grouped(point->step)) : "";
  };
  const std::optional<Point> memory = run.peak_memory_bytes.values.highest();
  const lathe::Index skipped = run.grad_norm.nulls.count();
  const bool is_short = run.total_steps && run.steps < *run.total_steps;
  const bool is_timed = run.seconds > 0 && run.seconds < 1e15;
  const double speed = is_timed ? run.timed_tokens / run.seconds : 0;
  return {{"Steps", grouped(run.steps) + (is_short ? aside("of " + grouped(*run.total_steps)) : "")},
          {"Skipped", skipped > 0 ? grouped(skipped) : ""},
          {"Epochs", run.epochs ? significant(*run.epochs, 4) : ""},
          {"Last loss", last_loss_text(run.loss)},
          {"Held&#8209;out before", run.eval_loss_before ? loss_text(*run.eval_loss_before) : ""},
          {"Held&#8209;out last", last_loss_text(run.eval_loss)},
          {"Held&#8209;out best", at_step(run.eval_loss.values.lowest())},
          {"Tokens", run.tokens > 0 ? grouped(run.tokens) : ""},
          {"Time in steps", !is_timed          ? ""
                            : run.seconds < 60 ? significant(run.seconds, 3) + " s"
                                               : clock_time(run.seconds)},
          {"Tokens/s", !is_timed     ? ""
                       : speed < 100 ? significant(speed, 3)
                                     : grouped(speed)},
          {"MFU",
           is_timed && run.useful_seconds > 0 ? fixed(100 * run.useful_seconds / run.seconds, 1) + '%' : ""},
          {"Peak memory", memory ? lathe::memory_text(std::llround(memory->value)) : ""}};
}

/// Such as "gpt2, lora, cpu, bf16".
inline std::string run_outline(const Run& run) {
  std::vector<std::string> parts;
  for (const char* key : {"model", "method", "device", "precision"}) {
    const lathe::Json value = run.settings.value(key, lathe::Json());
    if (value.is_string()) parts.push_back(escaped(value.get<std::string>()));
  }
  return joined(parts);
}

/// Empty unless all runs have the same.
inline std::string shared_outline(const std::vector<Run>& runs) {
  const std::string first = run_outline(runs.front());
  return std::ranges::count(runs, first, run_outline) == std::ssize(runs) ? first : "";
}

inline std::string summary_section(const std::vector<Run>& runs) {
  const bool are_alike = !shared_outline(runs).empty();
  std::vector<decltype(summary_cells(runs.front()))> cells;
  std::vector<std::string> rows;
  cells.reserve(runs.size());
  rows.reserve(runs.size());
  for (const Run& run : runs) {
    cells.push_back(summary_cells(run));
    rows.push_back(
        element("th scope=row", run_label(rows.size(), run.name) + aside(are_alike ? "" : run_outline(run))));
  }
  std::string head = element("th", "Run");
  for (std::size_t column = 0; column < cells.front().size(); ++column) {
    if (std::ranges::all_of(cells, [column](const auto& row) { return row[column].second.empty(); }))
      continue;
    const std::string& title = cells.front()[column].first;
    head += element("th", title);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const std::string& content = cells[i][column].second;
      rows[i] += element("td data-title='" + title + '\'', content.empty() ? "&ndash;" : content);
    }
  }
  for (std::string& row : rows) row = element("tr", row);
  return scrolling_table("summary", head, joined(rows, "\n"));
}

/// A run's last reply to `prompt`, with the earlier ones folded away. Empty if it has none.
inline std::string reply_card(const Run& run, std::size_t index, const std::string& prompt) {
  std::vector<std::string> replies;
  for (const ReplyHistory::Round& round : run.replies.rounds()) {
    const auto reply = std::ranges::find(round.replies, prompt, &lathe::SampleReply::prompt);
    if (reply != round.replies.end())
      replies.push_back(aside("step " + grouped(round.step)) + element("p class=text", escaped(reply->text)));
  }
  if (replies.empty()) return "";
  std::string card = element("h4", run_label(index, run.name)) + replies.back();
  replies.pop_back();
  std::ranges::reverse(replies);
  if (!replies.empty()) {
    const bool is_thinned = run.replies.seen() > std::ssize(run.replies.rounds());
    const std::string count =
        grouped(std::ssize(replies)) + (is_thinned ? " of " + grouped(run.replies.seen() - 1) : "");
    card += element("details", element("summary", "Earlier replies (" + count + ')') + joined(replies, ""));
  }
  return element("div", card);
}

inline void add_once(std::vector<std::string>& list, const std::string& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

inline std::string replies_section(const std::vector<Run>& runs) {
  std::vector<std::string> prompts;
  for (const Run& run : runs) {
    for (const ReplyHistory::Round& round : run.replies.rounds()) {
      for (const lathe::SampleReply& reply : round.replies) add_once(prompts, reply.prompt);
    }
  }
  std::string html = prompts.empty() ? "" : element("h2", "Sample replies");
  for (const std::string& prompt : prompts) {
    std::string cards;
    for (std::size_t i = 0; i < runs.size(); ++i) cards += reply_card(runs[i], i, prompt);
    html += element("article class=panel",
                    element("h3 class=text", escaped(prompt)) + element("div class=replies", cards));
  }
  return html;
}

inline std::string setting_cell(const std::string& tag, const lathe::Json& value) {
  if (value.is_null() || value == lathe::Json::array()) return element(tag + " class=unset", "not set");
  return element(tag + " class=text",
                 escaped(value.is_string() ? value.get<std::string>() : json_text(value)));
}

/// A run with no settings is left out, or every setting would differ.
inline std::string settings_section(const std::vector<Run>& runs) {
  std::vector<const lathe::Json*> known;
  std::vector<std::string> keys, unknown;
  std::string head = element("th", "Setting");
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].settings.empty()) {
      unknown.push_back(element("bdi", escaped(runs[i].name)));
      continue;
    }
    known.push_back(&runs[i].settings);
    head += element("th", run_label(i, runs[i].name));
    for (const auto& setting : runs[i].settings.items()) add_once(keys, setting.key());
  }
  // These always differ, and explain nothing.
  std::ranges::stable_sort(keys, {}, [](const std::string& key) {
    return key == "output_dir" || key == "run_name" || key == "run_id";
  });

  std::string different, shared;
  for (const std::string& key : keys) {
    const auto value_in = [&key](const lathe::Json* settings) { return settings->value(key, lathe::Json()); };
    const lathe::Json first = value_in(known.front());
    if (std::ranges::count(known, first, value_in) == std::ssize(known)) {
      shared += element("div", element("dt", escaped(key)) + setting_cell("dd", first));
    } else {
      std::string row = element("th scope=row", escaped(key));
      for (const lathe::Json* settings : known) row += setting_cell("td", value_in(settings));
      different += element("tr", row);
    }
  }
  std::string html;
  if (!different.empty())
    html += element("h2", "Settings that differ") + scrolling_table("differences", head, different);
  html += element("h2", known.size() > 1 ? "Shared settings" : "Settings");
  if (!unknown.empty()) html += element("p", "No settings were saved for " + joined(unknown) + '.');
  return shared.empty() ? html : html + element("dl class=panel", shared);
}

}  // namespace cli::reporting
