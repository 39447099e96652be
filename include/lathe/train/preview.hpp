// What training would see, without loading any weights.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/backend/select.hpp>
#include <lathe/model/families.hpp>
#include <lathe/train/detail/model_files.hpp>

namespace lathe {

struct Preview {
  std::vector<Example> examples;
  std::optional<TextCodec> codec;  ///< to turn their ids back into text
};

/// Tokenises `data` exactly as Trainer::fit does for that model and those options.
inline Preview preview(std::string_view model, const Dataset& data, const TrainOptions& options = {},
                       const std::optional<Adapter>& adapter = {}) {
  detail::check(options);
  const auto files = detail::ModelFiles::open(model, adapter, options);
  return {files.tokenize(data, make_network<MetaBackend<fp32>>(files.config), options), files.codec};
}

}  // namespace lathe
