#pragma once

#include <array>
#include <string_view>

namespace lathe {

/// Which turns of a chat count in the loss.
enum class TrainOn {
  assistant,  ///< every answer
  last,       ///< the last answer alone
  all,        ///< every token, prompts and role headers included
};

constexpr std::array<std::string_view, 3> value_names(TrainOn /*tag*/) {
  return {"assistant", "last", "all"};
}

}  // namespace lathe
