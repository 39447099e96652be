#pragma once

#include <cstdlib>
#include <map>
#include <optional>
#include <string>

namespace lathe::test {

/// Changes environment variables until it is destroyed.
class ScopedEnvironment {
 public:
  ~ScopedEnvironment() {
    for (const auto& [name, value] : originals_) apply(name, value);
  }

  void set(const std::string& name, const std::optional<std::string>& value) {
    const char* original = std::getenv(name.c_str());
    originals_.try_emplace(name, original != nullptr ? std::optional<std::string>(original) : std::nullopt);
    apply(name, value);
  }

 private:
  static void apply(const std::string& name, const std::optional<std::string>& value) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  std::map<std::string, std::optional<std::string>> originals_;
};

}  // namespace lathe::test
