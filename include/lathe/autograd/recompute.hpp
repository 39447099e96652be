// How much of the forward pass the backward pass computes again, in place of keeping it.
#pragma once

#include <array>
#include <string_view>

namespace lathe {

/// It trades time for memory, and changes no bit of a loss or a gradient.
enum class Recompute {
  none,   ///< keeps everything that a derivative needs
  cheap,  ///< computes the outputs of norms and activations again
  blocks  ///< also keeps only the input of each block of a Stack, and runs the block again
};

constexpr std::array<std::string_view, 3> value_names(Recompute /*tag*/) {
  return {"none", "cheap", "blocks"};
}

}  // namespace lathe
