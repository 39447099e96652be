// The input is a safetensors file. If it starts with a brace, it is given the length of its header first, so
// that an edit of the JSON need not mend that too.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <lathe/io/safetensors.hpp>

#include "fuzz/property.hpp"

namespace lathe::fuzz {
namespace {

struct ScratchFile {
  fs::path path = detail::temporary_beside(fs::temp_directory_path() / "fuzzed");

  ~ScratchFile() {
    std::error_code ignored;
    fs::remove(path, ignored);
  }
};

std::string with_length(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  const std::uint64_t length = input.rfind('}') + 1;
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(input);
}

void check(const std::string& bytes) {
  static const ScratchFile file;
  require(std::ofstream(file.path, std::ios::binary).write(bytes.data(), std::ssize(bytes)).flush().good(),
          "the scratch file is written");
  const auto weights = unless_refused(file.path.string(), [] { return WeightFiles::open_file(file.path); });
  if (!weights) return;

  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  const Json header = Json::parse(bytes.substr(sizeof length, length));  // nlohmann's own reading
  const std::string_view data = std::string_view(bytes).substr(sizeof length + length);
  std::size_t total = 0;
  for (const std::string& name : weights->names()) {
    const TensorInfo& tensor = *weights->find(name);
    const std::size_t size = detail::tensor_bytes(tensor).value();
    require(size <= data.size(), "a tensor fits in its file");
    std::string stored(size, '\0');
    weights->read_bytes(name, std::as_writable_bytes(std::span(stored)));
    require(stored == data.substr(header.at(name).at("data_offsets").at(0).get<std::size_t>(), size),
            "a tensor has the bytes at its offset");
    total += size;
    std::vector<float> values(size / dtype_size(tensor.dtype));
    const bool is_read = unless_refused(file.path.string(), [&] {
                           weights->read(name, 0, values);
                           return true;
                         }).has_value();
    require(is_read == (tensor.dtype == DType::f32 || tensor.dtype == DType::f16 ||
                        tensor.dtype == DType::bf16 || tensor.dtype == DType::u8),
            "exactly F32, F16, BF16 and U8 can be widened");
  }
  require(total == data.size(), "the tensors cover the data");
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  lathe::fuzz::check(lathe::fuzz::with_length(lathe::fuzz::as_text(data, size)));
  return 0;
}
