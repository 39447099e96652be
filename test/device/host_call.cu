// Must not compile: it shows that tools/matrix would notice a kernel that calls host code.
#include <lathe/backend/gpu/launch.hpp>

float only_on_the_host(int column);

struct CallsTheHost {
  float* out;

  template <class Lanes>
  LATHE_KERNEL void operator()(lathe::Index /*row*/, const Lanes& lanes) const {
    lanes.each(1, [&](int c) { out[c] = only_on_the_host(c); });
  }
};

void launch() {
  launch_on(Kokkos::DefaultExecutionSpace(), "planted", lathe::detail::Teams{}, CallsTheHost{});
}
