// Checkpoints that bitsandbytes cut to four bits. A weight's codes are under its own name, and its scales,
// levels and settings are in tensors whose names continue it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/model/detail/nf4.hpp>
#include <lathe/model/detail/quantized_bytes.hpp>
#include <lathe/model/detail/stored_tensor.hpp>

namespace lathe::detail {

/// A sign, two bits of exponent and one of mantissa, as shares of the largest.
inline constexpr std::array<float, 16> fp4_levels{
    0, 1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5F,  1.0F / 6,  0.25F,
    0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F};

/// What config.json says of the weights.
struct BitsAndBytesConfig {
  std::string type;  // nf4 or fp4
  bool nests_scales;
  std::vector<std::string> skipped_modules;

  /// For when the weights, which have the last word, are not at hand.
  std::optional<QuantizedLayout> expected_layout(const std::string& linear_weight, Index elements) const {
    const auto covers = [dotted = '.' + linear_weight](const std::string& module) {
      return dotted.find('.' + module + '.') != std::string::npos;
    };
    if (std::ranges::any_of(skipped_modules, covers)) return std::nullopt;
    return QuantizedLayout{elements, nf4_block_shift, nests_scales ? ScaleForm::nested : ScaleForm::f32};
  }
};

/// Nothing for a model that is not quantised. Every other kind of quantisation is refused.
inline std::optional<BitsAndBytesConfig> read_bitsandbytes_config(const JsonFields& config) {
  if (!config.has("quantization_config")) return std::nullopt;
  const JsonFields fields = config.object("quantization_config");
  const char* advice =
      "; lathe reads only bitsandbytes' 4-bit weights, so use the model that is not quantised";
  // Early versions of transformers named no method.
  if (fields.has("quant_method") || !fields.has("load_in_4bit")) {
    if (const auto method = fields.get<std::string>("quant_method"); method != "bitsandbytes")
      fields.refuse("quant_method", cat("is ", describe_json(method), advice));
  }
  if (fields.get("load_in_8bit", false)) fields.refuse("load_in_8bit", cat("is set", advice));
  if (!fields.get("load_in_4bit", false)) fields.refuse("load_in_4bit", cat("is not set", advice));
  auto type = fields.get<std::string>("bnb_4bit_quant_type", "fp4");
  if (type != "nf4" && type != "fp4")
    fields.refuse("bnb_4bit_quant_type", cat("is ", describe_json(type), "; lathe has nf4 and fp4"));
  return BitsAndBytesConfig{std::move(type), fields.get("bnb_4bit_use_double_quant", false),
                            fields.get<std::vector<std::string>>("llm_int8_skip_modules", {})};
}

/// One quantised matrix of a checkpoint.
class PackedWeight {
 public:
  /// Whether `tensor` has any of the marks of one, so that a missing part is reported as such.
  static bool is_packed(const WeightFiles& files, const TensorInfo& tensor) {
    return std::ranges::any_of(std::array{".absmax", ".quant_map", ".quant_state.bitsandbytes__nf4",
                                          ".quant_state.bitsandbytes__fp4"},
                               [&](const char* part) { return files.find(tensor.name + part) != nullptr; });
  }

  /// Reads the settings, and checks every part's type and size against `shape`, which is (out, in).
  PackedWeight(const WeightFiles& files, std::string name, const Shape& shape, std::string type)
      : name_(std::move(name)), type_(std::move(type)) {
    const std::string state_of = ".quant_state.bitsandbytes__", other = type_ == "nf4" ? "fp4" : "nf4";
    if (files.find(name_ + state_of + other) != nullptr)
      refuse_tensor(files, name_,
                    cat("is ", other, ", but config.json's \"bnb_4bit_quant_type\" means ", type_));
    const JsonFields state = read_state(files, add_part(files, state_of + type_));
    if (const auto own = state.get<std::string>("quant_type"); own != type_)
      state.refuse("quant_type", cat("is ", describe_json(own), ", but config.json has ", type_));
    if (const auto sizes = state.get<std::vector<Index>>("shape"); !std::ranges::equal(sizes, shape.sizes()))
      state.refuse("shape", cat("is (", join(sizes), "), but the model's config needs ", shape));
    const auto block = state.get<std::uint32_t>("blocksize");
    if (!std::has_single_bit(block) || block < QuantizedLayout::min_block || block > max_block) {
      state.refuse("blocksize", cat("must be a power of two from ", QuantizedLayout::min_block, " to ",
                                    max_block, ", not ", block));
    }
    const bool is_nested = state.has("nested_offset") || files.find(name_ + ".nested_absmax") != nullptr;
    layout_ = {shape.elements(), std::countr_zero(block), is_nested ? ScaleForm::nested : ScaleForm::f32};

    require_bytes(files, *files.find(name_), ceil_div(layout_.elements, 2));  // of any dtype
    add_floats(files, ".quant_map", 16);
    if (!is_nested) {
      add_floats(files, ".absmax", layout_.blocks());
      return;
    }
    if (const auto group = state.get<Index>("nested_blocksize"); group != QuantizedLayout::group_blocks)
      state.refuse("nested_blocksize", cat("must be ", QuantizedLayout::group_blocks, ", not ", group));
    scale_offset_ = state.get<float>("nested_offset");
    const TensorInfo& scales = add_part(files, ".absmax");
    require_u8(files, scales);
    require_bytes(files, scales, layout_.blocks());
    add_floats(files, ".nested_quant_map", 256);
    add_floats(files, ".nested_absmax", layout_.groups());
  }

  const QuantizedLayout& layout() const { return layout_; }

  /// The names of the tensors beside the codes.
  const std::vector<std::string>& parts() const { return parts_; }

  void require_sound_values(const WeightFiles& files) const {
    for (const std::string& part : parts_) {
      const TensorInfo& tensor = *files.find(part);
      if (tensor.dtype == DType::u8) continue;
      for_each_piece(elements_of(tensor), [&](Index offset, std::span<float> piece) {
        files.read(part, offset, piece);
        require_finite(files, part, piece);
      });
    }
    // bitsandbytes decodes with its own table, so other levels would give another model here than there.
    std::array<float, 16> levels{};
    files.read(name_ + ".quant_map", 0, levels);
    const auto is_near = [](float a, float b) { return std::abs(a - b) <= 0x1p-9F; };  // bf16's rounding
    if (!std::ranges::equal(levels, type_ == "nf4" ? nf4_levels : fp4_levels, is_near))
      refuse_tensor(files, name_ + ".quant_map", cat("does not hold the levels of ", type_));
  }

  QuantizedBytes read(const WeightFiles& files) const {
    QuantizedBytes tensor(layout_);
    files.read_bytes(name_, std::as_writable_bytes(tensor.codes()));
    files.read(name_ + ".quant_map", 0, tensor.header().levels);
    if (layout_.scale_form == ScaleForm::nested) {
      files.read_bytes(name_ + ".absmax", std::as_writable_bytes(tensor.scales<std::uint8_t>()));
      files.read(name_ + ".nested_quant_map", 0, tensor.header().scale_levels);
      files.read(name_ + ".nested_absmax", 0, tensor.groups());
      tensor.header().scale_offset = scale_offset_;
    } else {
      files.read(name_ + ".absmax", 0, tensor.scales<float>());
    }
    return tensor;
  }

 private:
  static constexpr Index max_block = Index{1} << 30;
  static constexpr Index max_state_bytes = 1 << 16;

  static Index elements_of(const TensorInfo& tensor) {
    return static_cast<Index>(*tensor_bytes(tensor) / dtype_size(tensor.dtype));
  }

  static void require_u8(const WeightFiles& files, const TensorInfo& tensor) {
    if (tensor.dtype != DType::u8)
      refuse_tensor(files, tensor.name, cat("is ", dtype_name(tensor.dtype), "; it must be U8"));
  }

  static void require_bytes(const WeightFiles& files, const TensorInfo& tensor, Index count) {
    if (const auto bytes = static_cast<Index>(*tensor_bytes(tensor)); bytes != count)
      refuse_tensor(files, tensor.name, cat("has ", bytes, " bytes, but its quant_state needs ", count));
  }

  static JsonFields read_state(const WeightFiles& files, const TensorInfo& tensor) {
    require_u8(files, tensor);
    if (elements_of(tensor) > max_state_bytes)
      refuse_tensor(files, tensor.name,
                    cat("has ", elements_of(tensor), " bytes, too many for its settings"));
    std::string text(elements_of(tensor), '\0');
    files.read_bytes(tensor.name, std::as_writable_bytes(std::span(text)));
    const std::string where = place_of(files, tensor.name);
    return {parse_json(text, where), where};
  }

  const TensorInfo& add_part(const WeightFiles& files, const std::string& suffix) {
    const TensorInfo* tensor = files.find(name_ + suffix);
    if (tensor == nullptr)
      refuse_tensor(files, name_, cat("is quantised, but the weights lack the tensor ", name_, suffix));
    parts_.push_back(tensor->name);
    return *tensor;
  }

  void add_floats(const WeightFiles& files, const std::string& suffix, Index count) {
    const TensorInfo& tensor = add_part(files, suffix);
    float_element_of(files, tensor);
    if (elements_of(tensor) != count) {
      refuse_tensor(files, tensor.name,
                    cat("has ", elements_of(tensor), " elements, but its quant_state needs ", count));
    }
  }

  std::string name_, type_;
  std::vector<std::string> parts_;
  QuantizedLayout layout_;
  float scale_offset_ = 0;
};

}  // namespace lathe::detail
