// What a saved model or adapter holds.
#pragma once

#include <string_view>
#include <vector>

#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/dtype.hpp>
#include <lathe/io/json.hpp>
#include <lathe/model/detail/peft.hpp>
#include <lathe/model/detail/recipe.hpp>

namespace lathe::detail {

inline std::string_view weights_file_of(const NetworkRecipe& recipe) {
  return recipe.lora ? adapter_weights_file : single_weights_file;
}

/// The tensors of that file, under their names there. All that train are among them. An adapter may also have
/// frozen ones, and one parameter under two names.
template <Backend B>
std::vector<nn::NamedParameter<B>> stored_parameters(const Network<B>& network, const NetworkRecipe& recipe) {
  return recipe.lora ? adapter_parameters(network, recipe) : network.named_parameters();
}

/// transformers 5 reads the first key, and 4 the second.
inline Json with_dtype(Json config, DType dtype) {
  config["dtype"] = config["torch_dtype"] = dtype == DType::bf16  ? "bfloat16"
                                            : dtype == DType::f16 ? "float16"
                                                                  : "float32";
  return config;
}

}  // namespace lathe::detail
