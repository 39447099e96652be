// The setting that an unknown name probably means.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <lathe/core/suggest.hpp>

#include "setting.hpp"

namespace cli {

/// By other trainers' name for it, as a slip of the finger, as part of a longer name, or else by spelling.
inline std::string nearest_setting(const std::string& name, const std::vector<Setting>& settings) {
  static const std::map<std::string_view, std::string_view> elsewhere{
      {"attn_implementation", "attn_impl"},
      {"base_model", "model"},
      {"bf16", "precision"},
      {"block_size", "max_length"},
      {"cutoff_len", "max_length"},
      {"dataset_name", "data"},
      {"dtype", "precision"},
      {"effective_batch_size", "global_batch_size"},
      {"eval_dataset", "eval_data"},
      {"eval_interval", "eval_steps"},
      {"evaluation_strategy", "eval_strategy"},
      {"finetuning_type", "method"},
      {"fp16", "precision"},
      {"global_train_batch_size", "global_batch_size"},
      {"gradient_checkpointing", "recompute"},
      {"load_in_4bit", "quantization"},
      {"lora_rank", "lora_r"},
      {"lr", "learning_rate"},
      {"max_batch_len", "micro_batch_tokens"},
      {"max_seq_len", "max_length"},
      {"max_seq_length", "max_length"},
      {"micro_batch_size", "per_device_train_batch_size"},
      {"num_epochs", "num_train_epochs"},
      {"optimizer", "optim"},
      {"resume_from_checkpoint", "resume"},
      {"sample_packing", "packing"},
      {"sequence_len", "max_length"},
      {"torch_dtype", "precision"},
      {"train_file", "data"},
      {"train_on_inputs", "train_on"},
      {"use_peft", "method"},
      {"validation_file", "eval_data"}};
  constexpr std::size_t longest_name = 100;
  const std::string wrong = name.substr(0, longest_name);
  if (const auto hint = elsewhere.find(wrong);
      hint != elsewhere.end() && find_named(settings, hint->second) != nullptr) {
    return std::string(hint->second);
  }

  std::vector<std::string> known, related;
  for (const Setting& setting : settings) {
    known.push_back(setting.name);
    const bool is_part = setting.name.find(wrong) != std::string::npos || wrong.starts_with(setting.name);
    if (is_part && wrong.size() > 2) related.push_back(setting.name);
  }
  std::string nearest = lathe::nearest_name(wrong, known);
  const bool is_slip = nearest.size() + 1 >= wrong.size() && nearest.size() <= wrong.size() + 1 &&
                       nearest.starts_with(wrong.substr(0, 2));
  return is_slip || related.empty() ? nearest : related.front();
}

}  // namespace cli
