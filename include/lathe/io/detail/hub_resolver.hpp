// Turns a repository's name into a snapshot folder that holds every file lathe reads.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/io/detail/hub_cache.hpp>
#include <lathe/io/detail/hub_client.hpp>
#include <lathe/io/detail/hub_name.hpp>
#include <lathe/io/detail/hub_settings.hpp>
#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/hub_options.hpp>

namespace lathe::detail {

/// The files that make a repository a model, an adapter or a tokenizer.
struct RepoKind {
  std::string_view noun, noun_with_article, config, weights, shard_index;
  std::array<std::string_view, 2> pickles;
};

inline constexpr RepoKind model_repo{
    "model", "a model", "config.json", single_weights_file, shard_index_file, pickled_weights_files};
inline constexpr RepoKind adapter_repo{
    "adapter", "an adapter", adapter_config_file, adapter_weights_file, {}, {"adapter_model.bin"}};
inline constexpr RepoKind tokenizer_repo{"tokenizer", "a tokenizer", "tokenizer_config.json", {}, {}, {}};

inline constexpr auto optional_repo_files = std::to_array<std::string_view>(
    {"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
     "chat_template.jinja", "additional_chat_templates/tool_use.jinja"});

/// What a repository with no tokenizer.json may have in its place.
inline constexpr auto older_tokenizer_files =
    std::to_array<std::string_view>({"vocab.json", "merges.txt", "tokenizer.model"});

class HubResolver {
 public:
  HubResolver(std::string_view repo, const RepoKind& kind, HubOptions options, HubSettings settings)
      : repo_(repo),
        kind_(kind),
        options_(std::move(options)),
        settings_(std::move(settings)),
        cache_(settings_.cache, repo_) {
    if (!options_.log) options_.log = log_nothing;
    if (!stays_inside(options_.revision))
      throw InputError(cat(repo_, ": \"", options_.revision, "\" cannot be a revision"));
  }

  fs::path resolve() {
    const auto cached = cache_.commit_of(options_.revision);
    const std::string lacking =
        cached ? gather(*cached, [&](std::string_view file) { return holds(*cached, file); })
               : std::string(kind_.config);
    if (settings_.offline) {
      if (lacking.empty()) return cache_.snapshot(*cached);
      throw InputError(cat(repo_, ": is not a folder, and the cache at ", settings_.cache.string(),
                           " lacks its ", lacking, "; unset HF_HUB_OFFLINE to download it",
                           folder_hint(repo_)));
    }

    const auto use_cache = [&](std::string_view reason) {
      options_.log(cat(reason, "; using the cached copy"));
      return cache_.snapshot(*cached);
    };
    client_.emplace(settings_, repo_, options_.log);
    try {
      // With a usable copy at hand, nobody should wait for retries.
      const RemoteFile config =
          client_->describe(options_.revision, kind_.config, lacking.empty() ? 1 : settings_.attempts);
      if (config.refusal == 0) return download_snapshot(config);
      if (!lacking.empty()) refuse_repo(config);
      return use_cache(cat(repo_, ": ", settings_.endpoint, " answers ", status_of(config)));
    } catch (const HubFailure& failure) {
      if (lacking.empty()) return use_cache(failure.what());
      if (const std::string hint = folder_hint(repo_); !hint.empty()) throw InputError(failure.what() + hint);
      throw;
    }
  }

 private:
  bool holds(const std::string& commit, std::string_view file) const {
    return is_file(cache_.snapshot(commit) / file);
  }

  /// Asks `obtain` for each file in turn, and returns the first needed one that it lacks, or nothing.
  /// Weights come last, so that a snapshot with weights was not interrupted before its tokenizer.
  std::string gather(const std::string& commit, const std::function<bool(std::string_view)>& obtain) const {
    if (!obtain(kind_.config)) return std::string(kind_.config);
    for (const std::string_view file : optional_repo_files) obtain(file);
    if (!holds(commit, "tokenizer.json")) {
      for (const std::string_view file : older_tokenizer_files) obtain(file);
    }
    if (!options_.weights || obtain(kind_.weights)) return {};
    if (kind_.shard_index.empty() || !obtain(kind_.shard_index)) return std::string(kind_.weights);
    for (const auto& [tensor, shard] : read_shard_index(cache_.snapshot(commit) / kind_.shard_index)) {
      if (!obtain(shard)) return shard;
    }
    return {};
  }

  /// Every file comes from the config's commit, even if the branch moves meanwhile.
  fs::path download_snapshot(const RemoteFile& config) {
    const std::string& commit = config.commit;
    if (!holds(commit, kind_.config)) store(config, kind_.config);
    const std::string lacking = gather(commit, [&](std::string_view file) { return fetch(commit, file); });
    if (lacking == kind_.weights) {
      for (const std::string_view pickle : kind_.pickles) {
        if (!pickle.empty() && exists(commit, pickle)) refuse_pickled_weights(repo_, pickle);
      }
    }
    if (!lacking.empty()) throw InputError(cat(repo_, ": has no ", lacking, " at ", settings_.endpoint));
    // Only now, so that an interrupted update leaves the revision on its last complete snapshot.
    cache_.set_commit_of(options_.revision, commit);
    return cache_.snapshot(commit);
  }

  bool exists(const std::string& revision, std::string_view file) {
    return client_->describe(revision, file, settings_.attempts).refusal == 0;
  }

  /// Puts a file in the snapshot. False if the repository has no such file.
  bool fetch(const std::string& commit, std::string_view file) {
    if (holds(commit, file)) return true;
    if (cache_.is_known_absent(commit, file)) return false;
    RemoteFile remote = client_->describe(commit, file, settings_.attempts);
    if (remote.refusal == 0) {
      remote.commit = commit;
      store(remote, file);
      return true;
    }
    // A mirror's bare 403 or 404 may not last, so only the Hub's own word is recorded.
    if (remote.error_code == "EntryNotFound") {
      cache_.mark_absent(commit, file);
    } else if (remote.error_code.empty() && remote.refusal == 403) {
      options_.log(
          cat(repo_, ": ", settings_.endpoint, " answers HTTP 403 for ", file, "; taking it to be absent"));
    } else if (!remote.error_code.empty() || remote.refusal != 404) {
      refuse_access(remote, file);
    }
    return false;
  }

  void store(const RemoteFile& remote, std::string_view file) {
    constexpr std::uint64_t megabyte = 1'000'000, worth_announcing = 10 * megabyte;
    const Descriptor lock = cache_.lock(remote.etag, file, options_.log);
    if (!cache_.has_blob(remote.etag, remote.size)) {
      if (!options_.progress && remote.size >= worth_announcing)
        options_.log(cat("Downloading ", file, " of ", repo_, " (", remote.size / megabyte, " MB)"));
      DownloadProgress progress{.file = std::string(file), .total = remote.size};
      const Descriptor partial = cache_.open_partial(remote.etag);
      client_->download(remote, file, partial, [&](std::uint64_t done) {
        progress.done = done;
        if (options_.progress) options_.progress(progress);
      });
      cache_.finish_partial(partial, remote.etag);
    }
    cache_.link(remote.commit, file, remote.etag);
  }

  static std::string status_of(const RemoteFile& remote) {
    return cat("HTTP ", remote.refusal, remote.error_code.empty() ? "" : " ", remote.error_code);
  }

  std::string_view token_advice() const {
    return settings_.token.empty() ? "set HF_TOKEN to a token with access to it"
                                   : "check that your token is valid and has access to it";
  }

  [[noreturn]] void refuse_access(const RemoteFile& remote, std::string_view file) const {
    if (remote.error_code == "GatedRepo")
      throw InputError(cat(repo_, ": is gated; accept its terms at ", settings_.endpoint, '/', repo_,
                           ", and ", token_advice()));
    if (remote.refusal == 401 || remote.refusal == 403)
      throw InputError(cat(repo_, ": ", file, " is refused (", status_of(remote), "); ", token_advice()));
    throw HubFailure(
        cat(repo_, ": cannot get ", file, " from ", settings_.endpoint, ": ", status_of(remote)));
  }

  /// Explains why the config, the first file asked for, was refused.
  [[noreturn]] void refuse_repo(const RemoteFile& config) {
    if (config.error_code == "RevisionNotFound")
      throw InputError(cat(repo_, ": has no revision \"", options_.revision, '"'));
    if (config.error_code == "EntryNotFound") {
      const RepoKind& other = kind_.config == model_repo.config ? adapter_repo : model_repo;
      if (kind_.config != tokenizer_repo.config && exists(options_.revision, other.config))
        throw InputError(cat(repo_, ": is ", other.noun_with_article, ", not ", kind_.noun_with_article));
      throw InputError(cat(repo_, ": has no ", kind_.config, ", so it is not ", kind_.noun_with_article,
                           " that lathe can read"));
    }
    const bool is_not_found = config.refusal == 401 || config.refusal == 403 || config.refusal == 404;
    if (config.error_code == "GatedRepo" || !is_not_found) refuse_access(config, kind_.config);
    const std::string hint = folder_hint(repo_);
    throw InputError(
        cat(repo_, ": no such folder, and no such ", kind_.noun, " at ", settings_.endpoint, " (",
            status_of(config), ')',
            hint.empty() ? cat("; check the spelling, or if it is private, ", token_advice()) : hint));
  }

  std::string repo_;
  RepoKind kind_;
  HubOptions options_;
  HubSettings settings_;
  RepoCache cache_;
  std::optional<HubClient> client_;  // none when offline
};

inline fs::path resolve_repo(std::string_view name_or_folder, const RepoKind& kind,
                             const HubOptions& options) {
  if (fs::path folder = expand_home(name_or_folder); is_folder(folder)) return folder;
  require_repo_name(name_or_folder);
  return HubResolver(name_or_folder, kind, options, HubSettings::from_environment()).resolve();
}

}  // namespace lathe::detail
