// From a config to its family. A new family is a file beside this one, and a line here.
#pragma once

#include <string>

#include <lathe/model/gpt2.hpp>
#include <lathe/model/llama.hpp>
#include <lathe/model/network.hpp>

namespace lathe {

/// The parameters have shapes, but no values yet.
template <Backend B>
Network<B> make_network(const ModelConfig& config) {
  const auto type = config.get<std::string>("model_type");
  if (!config.get("is_causal", true))
    config.refuse("is_causal", "is false, and lathe has only causal attention");
  if (type == "llama") return Network<B>(Llama<B>(config));
  if (type == "gpt2") return Network<B>(Gpt2<B>(config));
  config.refuse("model_type",
                detail::cat("is '", type, "', an unsupported architecture; lathe has llama and gpt2"));
}

}  // namespace lathe
