// Scratch folders, and the files that tests read.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <system_error>

#include <gtest/gtest.h>

namespace lathe::test {

/// A file or folder under test/fixtures.
inline std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::path(LATHE_TEST_FIXTURES) / name;
}

/// A path under $LATHE_TEST_DATA, the folder that holds `data/` and `cases/`.
inline std::filesystem::path public_data(std::string_view name) {
  const char* root = std::getenv("LATHE_TEST_DATA");
  return std::filesystem::path(root != nullptr ? root : "") / name;
}

#define LATHE_SKIP_WITHOUT_PUBLIC_DATA()         \
  if (std::getenv("LATHE_TEST_DATA") == nullptr) \
  GTEST_SKIP() << "LATHE_TEST_DATA does not name a folder of public test data"

#define LATHE_SKIP_WITHOUT_HUB_MODELS()         \
  if (std::getenv("LATHE_TEST_HUB") == nullptr) \
  GTEST_SKIP() << "set LATHE_TEST_HUB=1 to let tests download GPT-2 and SmolLM2"

inline std::string file_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(file) << "cannot open " << path;
  return {std::istreambuf_iterator<char>(file), {}};
}

/// A new, empty folder that is removed with its owner.
class TempDir {
 public:
  TempDir() {
    std::string pattern = std::filesystem::temp_directory_path() / "lathe-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::system_error(errno, std::generic_category(), pattern);
    path_ = pattern;
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  std::filesystem::path write(std::string_view name, std::string_view content) const {
    auto file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << content;
    return file;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace lathe::test
