// The GGUF writer, against a file of the gguf package (test/reference/make_gguf.py).
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/core/random.hpp>
#include <lathe/io/gguf.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/gguf_file.hpp"

namespace lathe::test::gguf_writer_test {
namespace {

using detail::GgufKeys;
using detail::GgufTensor;
using detail::GgufWriter;

TEST(GgufWriting, GivesThePackagesBytesInPiecesOfAnySize) {
  const fs::path reference = fixture("gguf/every-type.gguf");
  const GgufFile theirs(reference);
  GgufKeys keys;
  keys.add("general.architecture", "llama");
  keys.add("count", std::uint32_t{4'000'000'000});
  keys.add("real", 0.1F);
  keys.add("switch", true);
  keys.add("words", std::vector<std::string>{"Ġthe", "", "日本"});
  keys.add("integers", std::vector<std::int32_t>{1, -2});
  keys.add("reals", std::vector{0.5F});
  const Shape shape{15, 32};
  const std::vector<GgufTensor> tensors{{"vector", GgufType::f32, {3}},  {"f32", GgufType::f32, shape},
                                        {"f16", GgufType::f16, shape},   {"bf16", GgufType::bf16, shape},
                                        {"q8_0", GgufType::q8_0, shape}, {"q4_0", GgufType::q4_0, shape}};
  const TempDir scratch;
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    GgufWriter writer(scratch / "ours.gguf", keys, tensors);
    for (const GgufTensor& tensor : tensors) {
      for (std::string_view rest = theirs.tensors.at(tensor.name).bytes; !rest.empty();) {
        const std::size_t size = 1 + RandomKey(seed).below(rest.size(), rest.size());
        writer.write(rest.substr(0, size));
        rest.remove_prefix(size);
      }
    }
    writer.commit();
    EXPECT_EQ(file_text(scratch / "ours.gguf"), file_text(reference)) << seed;
  }
}

TEST(GgufWriting, LeavesTheOldFileUnlessEveryByteCame) {
  const TempDir scratch;
  const fs::path path = scratch.write("model.gguf", "old");
  {
    GgufWriter writer(path, {}, {{"bias", GgufType::f32, {2}}});
    writer.write("1234");
    EXPECT_THAT([&] { writer.write("56789"); }, fails_with("tensor bias has 8 bytes, got 9"));
    EXPECT_THAT([&] { writer.commit(); }, fails_with("tensor bias has 8 bytes, got 4"));
  }
  EXPECT_EQ(file_text(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

TEST(GgufWriting, RefusesWhatNoReaderWouldTake) {
  const TempDir scratch;
  const auto writing = [&](const std::vector<GgufTensor>& tensors) {
    return [&scratch, tensors] { GgufWriter(scratch / "model.gguf", {}, tensors).commit(); };
  };
  const GgufTensor vector{"vector", GgufType::f32, {2}};
  EXPECT_THAT(writing({vector, vector}), fails_with("vector is given twice"));
  EXPECT_THAT(writing({{"odd", GgufType::q4_0, {32, 33}}}), fails_with("no whole blocks of q4_0"));
  EXPECT_THAT(writing({{std::string(64, 'x'), GgufType::f32, {2}}}), fails_with("over 63 bytes"));
  EXPECT_TRUE(fs::is_empty(scratch.path()));
  GgufKeys keys;
  keys.add("key", true);
  EXPECT_THAT([&] { keys.add("key", false); }, fails_with("key is given twice"));
}

}  // namespace
}  // namespace lathe::test::gguf_writer_test
