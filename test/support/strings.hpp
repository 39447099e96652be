#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lathe::test {

inline std::string repeated(std::string_view text, std::size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

}  // namespace lathe::test
