// Which rows each optimizer step takes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <range/v3/range/conversion.hpp>
#include <range/v3/view/chunk.hpp>
#include <range/v3/view/iota.hpp>
#include <range/v3/view/transform.hpp>

#include <lathe/core/error.hpp>
#include <lathe/core/random.hpp>
#include <lathe/data/detail/permutation.hpp>

namespace lathe {

struct SamplerOptions {
  std::int64_t batch_rows = 1;    ///< rows in a micro-batch
  std::int64_t accumulation = 1;  ///< micro-batches in a step
  bool shuffle = true;            ///< a new order in every epoch
  std::uint64_t seed = 0;
};

/// Holds no position: a step's rows follow from its number, so a resumed run needs nothing else. They depend
/// on `batch_rows * accumulation`, never on how that product is split.
class Sampler {
 public:
  explicit Sampler(std::int64_t rows, const SamplerOptions& options = {}) : rows_(rows), options_(options) {
    require_positive("the number of rows", rows);
    require_positive("the batch size", options.batch_rows);
    require_positive("the number of accumulation steps", options.accumulation);
    // The division keeps a huge product from overflowing.
    const bool takes_all = options.accumulation > rows / options.batch_rows;
    step_rows_ = takes_all ? rows : options.batch_rows * options.accumulation;
  }

  /// An epoch's last step may be short.
  std::int64_t steps_per_epoch() const { return (rows_ - 1) / step_rows_ + 1; }

  /// The row indices of each micro-batch of `step`, which counts from 0 and runs on through the epochs.
  std::vector<std::vector<std::int64_t>> micro_batches(std::int64_t step) const {
    if (step < 0) throw Error(detail::cat("Sampler: steps count from 0, got ", step));
    const auto epoch = static_cast<std::uint64_t>(step / steps_per_epoch());
    const std::int64_t first = step % steps_per_epoch() * step_rows_;
    const std::int64_t count = std::min(step_rows_, rows_ - first);
    const detail::Permutation shuffled(rows_, RandomKey(options_.seed).fork("sampler").fork(epoch));
    const auto row_at = [&](std::int64_t place) { return options_.shuffle ? shuffled(place) : place; };

    namespace views = ranges::views;
    return views::iota(first, first + count) | views::transform(row_at) |
           views::chunk(std::min(options_.batch_rows, count)) |
           ranges::to<std::vector<std::vector<std::int64_t>>>();
  }

 private:
  static void require_positive(const char* what, std::int64_t value) {
    if (value < 1) throw InputError(detail::cat(what, " must be at least 1, got ", value));
  }

  std::int64_t rows_;
  SamplerOptions options_;
  std::int64_t step_rows_ = 0;
};

}  // namespace lathe
