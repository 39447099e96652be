// Gives the device its work, either at once or as graphs.
//
// For graphs, commands are written down in runs. A run that comes a second time is captured, and from then on
// it takes one launch. Runs are compared byte for byte, addresses included, so a replay can only do what the
// commands themselves would have done. The arena repeats its addresses for passes of one shape.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include <lathe/core/shape.hpp>

namespace lathe::detail {

// Without it, equal commands may differ in their padding, and then are not replayed.
#if __has_builtin(__builtin_clear_padding) && !defined(__CUDA_ARCH__)
inline constexpr bool clears_padding = true;
template <class Value>
void clear_padding(Value& value) {
  __builtin_clear_padding(&value);
}
#else
inline constexpr bool clears_padding = false;
template <class Value>
void clear_padding(Value& /*value*/) {}
#endif

/// A command is trivially copyable, and `command(vendor)` gives the compute stream its work.
template <class V>
class CommandQueue {
 public:
  /// Few enough that the device starts on a pass long before the host is through it.
  static constexpr Index run_commands = 128;

  explicit CommandQueue(V& vendor) : vendor_(vendor) {}

  template <class Command>
  void run_now(const Command& command) {
    flush();
    command(vendor_);
  }

  template <class Command>
  void record(Command command) {
    static_assert(std::is_trivially_copyable_v<Command>);
    clear_padding(command);
    append(&run_one<Command>);
    append(command);
    if (++commands_ == run_commands) flush();
  }

  /// Call it before anything else goes to the compute stream.
  void flush() {
    if (commands_ == 0) return;
    commands_ = 0;
    const std::string run = std::exchange(recorded_, {});
    if (++flushes_ % sweep_flushes == 0)
      std::erase_if(known_,
                    [&](const auto& entry) { return entry.second.last_seen < flushes_ - sweep_flushes; });

    const auto [entry, is_new] = known_.try_emplace(run);
    Known& known = entry->second;
    known.last_seen = flushes_;
    if (is_new) return run_all(run);  // which also loads its kernels and makes its plans
    if (!known.graph) known.graph = vendor_.capture([&] { run_all(run); });
    vendor_.replay(*known.graph);
  }

 private:
  static constexpr Index sweep_flushes = 1024;

  /// Returns the end of the command's bytes.
  using Runner = const char* (*)(V&, const char*);

  struct Known {
    std::optional<typename V::Graph> graph;
    Index last_seen = 0;
  };

  template <class Value>
  void append(const Value& value) {
    recorded_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  template <class Value>
  static Value read(const char* at) {
    std::array<char, sizeof(Value)> bytes{};
    std::memcpy(bytes.data(), at, bytes.size());
    return std::bit_cast<Value>(bytes);
  }

  template <class Command>
  static const char* run_one(V& vendor, const char* at) {
    read<Command>(at)(vendor);
    return at + sizeof(Command);
  }

  void run_all(const std::string& run) {
    for (const char* at = run.data(); at != run.data() + run.size();)
      at = read<Runner>(at)(vendor_, at + sizeof(Runner));
  }

  V& vendor_;
  std::string recorded_;
  Index commands_ = 0, flushes_ = 0;
  std::unordered_map<std::string, Known> known_;
};

}  // namespace lathe::detail
