// Which GPUs the process can use, or why there is none.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <vector>

#include <lathe/backend/gpu/native/status.hpp>

namespace lathe::detail::native {

/// What lathe has allocated on the current device.
inline std::atomic<Index> held_bytes = 0;

inline std::string driver_text() {
  int version = 0;
  check(LATHE_GPU_API(DriverGetVersion)(&version), "asking for the driver's version");
  return version == 0 ? "" : cat(runtime_name, ' ', version_text(version));
}

/// Empty if there is a GPU. It starts nothing on one.
inline std::string why_no_device() {
  int count = 0;
  const Status status = LATHE_GPU_API(GetDeviceCount)(&count);
  if (status == LATHE_GPU_API(Success) && count > 0) return {};
  forget_failure();
  if (status == LATHE_GPU_API(Success) || status == LATHE_GPU_API(ErrorNoDevice)) {
    return cat("the driver shows no ", maker, " GPU; check ", visible_devices,
               ", and that a container was started with its GPUs");
  }
  int version = 0;
  if (LATHE_GPU_API(DriverGetVersion)(&version) != LATHE_GPU_API(Success) || version == 0)
    return cat("no ", maker, " driver is loaded; install one, or start the container with its GPUs");
  if (status == LATHE_GPU_API(ErrorInsufficientDriver)) {
    return cat("the driver is for ", runtime_name, ' ', version_text(version),
               ", which is older than this program's; update it");
  }
  return cat(runtime_name, " cannot start: ", LATHE_GPU_API(GetErrorString)(status));
}

inline int current_device() {
  int device = 0;
  check(LATHE_GPU_API(GetDevice)(&device), "asking for the current device");
  return device;
}

inline Properties properties_of(int number) {
  Properties properties{};
  check(LATHE_GPU_API(GetDeviceProperties)(&properties, number), "asking for a device's properties");
  return properties;
}

/// Asking what is free takes memory on a device, so only the current one is asked.
inline DeviceInfo describe_device(int number) {
  const Properties properties = properties_of(number);
  const auto installed = static_cast<Index>(properties.totalGlobalMem);
  DeviceInfo device{.kind = kind,
                    .name = properties.name,
                    .memory_bytes = installed,
                    .available_bytes = installed,
                    .available_reason = "installed",
                    .driver = driver_text()};
  describe_architecture(device, properties);
  if (number != current_device()) return device;
  std::size_t unused = 0, all = 0;
  check(LATHE_GPU_API(MemGetInfo)(&unused, &all), "asking for the free memory");
  device.held_bytes = held_bytes;
  device.available_bytes = static_cast<Index>(unused) + device.held_bytes;
  device.available_reason = "free on the device";
  return device;
}

/// The current one comes first. Kokkos makes that a rank's own, by its number on the machine.
inline std::vector<DeviceInfo> describe_devices() {
  int count = 0;
  check(LATHE_GPU_API(GetDeviceCount)(&count), "counting the devices");
  std::vector<DeviceInfo> devices;
  for (int step = 0; step < count; ++step)
    devices.push_back(describe_device((current_device() + step) % count));
  return devices;
}

}  // namespace lathe::detail::native
