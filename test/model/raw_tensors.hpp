// Safetensors files as editable bytes, for tests that damage them or compare them bit for bit.
#pragma once

#include <cstring>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/io/safetensors.hpp>

namespace lathe::test {

struct RawTensor {
  DType dtype = DType::u8;
  std::vector<std::int64_t> shape{};
  std::string bytes{};

  static RawTensor of_text(const std::string& text) { return {DType::u8, {std::ssize(text)}, text}; }

  /// Keeps the first `count` elements, as a vector.
  void cut_to(std::int64_t count) {
    shape = {count};
    bytes.resize(count * dtype_size(dtype));
  }

  void set_first_float(float value) { std::memcpy(bytes.data(), &value, sizeof value); }
};

using RawTensors = std::map<std::string, RawTensor>;

inline RawTensors read_raw_tensors(const fs::path& file) {
  const auto files = WeightFiles::open_file(file);
  RawTensors tensors;
  for (const std::string& name : files.names()) {
    const TensorInfo& info = *files.find(name);
    RawTensor& tensor = tensors[name] = {info.dtype, info.shape, std::string(*detail::tensor_bytes(info), 0)};
    files.read_bytes(name, std::as_writable_bytes(std::span(tensor.bytes)));
  }
  return tensors;
}

inline void write_raw_tensors(const fs::path& file, const RawTensors& tensors) {
  std::vector<TensorInfo> infos;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    infos.push_back({name, tensor.dtype, tensor.shape});
    data += tensor.bytes;
  }
  write_file(file, detail::format_safetensors_header(infos, file.string()) + data);
}

}  // namespace lathe::test
