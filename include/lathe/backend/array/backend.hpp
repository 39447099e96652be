// The back end of Mps, Gaudi and Tpu. Its runtime and its precision are values.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/backend/array/devices.hpp>
#include <lathe/backend/array/tensor.hpp>
#include <lathe/backend/cpu/memory.hpp>
#include <lathe/backend/kokkos/started.hpp>

namespace lathe::detail::arrays {

class ArrayBackend {
 public:
  using Tensor = ArrayTensor;

  ArrayBackend(Runtime& runtime, Element element)
      : runtime_(&runtime),
        element_(element),
        context_(std::make_shared<Context>(Context{runtime.describe()})) {}

  explicit ArrayBackend(const DeviceOptions& options) : ArrayBackend(opened(options), options.element) {}

  std::string description() const { return cat(context_->device.kind, " (", context_->device.name, ')'); }
  Element element() const { return element_; }
  Type type() const { return type_of(element_); }
  Runtime& runtime() const { return *runtime_; }
  BatchLayout layout() const { return context_->device.layout; }
  bool is_emulated() const { return context_->device.is_emulated; }
  Index peak_memory_bytes() const {
    const std::optional<Index> on_the_device = runtime_->peak_bytes();
    return on_the_device ? *on_the_device : peak_resident_bytes();
  }

  /// Of the products so far, on all cores, with their padding.
  double flops() const { return context_->flops; }
  void count_flops(double flops) const { context_->flops += flops; }
  /// Per second, on all cores. The first call measures it.
  /// It rises to what real work has `reached`: to measure again would take memory that a run now holds.
  double peak_flops(double reached = 0) const {
    if (context_->peak_flops == 0) context_->peak_flops = measure_peak();
    context_->peak_flops = std::max(context_->peak_flops, reached);
    return context_->peak_flops;
  }

  /// A run starts, whose first program should not also hold what prepared it.
  void reserve(Index /*bytes*/) const { start_recorded(); }
  void expect_uploads(std::span<const std::span<const std::byte>> /*uploads*/) const {}

  /// With `also`, which need be no tensor's.
  void start_recorded(const Array& also = {}) const {
    context_->remembered.clear();
    std::vector<Array> live;
    for (const auto& result : std::exchange(context_->results, {})) {
      if (const auto content = result.lock()) live.push_back(content->array);
    }
    if (also && also.count() > 0) live.push_back(also);
    runtime_->evaluate(live);
  }

  Tensor not_before(Tensor x, const Tensor& other) const {
    return result(after(x.release(), other.array()), x);
  }

  /// An op's result, rounded to `element`.
  Tensor result(Array x, Element element, const Shape& shape) const {
    x = reshape(cast(std::move(x), type_of(element)), {shape.rows(), shape.cols()});
    Tensor made(element, shape, {runtime_, std::move(x)});
    if (runtime_->traits().is_lazy && shape.elements() > 0) context_->results.push_back(made.watched());
    return made;
  }
  Tensor result(Array x, const Tensor& like) const {
    return result(std::move(x), like.element(), like.shape());
  }

  /// It waits for the device.
  std::vector<std::byte> bytes_of(const Array& x) const {
    std::vector<std::byte> bytes(x.form().bytes());
    start_recorded(x);
    if (!bytes.empty()) runtime_->download(x, bytes);
    return bytes;
  }

  /// `make()`, which the layers of a pass share. Nothing is remembered past
  /// `start_recorded`, so a program does not depend on what the last one had.
  template <class Make>
  Array remembered(const std::string& what, const Dims& key, const Make& make) const {
    auto& [known, value] = context_->remembered[what];
    if (!value || known != key) {
      value = make();
      known = key;
    }
    return value;
  }

  /// The tensor that is being read a piece at a time.
  struct Download {
    std::weak_ptr<ArrayData> source{};
    std::vector<std::byte> bytes{};
  };
  Download& last_download() const { return context_->download; }

 private:
  struct Context {
    DeviceInfo device;
    std::vector<std::weak_ptr<Tensor::Content>> results{};  // since the last `start_recorded`
    std::map<std::string, std::pair<Dims, Array>> remembered{};
    Download download{};
    double flops = 0, peak_flops = 0;
  };

  static Runtime& opened(const DeviceOptions& options) {
    require_runtime();
    return open_runtime(options.device, options.parallelism, options.emulates,
                        Kokkos::DefaultHostExecutionSpace().concurrency());
  }

  /// One large product on each core, timed together with reading one of its sums.
  double measure_peak() const {
    const Index size = is_emulated() ? 512 : 4096, cores = layout().cores, products = is_emulated() ? 1 : 8;
    const Type stored = is_emulated() ? Type::f32 : type();
    const Form square{stored, {size, size}};
    const Array right = upload(*runtime_, square, std::vector<std::byte>(square.bytes()));
    const Array rows =
        cast(upload(*runtime_, {cores * size, 1}, std::vector<std::int32_t>(cores * size)), stored);
    const Array left = broadcast(rows, {cores * size, size});  // ids are what is spread over the cores
    double best = 0;
    for (int round = 0; round < 3; ++round) {
      const auto start = std::chrono::steady_clock::now();
      Array x = left;
      for (Index product = 0; product < products; ++product)
        x = apply({Primitive::dot, x.form(), {x, right}, {0, 1}, 1});
      bytes_of(sum_of_all(cast(std::exchange(x, {}), Type::f32)));
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      best = std::max(best, 2.0 * size * size * size * cores * products / time.count());
    }
    return best;
  }

  Runtime* runtime_;
  Element element_;
  std::shared_ptr<Context> context_;
};

/// `x` + any addend, in `element`. Both are summed in f32.
inline ArrayTensor summed(const ArrayBackend& b, Array x, ArrayTensor addend, Element element,
                          const Shape& shape) {
  x = reshape(std::move(x), {shape.rows(), shape.cols()});
  if (addend) require_addend(shape, addend.shape());
  return b.result(plus(std::move(x), wide(std::move(addend))), element, shape);
}

}  // namespace lathe::detail::arrays
