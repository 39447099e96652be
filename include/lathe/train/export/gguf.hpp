// A model, or its LoRA alone, as the GGUF file that llama.cpp loads.
#pragma once

#include <algorithm>
#include <cctype>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/io/gguf.hpp>
#include <lathe/text/utf8.hpp>
#include <lathe/train/export/gguf/family.hpp>
#include <lathe/train/export/gguf/tensor_list.hpp>
#include <lathe/train/export/gguf/vocabulary.hpp>
#include <lathe/train/export/source.hpp>

namespace lathe::detail {

inline void add_model_name(GgufKeys& keys, const std::string& model) {
  const fs::path path = fs::absolute(model).lexically_normal();
  const std::string name = (path.has_filename() ? path : path.parent_path()).filename().string();
  // llama.cpp changes the tokenizer of a model with one of these names.
  const auto mentions = [&](std::string_view word) {
    return !std::ranges::search(name, word, {}, [](unsigned char letter) {
              return std::tolower(letter);
            }).empty();
  };
  if (!first_invalid_utf8(name) && !mentions("phi3") && !mentions("phi-3")) keys.add("general.name", name);
}

inline const GgufModule& module_of(const GgufFamily& family, const ExportTensor& tensor) {
  const auto module = family.modules.find(tensor.name.substr(0, tensor.name.rfind('.')));
  if (module == family.modules.end())
    throw Error(cat("GGUF: tensor ", tensor.name, " has no name in llama.cpp"));
  return module->second;
}

/// (out, in), for a matrix.
inline Shape gguf_shape(const ExportTensor& tensor) {
  return tensor.is_transposed() ? Shape{tensor.shape.cols(), tensor.shape.rows()} : tensor.shape;
}

/// The merged model. A file that was at `path` stays as it was if this throws.
inline void write_gguf(const ExportSource& source, const fs::path& path, GgufType type, const Log& log) {
  GgufFamily family(source.config);
  GgufKeys keys = family.keys;
  keys.add("general.type", "model");
  add_model_name(keys, source.name);
  if (source.codec) {
    GgufVocabulary::add(keys, *source.codec, vocabulary_of(source.config), source.name, log);
  } else {
    keys.add("tokenizer.ggml.model", "none");
    log(cat(source.name, " has no tokenizer, so llama.cpp will take only token ids for it, and no text"));
  }
  for (const std::string& note : family.notes) log(note);

  GgufTensorList tensors(source.name);
  if (!family.rope_divisors.empty()) {
    tensors.add({.tensor = {"rope_freqs.weight", GgufType::f32, {std::ssize(family.rope_divisors)}},
                 .read = [&](const auto& sink) { sink(family.rope_divisors); }});
  }
  const std::string head = source.find("lm_head.weight") != nullptr ? "output" : "token_embd";
  for (const ExportTensor& tensor : source.tensors) {
    const GgufModule& module = module_of(family, tensor);
    const bool is_bias = tensor.name.ends_with(".bias");
    // llama.cpp's own tools spare these two as well: four bits in the head cost the most of any matrix.
    const GgufType own_type = module.name == "position_embd"                  ? GgufType::f32
                              : module.name == head && type == GgufType::q4_0 ? GgufType::q8_0
                                                                              : type;
    const auto read = [&source, &tensor, heads = std::max<Index>(module.paired_rows, 1)](const auto& sink) {
      source.read(tensor, Layout::out_by_in)
          .for_each_piece([&](Index, std::span<float> rows) { sink(rows); }, heads);
    };
    tensors.add({.tensor = {cat(module.name, is_bias ? ".bias" : ".weight"), own_type, gguf_shape(tensor)},
                 .read = read,
                 .paired_rows = module.paired_rows,
                 .factor = is_bias ? module.bias_factor : module.weight_factor});
  }
  tensors.write(path, std::move(keys), type, log);
}

inline void require_fit_for_gguf_adapter(const ExportSource& source, const ExportTensor& tensor,
                                         const GgufModule& module) {
  const bool is_table = module.name == "token_embd" || module.name == "output";
  const char* fault = tensor.is_changed_beyond_lora()   ? "replaces all or part of "
                      : !tensor.has_lora()              ? nullptr
                      : module.name == "position_embd"  ? "has a LoRA on the positions, "
                      : is_table && source.base_is_tied ? "has a LoRA on one of two tied tables, "
                                                        : nullptr;
  if (fault == nullptr) return;
  throw InputError(cat("the adapter ", fault, tensor.name,
                       ", which llama.cpp's --lora cannot apply; export the merged model instead"));
}

/// The adapter, for llama.cpp's --lora on a GGUF of its base model.
inline void write_gguf_adapter(const ExportSource& source, const fs::path& path, GgufType type,
                               const Log& log) {
  const GgufFamily family(source.config);
  GgufTensorList tensors(source.name);
  float alpha = 0;  // the same in every layer
  for (const ExportTensor& tensor : source.tensors) {
    const GgufModule& module = module_of(family, tensor);
    require_fit_for_gguf_adapter(source, tensor, module);
    if (!tensor.has_lora()) continue;
    const StoredLora& lora = *tensor.origin.lora;
    const Index rank = source.adapter->find(lora.a)->shape.front();
    alpha = lora.scale * static_cast<float>(rank);  // llama.cpp divides it by the rank, for rsLoRA too
    const Shape shape = gguf_shape(tensor);
    const auto read_a = [&source, &lora, rank](const auto& sink) {
      std::vector<float> a = read_whole_tensor(*source.adapter, lora.a);
      if (lora.is_lookup) a = transposed_matrix(a, rank);  // a token picks a row
      sink(a);
    };
    const auto read_b = [&source, &lora](const auto& sink) {
      std::vector<float> b = read_whole_tensor(*source.adapter, lora.b);
      sink(b);
    };
    tensors.add({.tensor = {cat(module.name, ".weight.lora_a"), type,
                            lora.is_lookup ? Shape{shape.rows(), rank} : Shape{rank, shape.cols()}},
                 .read = read_a});
    tensors.add({.tensor = {cat(module.name, ".weight.lora_b"),
                            type,
                            {lora.is_lookup ? shape.cols() : shape.rows(), rank}},
                 .read = read_b,
                 .paired_rows = module.paired_rows,
                 .factor = module.weight_factor});
  }
  if (alpha == 0) throw InputError(cat(source.name, ": has no LoRA to export as a GGUF adapter"));

  GgufKeys keys;
  keys.add("general.architecture", family.architecture);
  keys.add("general.type", "adapter");
  keys.add("adapter.type", "lora");
  keys.add("adapter.lora.alpha", alpha);
  if (source.codec && source.codec->has_own_template()) {
    add_chat_templates(keys, *source.codec);
    log("llama.cpp takes the chat template from the base model; if training used another, pass the adapter's "
        "chat_template.jinja as --chat-template-file");
  }
  tensors.write(path, std::move(keys), type, log);
}

}  // namespace lathe::detail
