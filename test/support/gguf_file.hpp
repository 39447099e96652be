// Reads a GGUF file, with none of the code that writes one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/json.hpp>

namespace lathe::test {

class GgufFile {
 public:
  enum Type : std::int32_t { f32 = 0, f16 = 1, q4_0 = 2, q8_0 = 8, bf16 = 30 };

  struct Tensor {
    std::vector<std::int64_t> shape{};  // row-major
    std::int32_t type = f32;
    std::string bytes{};
  };

  Json keys = Json::object();
  std::map<std::string, Tensor> tensors;

  explicit GgufFile(const std::filesystem::path& path) : bytes_(read_file(path)) {
    if (take(4) != "GGUF" || number<std::uint32_t>() != 3)
      throw std::runtime_error(path.string() + " is not GGUF version 3");
    const auto tensor_count = number<std::size_t>();
    for (auto left = number<std::int64_t>(); left > 0; --left) {
      const std::string key = text();
      keys[key] = value(number<std::int32_t>());
    }
    std::map<std::string, std::size_t> offsets;
    while (offsets.size() < tensor_count) {
      const std::string name = text();
      Tensor& tensor = tensors[name];
      for (auto left = number<std::uint32_t>(); left > 0; --left)
        tensor.shape.insert(tensor.shape.begin(), number<std::int64_t>());
      tensor.type = number<std::int32_t>();
      offsets[name] = number<std::size_t>();
    }
    const std::map<std::int32_t, std::size_t> bytes_of_32{
        {f32, 128}, {f16, 64}, {q4_0, 18}, {q8_0, 34}, {bf16, 64}};
    const std::size_t data = (at_ + 31) / 32 * 32;
    for (auto& [name, tensor] : tensors) {
      std::size_t size = bytes_of_32.at(tensor.type);
      for (const std::int64_t length : tensor.shape) size *= length;
      at_ = data + offsets.at(name);
      tensor.bytes = take(size / 32);
    }
  }

  std::vector<float> floats(const std::string& name) const {
    const Tensor& tensor = tensors.at(name);
    if (tensor.type != f32) throw std::runtime_error(name + " is not f32");
    std::vector<float> values(tensor.bytes.size() / sizeof(float));
    tensor.bytes.copy(reinterpret_cast<char*>(values.data()), tensor.bytes.size());
    return values;
  }

 private:
  std::string_view take(std::size_t size) {
    at_ += size;
    if (at_ > bytes_.size()) throw std::runtime_error("the GGUF is cut short");
    return std::string_view(bytes_).substr(at_ - size, size);
  }

  template <class Number>
  Number number() {
    Number result{};
    take(sizeof result).copy(reinterpret_cast<char*>(&result), sizeof result);
    return result;
  }

  std::string text() { return std::string(take(number<std::uint64_t>())); }

  /// Null for the kinds of number that no test needs.
  Json value(std::int32_t type) {
    constexpr std::int32_t unsigned_32 = 4, signed_32 = 5, real = 6, boolean = 7, string = 8, array = 9;
    constexpr std::array<std::size_t, 13> sizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    if (type == unsigned_32) return number<std::uint32_t>();
    if (type == signed_32) return number<std::int32_t>();
    if (type == real) return number<float>();
    if (type == boolean) return number<char>() != 0;
    if (type == string) return text();
    if (type != array) {
      take(sizes.at(type));
      return nullptr;
    }
    const auto item_type = number<std::int32_t>();
    Json items = Json::array();
    for (auto left = number<std::uint64_t>(); left > 0; --left) items.push_back(value(item_type));
    return items;
  }

  std::string bytes_;
  std::size_t at_ = 0;
};

}  // namespace lathe::test
