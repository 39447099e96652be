// Finding a model's files: in a folder, in the Hugging Face cache, or on the Hub. See docs/hub.md.
#pragma once

#include <string_view>

#include <lathe/io/detail/hub_resolver.hpp>
#include <lathe/io/file.hpp>
#include <lathe/io/hub_options.hpp>

namespace lathe {

/// A folder is returned as it is. For a Hub name, downloads what the cache lacks of the configuration, the
/// tokenizer, the chat template and the safetensors weights, and returns the cache's snapshot folder.
/// A model that cannot be found or used is an InputError; a failure of the network or the disk is an Error.
inline fs::path resolve_model(std::string_view name_or_folder, const HubOptions& options = {}) {
  return detail::resolve_repo(name_or_folder, detail::model_repo, options);
}

/// The same for a PEFT adapter, with any tokenizer files that were saved beside it.
inline fs::path resolve_adapter(std::string_view name_or_folder, const HubOptions& options = {}) {
  return detail::resolve_repo(name_or_folder, detail::adapter_repo, options);
}

/// The same for a tokenizer, with no weights. A file, such as a tokenizer.json, is returned as it is.
inline fs::path resolve_tokenizer(std::string_view name_or_path, HubOptions options = {}) {
  if (fs::path file = detail::expand_home(name_or_path); detail::is_file(file)) return file;
  options.weights = false;
  return detail::resolve_repo(name_or_path, detail::tokenizer_repo, options);
}

}  // namespace lathe
