// A GPU in use: the order of its work, the host's waits for it, and its memory.
#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <utility>

#include <Kokkos_Core.hpp>

#include <lathe/backend/gpu/command_queue.hpp>
#include <lathe/backend/gpu/links.hpp>
#include <lathe/backend/gpu/vendor.hpp>

namespace lathe::detail {

template <GpuVendor V>
class GpuDevice : public std::enable_shared_from_this<GpuDevice<V>> {
 public:
  using Event = typename V::Event;

  explicit GpuDevice(const DeviceOptions& options)
      : vendor_(options), replays_(options.replays_graphs && V::has_graphs) {}
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;

  /// For questions and plans, and never for work.
  V& vendor() { return vendor_; }
  /// For work that is no command. What was submitted comes before it.
  V& in_order() {
    queue_.flush();
    return vendor_;
  }
  Links<V>& links() { return links_; }

  /// A profiler waits for each kernel, which a capture does not allow.
  template <class Command>
  void submit(const Command& command) {
    if (replays_ && !Kokkos::Tools::profileLibraryLoaded()) return queue_.record(command);
    queue_.run_now(command);
  }

  Event mark(Stream stream) { return in_order().mark(stream); }

  void wait_on_host(const Event& event) {
    links_.require_no_failure();
    const auto start = std::chrono::steady_clock::now();
    vendor_.wait_on_host(event, [&] {
      links_.check(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    });
  }

  Arena::Memory allocate(Index bytes) {
    Arena::Memory memory = vendor_.allocate(bytes);
    if (memory) return freed_when_idle(std::move(memory));
    const DeviceInfo device = vendor_.describe();
    throw Error(cat("out of GPU memory: ", device.name, " refused ", bytes >> 20, " MiB more. Of its ",
                    device.memory_bytes >> 20, " MiB, lathe's tensors hold ", device.held_bytes >> 20,
                    " and ", (device.available_bytes - device.held_bytes) >> 20,
                    " are free. Lower max_memory or micro_batch_tokens, or end other programs on it"));
  }

  Arena::Memory allocate_pinned(Index bytes) {
    Arena::Memory memory = vendor_.allocate_pinned(bytes);
    if (!memory)
      throw Error(cat("out of memory: the system refused to pin ", bytes >> 20, " MiB for the GPU"));
    return freed_when_idle(std::move(memory));
  }

 private:
  Arena::Memory freed_when_idle(Arena::Memory memory) {
    std::byte* const start = memory.get();
    return {start, [self = this->shared_from_this(), owner = std::move(memory)](std::byte*) mutable {
              self->drain();
              owner.reset();
            }};
  }

  /// A device that has failed has nothing left to finish, and its next use reports the failure.
  void drain() noexcept {
    if (std::uncaught_exceptions() > 0) links_.drop();  // the other ranks may never come
    try {
      for (const Stream stream : all_streams) wait_on_host(mark(stream));
    } catch (const std::exception&) {
      links_.drop();
    }
  }

  V vendor_;
  CommandQueue<V> queue_{vendor_};
  Links<V> links_{vendor_};
  bool replays_;
};

}  // namespace lathe::detail
