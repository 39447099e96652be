// A metric over any number of steps, in bounded room and with its spikes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include <lathe/core/shape.hpp>
#include <lathe/io/json.hpp>

namespace cli::reporting {

struct Point {
  lathe::Index step = 0;
  double value = 0;
};

/// Keeps each point until there are too many. It then keeps the mean and the extremes of spans of steps,
/// whose width doubles whenever it must.
class Curve {
 public:
  /// Steps must rise.
  void add(Point point) {
    last_ = point;
    append({point.step, point.step, 1, point.value, point, point});
    while (spans_.size() > most_spans) {
      width_ *= 2;
      for (const Span& span : std::exchange(spans_, {})) append(span);
    }
  }

  lathe::Index count() const { return whole().count; }
  std::optional<Point> last() const { return last_; }
  std::optional<Point> lowest() const { return last_ ? std::optional(whole().low) : std::nullopt; }
  std::optional<Point> highest() const { return last_ ? std::optional(whole().high) : std::nullopt; }

  /// [step, value] for a point, and [first step, last step, count, mean, step, lowest, step, highest] for
  /// more.
  lathe::Json json() const {
    auto list = lathe::Json::array();
    for (const auto& [from, to, points, mean, low, high] : spans_) {
      list.push_back(points == 1 ? lathe::Json{from, rounded(mean)}
                                 : lathe::Json{from, to, points, rounded(mean), low.step, rounded(low.value),
                                               high.step, rounded(high.value)});
    }
    return list;
  }

 private:
  static constexpr std::size_t most_spans = 2048;

  struct Span {
    lathe::Index from = 0, to = 0, count = 0;
    double mean = 0;
    Point low{}, high{};

    void absorb(const Span& later) {
      to = later.to;
      count += later.count;
      const double share = static_cast<double>(later.count) / static_cast<double>(count);
      mean = (1 - share) * mean + share * later.mean;  // a sum could overflow
      if (later.low.value < low.value) low = later.low;
      if (later.high.value > high.value) high = later.high;
    }
  };

  /// To six digits, which halves the page.
  static double rounded(double value) {
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.6g", value);
    return std::strtod(text.data(), nullptr);
  }

  /// Spans end at multiples of the width. Step 0 has one to itself.
  lathe::Index slot(lathe::Index step) const { return (step + width_ - 1) / width_; }

  void append(const Span& span) {
    if (!spans_.empty() && slot(spans_.back().from) == slot(span.from)) return spans_.back().absorb(span);
    spans_.push_back(span);
  }

  Span whole() const {
    if (spans_.empty()) return {};
    Span all = spans_.front();
    std::for_each(spans_.begin() + 1, spans_.end(), [&all](const Span& span) { all.absorb(span); });
    return all;
  }

  std::vector<Span> spans_;
  lathe::Index width_ = 1;
  std::optional<Point> last_;
};

}  // namespace cli::reporting
