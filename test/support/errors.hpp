#pragma once

#include <string>

#include <gmock/gmock.h>

#include <lathe/core/error.hpp>

namespace lathe::test {

/// Matches a callable that throws an InputError whose message holds every one of `parts`.
template <class... Parts>
auto refuses_with(const Parts&... parts) {
  return testing::ThrowsMessage<InputError>(testing::AllOf(testing::HasSubstr(std::string(parts))...));
}

/// The same for any Error.
template <class... Parts>
auto fails_with(const Parts&... parts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(std::string(parts))...));
}

}  // namespace lathe::test
