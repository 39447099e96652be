#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/core/random.hpp>
#include <lathe/io/safetensors.hpp>

#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test::safetensors_test {
namespace {

using detail::cat;
using testing::Each;
using testing::ElementsAre;

// As in test/reference/make_safetensors.py.
std::vector<float> reference_values() {
  return {0, -1.5F, 0.1F, 1.00390625F, 1.01171875F, 1.00048828125F, 1e-6F, 70000};
}

std::vector<float> read(const WeightFiles& weights, const std::string& name, std::size_t count,
                        std::int64_t first = 0) {
  std::vector<float> values(count);
  weights.read(name, first, values);
  return values;
}

TEST(Safetensors, ReadsWhatPythonWrote) {
  const auto floats = WeightFiles::open_file(fixture("safetensors/floats.safetensors"));
  const auto mixed = WeightFiles::open_file(fixture("safetensors/mixed.safetensors"));
  EXPECT_THAT(floats.names(), ElementsAre("bf16", "empty", "f16", "f32", "scalar"));
  EXPECT_THAT(floats.find("bf16")->shape, ElementsAre(4, 2));
  EXPECT_EQ(floats.find("absent"), nullptr);
  EXPECT_EQ(read(floats, "f32", 8), reference_values());
  EXPECT_EQ(read(floats, "bf16", 8), read(mixed, "bf16_widened", 8));
  EXPECT_EQ(read(floats, "f16", 5, 3), read(mixed, "f16_widened", 5, 3));
  EXPECT_THAT(read(floats, "scalar", 1), ElementsAre(7));
  EXPECT_NO_THROW(read(floats, "empty", 0));
  EXPECT_EQ(mixed.find("mask")->dtype, DType::boolean);

  EXPECT_THAT([&] { read(mixed, "positions", 3); }, refuses_with("positions is I64", "F32, BF16 or F16"));
  EXPECT_THAT([&] { read(mixed, "absent", 1); }, refuses_with("mixed.safetensors", "no tensor absent"));
  EXPECT_THROW(read(floats, "f32", 8, 1), Error);
  EXPECT_THROW(read(floats, "f32", 1, -1), Error);
}

TEST(Safetensors, WritesTheBytesThatPythonWrites) {
  const TempDir folder;
  SafetensorsWriter writer(folder / "out", {{"empty", DType::f32, {0, 3}},
                                            {"f32", DType::f32, {2, 4}},
                                            {"scalar", DType::f32, {}},
                                            {"bf16", DType::bf16, {4, 2}},
                                            {"f16", DType::f16, {8}}});
  for (const auto& values : {reference_values(), {7}, reference_values(), reference_values()})
    writer.append(values);
  writer.commit();
  EXPECT_EQ(file_text(folder / "out"), file_text(fixture("safetensors/floats.safetensors")));
}

TEST(Safetensors, RoundTripsInPiecesOfAnySize) {
  const TempDir folder;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const RandomKey key(seed);
    std::vector<TensorInfo> tensors;
    std::vector<float> values;  // small integers, which every dtype holds exactly
    for (int i = 0; i < 5; ++i) {
      const auto size = static_cast<std::int64_t>(key.below(i == 2 ? 200'000 : 70, i));
      tensors.push_back({cat("tensor", i), static_cast<DType>((seed + i) % 3), {size}});
      for (std::int64_t j = 0; j < size; ++j)
        values.push_back(static_cast<float>(key.below(256, values.size())));
    }
    SafetensorsWriter writer(folder / "out", tensors);
    for (std::span<const float> rest = values; !rest.empty();) {
      const std::size_t count =
          std::min<std::size_t>(rest.size(), 1 + key.below(seed < 3 ? 100 : 150'000, rest.size()));
      writer.append(rest.first(count));
      rest = rest.subspan(count);
    }
    writer.commit();

    const auto weights = WeightFiles::open_file(folder / "out");
    std::vector<float> again;
    for (const TensorInfo& tensor : tensors) {
      const auto part = read(weights, tensor.name, tensor.shape[0]);
      again.insert(again.end(), part.begin(), part.end());
    }
    ASSERT_EQ(again, values) << "seed " << seed;
  }
}

TEST(Safetensors, WriterLeavesNoFileWhenMisused) {
  const TempDir folder;
  const auto writing = [&](const std::vector<TensorInfo>& tensors, std::size_t count) {
    return [&folder, tensors, count] {
      SafetensorsWriter writer(folder / "out", tensors);
      writer.append(std::vector<float>(count));
      writer.commit();
    };
  };
  const TensorInfo pair{"a", DType::f32, {2}};
  EXPECT_THAT(writing({pair}, 1), fails_with("a still lacks 1"));
  EXPECT_THAT(writing({pair}, 3), fails_with("1 more"));
  EXPECT_THAT(writing({pair, pair}, 4), fails_with("used twice"));
  EXPECT_THAT(writing({{"a", DType::i64, {1}}}, 1), fails_with("I64"));
  EXPECT_THAT(writing({{"a", DType::f32, {-1}}}, 0), fails_with("impossible shape"));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

class DamagedFile : public testing::Test {
 protected:
  auto opening(const std::string& bytes) const {
    return [path = folder_.write("bad.safetensors", bytes)] { WeightFiles::open_file(path); };
  }

  static std::string length_field(std::uint64_t length) {
    return {reinterpret_cast<const char*>(&length), 8};
  }

  auto opening(const std::string& entries, std::size_t data_bytes) const {
    return opening(length_field(entries.size() + 2) + '{' + entries + '}' + std::string(data_bytes, '\0'));
  }

  static std::string entry(const char* name, const char* shape, const char* offsets,
                           const char* dtype = "F32") {
    return cat('"', name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets,
               '}');
  }

  TempDir folder_;
  std::string good_ = file_text(fixture("safetensors/floats.safetensors"));
};

TEST_F(DamagedFile, IsCalledCutOffAtEveryLength) {
  for (std::size_t size = 0; size < good_.size(); ++size)
    ASSERT_THAT(opening(good_.substr(0, size)), refuses_with("bad.safetensors", "cut off")) << size;
}

TEST_F(DamagedFile, IsRecognisedAsSomethingElse) {
  EXPECT_THAT(opening("version https://git-lfs.github.com/spec/v1\noid sha256:"),
              refuses_with("git lfs pull"));
  EXPECT_THAT(opening("PK\3\4 archive/data.pkl"), refuses_with("PyTorch pickle"));
  EXPECT_THAT(opening("<!DOCTYPE html>"), refuses_with("not a safetensors file"));
  EXPECT_THAT(opening(length_field(~std::uint64_t{0}) + "{}"), refuses_with("limit of 100000000"));
}

TEST_F(DamagedFile, HasItsHeaderChecked) {
  const std::string first = entry("a", "[1]", "[0,4]");
  EXPECT_NO_THROW(opening(first, 4)());
  EXPECT_THAT(opening(first, 5), refuses_with("1 bytes after"));
  EXPECT_THAT(opening(first + ',' + first, 4), refuses_with("\"a\" appears twice"));
  EXPECT_THAT(opening(first + ',' + entry("b", "[1]", "[2,6]"), 6), refuses_with("b overlaps"));
  EXPECT_THAT(opening(first + ',' + entry("b", "[1]", "[8,12]"), 12), refuses_with("hole of 4 bytes"));
  EXPECT_THAT(opening(entry("a", "[2]", "[0,4]"), 4), refuses_with("tensor a", "need 8"));
  EXPECT_THAT(opening(entry("a", "[-1]", "[0,4]"), 4), refuses_with("negative"));
  EXPECT_THAT(opening(entry("a", "[4294967296,4294967296]", "[0,0]"), 0), refuses_with("too large"));
  EXPECT_THAT(opening(entry("a", "[1]", "[4,0]"), 4), refuses_with("[begin, end]"));
  EXPECT_THAT(opening(entry("a", "[1]", "[0]"), 4), refuses_with("[begin, end]"));
  EXPECT_THAT(opening(entry("a", "1", "[0,4]"), 4), refuses_with("\"shape\" must be a list"));
  EXPECT_THAT(opening(entry("a", "[1]", "[0,4]", "F33"), 4), refuses_with("F33"));
  EXPECT_THAT(opening(R"("a":3)", 0), refuses_with("tensor a", "object"));
  EXPECT_THAT(opening(R"("__metadata__":{"step":3})", 0), refuses_with("object of strings"));
  EXPECT_THAT(opening(R"("a":)", 0), refuses_with("header: invalid JSON"));
}

TEST_F(DamagedFile, IsReadOrRefusedWhicheverByteChanges) {
  const RandomKey key(1);
  int refused = 0;
  for (std::size_t place = 0; place < good_.size(); ++place) {
    std::string bytes = good_;
    bytes[place] = static_cast<char>(key.bits(place));
    try {
      opening(bytes)();
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 250);
}

class ModelFolder : public testing::Test {
 protected:
  ModelFolder() { fs::copy(fixture("safetensors/sharded"), folder_.path()); }

  auto opening() const {
    return [this] { WeightFiles::open_model(folder_.path()); };
  }

  auto opening_with(const std::string& weight_map) const {
    folder_.write("model.safetensors.index.json", cat(R"({"weight_map":)", weight_map, '}'));
    return opening();
  }

  TempDir folder_;
};

TEST_F(ModelFolder, OpensShards) {
  const auto weights = WeightFiles::open_model(folder_.path());
  EXPECT_EQ(weights.names().size(), 3);
  for (int i = 0; i < 3; ++i) EXPECT_THAT(read(weights, cat("layers.", i, ".weight"), 4), Each(i));
  EXPECT_EQ(weights.path_of("layers.2.weight").filename(), "model-00002-of-00002.safetensors");
}

TEST_F(ModelFolder, PrefersASingleFileAsTransformersDoes) {
  fs::copy(fixture("safetensors/floats.safetensors"), folder_ / "model.safetensors");
  EXPECT_NE(WeightFiles::open_model(folder_.path()).find("scalar"), nullptr);
}

TEST_F(ModelFolder, NamesAMissingShard) {
  fs::remove(folder_ / "model-00002-of-00002.safetensors");
  EXPECT_THAT(opening(), refuses_with("model-00002-of-00002.safetensors", "missing"));
}

TEST_F(ModelFolder, FollowsNoLinkOutOfTheFolder) {
  const TempDir outside;
  const auto move_out = [&](const char* name) {
    fs::rename(folder_ / name, outside / name);
    fs::create_symlink(outside / name, folder_ / name);
    EXPECT_THAT(opening(), refuses_with(name, "outside its folder"));
  };
  move_out("model-00002-of-00002.safetensors");
  move_out("model.safetensors.index.json");
  fs::create_directory_symlink(outside.path(), folder_ / "sub");
  fs::remove(folder_ / "model.safetensors.index.json");
  EXPECT_THAT(opening_with(R"({"layers.2.weight":"sub/model-00002-of-00002.safetensors"})"),
              refuses_with("outside its folder"));
  fs::copy(fixture("safetensors/floats.safetensors"), folder_ / "model.safetensors");
  move_out("model.safetensors");
}

TEST_F(ModelFolder, ChecksTheIndex) {
  for (const char* shard : {R"("../a")", R"("/a")", R"("b/../../a")", R"("")", R"("a\u0000b")", "3"})
    EXPECT_THAT(opening_with(cat(R"({"a":)", shard, '}')), refuses_with("inside the model's folder"))
        << shard;
  EXPECT_THAT(opening_with("{}"), refuses_with("no tensors"));
  EXPECT_THAT(opening_with("[]"), refuses_with("weight_map", "object"));
  EXPECT_THAT(opening_with(R"({"a":"model-00001-of-00002.safetensors"})"),
              refuses_with("tensor a", "lacks it"));
  fs::copy(folder_ / "model-00001-of-00002.safetensors", folder_ / "copy");
  EXPECT_THAT(
      opening_with(R"({"layers.0.weight":"model-00001-of-00002.safetensors","layers.1.weight":"copy"})"),
      refuses_with("is also in"));
}

TEST_F(ModelFolder, SaysWhyThereAreNoWeights) {
  fs::remove(folder_ / "model.safetensors.index.json");
  EXPECT_THAT(opening(), refuses_with("has no weights"));
  folder_.write("pytorch_model.bin", "PK");
  EXPECT_THAT(opening(), refuses_with("pytorch_model.bin", "only safetensors"));
  EXPECT_THAT([&] { WeightFiles::open_model(folder_ / "absent"); }, refuses_with("no such folder"));
}

TEST(SafetensorsBytes, AreWrittenFromFloatsAndReadAsFloats) {
  const TempDir scratch;
  SafetensorsWriter writer(scratch / "codes.safetensors", {{"codes", DType::u8, {3}}});
  EXPECT_THROW(writer.append(std::vector<float>{256}), Error);
  writer.append(std::vector<float>{0, 7, 255});
  writer.commit();
  EXPECT_TRUE(file_text(scratch / "codes.safetensors").ends_with(std::string_view("\0\7\xFF", 3)));
  EXPECT_THAT(read(WeightFiles::open_file(scratch / "codes.safetensors"), "codes", 3),
              ElementsAre(0, 7, 255));
}

}  // namespace
}  // namespace lathe::test::safetensors_test
