// Follows places in a template's input into its output.
//
// Searching the output for a message fails when the template trims or rewrites it, or when someone quotes it.
// Comparing the lengths of growing prefixes fails when the template rewrites earlier turns. So the chat is
// rendered again with numbered marks inside its strings. If that differs from the true rendering by the marks
// alone, they show where each place went.
#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/chat_template.hpp>

namespace lathe::detail {

/// Templates are told that it is always 26 July 2024, so that ids do not change from day to day.
inline Rendering render_on_fixed_day(const ChatTemplate& chat_template, const Json& variables) {
  constexpr std::chrono::year_month_day day{std::chrono::year(2024), std::chrono::July, std::chrono::day(26)};
  return chat_template.render(variables, {.now = std::chrono::sys_days(day)});
}

class Tracer {
 public:
  /// For all renderings of one chat. A usual chat takes three or four, whatever its length.
  static constexpr std::size_t max_steps = 2 * jinja::max_steps;

  /// What a mark stands beside. That side of it is trusted if the mark itself changes the rendering.
  enum class Side { before_text, after_text, inside_text };

  struct Mark {
    std::string* text;
    std::size_t offset;
    Side side;
    std::vector<std::size_t>
        found{};  // ascending bytes of the rendering; empty if the template drops the place
  };

  /// `variables` must outlive the tracer, and keep its structure.
  Tracer(const ChatTemplate& chat_template, Json& variables)
      : template_(chat_template),
        variables_(variables),
        rendering_(render_on_fixed_day(chat_template, variables)),
        // ASCII passes through tojson and repr unchanged, and a text does not hold its own hash.
        sign_('~' + std::to_string(std::hash<std::string>()(rendering_.text)) + '^') {}

  const Rendering& rendering() const { return rendering_; }

  /// `text` is a string inside the variables. Gives the mark's number.
  std::size_t add(std::string& text, std::size_t offset, Side side) {
    marks_.push_back({&text, offset, side});
    return marks_.size() - 1;
  }

  void locate_marks() { locate(0, marks_.size()); }

  const std::vector<std::size_t>& found(std::size_t mark) const { return marks_[mark].found; }

  /// What follows `mark` in the prompt for an answer to the first `turns` messages; with no mark, all of it.
  std::optional<std::string> prompt_after(std::optional<std::size_t> mark, std::size_t turns) {
    Json variables = marked_variables(mark.value_or(0), mark ? *mark + 1 : 0);
    variables["messages"].get_ref<Json::array_t&>().resize(turns);
    variables["add_generation_prompt"] = true;
    const std::optional<Trace> trace = render(variables);
    if (!trace || (mark && trace->places.empty())) return std::nullopt;
    return trace->text.substr(mark ? trace->places.back().second : 0);
  }

 private:
  struct Trace {
    std::string text;                                         // with the marks taken out again
    std::vector<std::pair<std::size_t, std::size_t>> places;  // each mark's number and byte
  };

  /// The time that a copy takes, in a template's steps.
  static std::size_t price_of_copy(const Json& value) {
    std::size_t steps = 8 + (value.is_string() ? value.get_ref<const std::string&>().size() / 64 : 0);
    if (!value.is_structured()) return steps;
    for (const Json& item : value) steps += price_of_copy(item);
    return steps;
  }

  void charge(std::size_t steps) {
    steps_ += steps;
    if (steps_ > max_steps) jinja::fail_limit(max_steps, "steps to find the turns of one chat");
  }

  Json marked_variables(std::size_t first, std::size_t last) {
    charge(price_of_copy(variables_));
    std::map<std::string*, std::vector<std::pair<std::size_t, std::size_t>>> by_text;
    for (std::size_t i = first; i < last; ++i) by_text[marks_[i].text].emplace_back(marks_[i].offset, i);
    std::vector<std::pair<std::string*, std::string>> originals;
    for (auto& [text, insertions] : by_text) {
      std::ranges::sort(insertions);
      std::string marked;
      std::size_t copied = 0;
      for (const auto& [offset, number] : insertions) {
        marked.append(*text, copied, offset - copied).append(sign_).append(std::to_string(number)) += ';';
        copied = offset;
      }
      marked.append(*text, copied);
      originals.emplace_back(text, std::exchange(*text, std::move(marked)));
    }
    Json variables = variables_;
    for (auto& [text, original] : originals) *text = std::move(original);
    return variables;
  }

  /// Nothing if the template refuses these variables, or breaks a mark.
  std::optional<Trace> render(const Json& variables) {
    std::string marked;
    try {
      Rendering rendering = render_on_fixed_day(template_, variables);
      charge(rendering.steps + rendering.text.size() / 64);
      marked = std::move(rendering.text);
    } catch (const jinja::LimitError&) {
      throw;
    } catch (const InputError&) {
      charge(rendering_.steps);
      return std::nullopt;
    }
    Trace trace;
    std::string_view rest = marked;
    for (std::size_t at = rest.find(sign_); at != std::string_view::npos; at = rest.find(sign_)) {
      trace.text += rest.substr(0, at);
      rest.remove_prefix(at + sign_.size());
      std::size_t number = marks_.size();
      rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr - rest.data());
      if (number >= marks_.size() || !rest.starts_with(';')) return std::nullopt;
      rest.remove_prefix(1);
      trace.places.emplace_back(number, trace.text.size());
    }
    trace.text += rest;
    return trace;
  }

  void locate(std::size_t first, std::size_t last) {
    if (first == last) return;
    const std::optional<Trace> trace = render(marked_variables(first, last));
    if (trace && trace->text == rendering_.text) {
      for (const auto& [number, byte] : trace->places) marks_[number].found.push_back(byte);
    } else if (last - first > 1) {  // some mark changed what the template does: single it out
      const std::size_t middle = first + (last - first) / 2;
      locate(first, middle);
      locate(middle, last);
    } else if (marks_[first].side != Side::inside_text) {
      locate_by_one_side(marks_[first], trace);
    }
  }

  void locate_by_one_side(Mark& mark, const std::optional<Trace>& trace) const {
    if (trace && trace->places.empty()) return;
    if (trace) {
      const std::string_view truth = rendering_.text, text = trace->text;
      const std::size_t byte = trace->places.back().second;
      const bool same_start = truth.starts_with(text.substr(0, byte));
      const bool same_end = truth.ends_with(text.substr(byte));
      if (same_start && (mark.side == Side::before_text || !same_end)) return mark.found.push_back(byte);
      if (same_end) return mark.found.push_back(truth.size() - (text.size() - byte));
    }
    throw InputError("the chat template changes a turn so much that its place cannot be found");
  }

  const ChatTemplate& template_;
  Json& variables_;
  Rendering rendering_;
  std::string sign_;
  std::vector<Mark> marks_;
  std::size_t steps_ = 0;
};

}  // namespace lathe::detail
