// A GPU's streams, played by the host, at the worst pace that their events allow. The compute stream does
// nothing until something waits for it. Work on the others spoils its destination at the earliest moment, and
// ends at the last. So a missing wait gives a wrong result every time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/memory.hpp>
#include <lathe/backend/gpu/launch.hpp>
#include <lathe/backend/gpu/tuning.hpp>
#include <lathe/backend/gpu/vendor.hpp>
#include <lathe/backend/kokkos/sort.hpp>

namespace lathe::test {

using detail::Stream;

/// A NaN in every float element.
inline constexpr int poison = 0xFF;

struct StreamCounts {
  Index host_waits = 0;  // that found the compute stream with work to do
  Index launches = 0, replays = 0;
  Index uploads_in_line = 0, uploads_beside = 0;  // bytes, on the compute and the transfer stream
  std::set<std::string> narrow_kernels{};         // that ran in no wide form
};

class SimulatedStreams {
 public:
  using Work = std::function<void()>;
  using Graph = std::shared_ptr<const std::vector<Work>>;
  struct Event {
    Stream stream = Stream::compute;
    Index position = 0;
  };

  static constexpr Index peak_gemm_size = 16;
  static constexpr bool has_graphs = true;
  static constexpr detail::OpTuning tuning = [] {
    detail::OpTuning small = detail::gpu_tuning;
    small.head_chunk_logits = 1;  // so that the tests' heads take several chunks
    return small;
  }();

  StreamCounts counts;
  bool warps_as_teams = false;  // the host runs a warp's lanes in turn, and so only a team's can race
  Index capacity = Index{1} << 40;
  std::optional<Stream> ignores_events;  // a planted fault

  DeviceInfo describe() const {
    return {.kind = "simulated",
            .name = "the host",
            .memory_bytes = capacity,
            .available_bytes = capacity,
            .held_bytes = held_};
  }

  /// Only a slab's start is poisoned, which is all that small tests reach.
  detail::Arena::Memory allocate(Index bytes) {
    if (held_ + bytes > capacity) return nullptr;
    held_ += bytes;
    const detail::Arena::Memory slab = detail::host_slab(bytes);
    std::memset(slab.get(), poison, std::min<Index>(bytes, 32 << 20));
    return {slab.get(), [this, bytes, slab](std::byte*) { held_ -= bytes; }};
  }

  detail::Arena::Memory allocate_pinned(Index bytes) {
    detail::Arena::Memory memory = detail::host_slab(bytes);
    pinned_.emplace_back(memory.get(), bytes);
    return memory;
  }

  void copy(Stream stream, void* to, const void* from, Index bytes) {
    const auto holds_source = [&](std::span<const std::byte> memory) {
      return std::less_equal<const void*>()(memory.data(), from) &&
             std::less<const void*>()(from, memory.data() + memory.size());
    };
    if (std::ranges::any_of(pinned_, holds_source))
      (stream == Stream::compute ? counts.uploads_in_line : counts.uploads_beside) += bytes;
    if (stream != Stream::compute) std::memset(to, poison, bytes);
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  }

  Event mark(Stream stream) {
    require_no_capture();
    return {stream, of(stream).done + std::ssize(of(stream).work)};
  }

  void wait(Stream stream, const Event& event) {
    require_no_capture();
    if (stream == ignores_events) return;
    if (stream != Stream::compute) return run_until(event);
    enqueue(stream, [this, event] { run_until(event); });
  }

  void wait_on_host(const Event& event, const Work& meanwhile) {
    meanwhile();
    if (event.stream == Stream::compute && of(event.stream).done < event.position) ++counts.host_waits;
    run_until(event);
  }

  Graph capture(const Work& work) {
    captured_.emplace();
    work();
    return std::make_shared<const std::vector<Work>>(std::exchange(captured_, std::nullopt).value());
  }

  void replay(const Graph& graph) {
    ++counts.replays;
    enqueue(Stream::compute, [graph] {
      for (const Work& work : *graph) work();
    });
  }

  template <class Grid, class Kernel>
  void launch(const char* label, Grid grid, const Kernel& kernel) {
    if constexpr (!requires { kernel.k; }) counts.narrow_kernels.insert(label);
    if constexpr (std::is_same_v<Grid, detail::Warps>) {
      if (warps_as_teams) return launch(label, detail::Teams{grid.rows, grid.width}, kernel);
    }
    compute([=] { detail::launch_on(Kokkos::DefaultHostExecutionSpace(), label, grid, kernel); });
  }

  void sort_by_key(detail::Arena& /*arena*/, std::int32_t* keys, std::int32_t* values, Index count) {
    compute([=] { thrust::stable_sort_by_key(thrust::host, keys, keys + count, values); });
  }
  void running_sum(detail::Arena& /*arena*/, std::int32_t* values, Index count) {
    compute([=] { thrust::inclusive_scan(thrust::host, values, values + count, values); });
  }

  void compute(Work work) {
    if (captured_) return captured_->push_back(std::move(work));
    ++counts.launches;
    enqueue(Stream::compute, std::move(work));
  }

  void enqueue(Stream stream, Work work) {
    require_no_capture();
    of(stream).work.push_back(std::move(work));
  }

 private:
  struct Queue {
    std::deque<Work> work;
    Index done = 0;
  };

  Queue& of(Stream stream) { return queues_.at(static_cast<std::size_t>(stream)); }

  void require_no_capture() const {
    if (captured_) throw Error("only kernels may be given while a graph is captured");
  }

  void run_until(const Event& event) {
    for (Queue& queue = of(event.stream); queue.done < event.position;) {
      const Work work = std::move(queue.work.front());
      queue.work.pop_front();
      ++queue.done;
      work();
    }
  }

  std::array<Queue, 3> queues_;
  std::optional<std::vector<Work>> captured_;
  std::vector<std::span<const std::byte>> pinned_;
  Index held_ = 0;
};

}  // namespace lathe::test
