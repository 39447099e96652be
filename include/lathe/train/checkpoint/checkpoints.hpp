// The checkpoints in a run's folder. One appears and disappears by a single rename, so whenever the process
// is killed, each that has its name is whole.
#pragma once

#include <algorithm>
#include <charconv>
#include <exception>
#include <filesystem>
#include <functional>
#include <iterator>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <lathe/core/log.hpp>
#include <lathe/core/shape.hpp>
#include <lathe/train/checkpoint/manifest.hpp>
#include <lathe/train/detail/output_folder.hpp>

namespace lathe::detail {

/// All ranks call `newest_sound` and `add`. Only the first may call what else changes the folder.
class Checkpoints {
 public:
  explicit Checkpoints(fs::path folder, Ranks ranks = {})
      : folder_(std::move(folder)), ranks_(std::move(ranks)) {}

  fs::path path_of(Index step) const { return folder_ / cat(prefix, step); }

  /// The newest first.
  std::vector<Index> steps() const {
    std::vector<Index> all;
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, absent)) {
      const std::string name = entry.path().filename().string();
      Index step = 0;
      if (name.starts_with(prefix))
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
      if (step > 0 && name == cat(prefix, step)) all.push_back(step);
    }
    std::ranges::sort(all, std::greater());
    return all;
  }

  /// The newest that is as it was written. Nothing if there are none at all.
  std::optional<Index> newest_sound(const Log& log) const {
    const auto all = found_by_first(ranks_, [&] { return Json(steps()); }).get<std::vector<Index>>();
    for (const Index step : all) {
      try {
        verify(path_of(step), ranks_);
        return step;
      } catch (const NewerCheckpoint&) {
        throw;
      } catch (const Error& damage) {
        log(cat(path_of(step).string(), " is damaged: ", damage.what()));
      }
    }
    if (all.empty()) return std::nullopt;
    throw InputError(cat(folder_.string(), ": none of its checkpoints can be resumed; to start again, ",
                         "move them away or choose another output folder"));
  }

  /// `write(folder)` makes the files, and `content` goes into the manifest beside their checksums.
  void add(Index step, Json content, const std::function<void(const fs::path&)>& write) const {
    const fs::path staging = folder_ / staging_name;
    try {
      ranks_.on_first([&] {
        remove_leftovers();
        make_folder(staging);
      });
      write(staging);
      content["files"] = file_checksums(staging, ranks_);
      ranks_.on_first([&] {
        write_manifest(staging, content);
        rename_file(staging, path_of(step));
        Descriptor::sync_folder(folder_);
      });
    } catch (const std::runtime_error& failure) {
      if (ranks_.is_first()) remove_leftovers();
      const std::vector<Index> saved = steps();
      throw Error(cat(path_of(step).string(), " could not be saved: ", failure.what(),
                      saved.empty() ? "" : cat("; --resume goes on from ", path_of(saved.front()).string())));
    }
  }

  void remove(Index step) const {
    std::error_code failure;  // one that cannot be removed only takes room
    fs::rename(path_of(step), folder_ / removing_name, failure);
    remove_leftovers();
  }

  /// The newest and `best` always stay, and count toward the limit.
  void keep_only(Index limit, std::optional<Index> best) const {
    std::vector<Index> all = steps();
    for (Index i = std::ssize(all) - 1; i > 0 && std::ssize(all) > limit; --i) {
      if (all[i] == best) continue;
      remove(all[i]);
      all.erase(all.begin() + i);
    }
  }

  /// Frees a damaged one's name, and deletes nothing.
  void set_aside(Index step, const Log& log) const {
    fs::path aside = cat(path_of(step).string(), ".damaged");
    for (int copy = 2; fs::exists(fs::symlink_status(aside)); ++copy)
      aside = cat(path_of(step).string(), ".damaged-", copy);
    rename_file(path_of(step), aside);
    log(cat("it is kept as ", aside.string()));
  }

  /// By a run that overwrites the folder. They must all be lathe's, and there is room for only one earlier
  /// run's.
  bool can_be_replaced() const {
    std::error_code absent;
    return !fs::exists(folder_ / earlier_name, absent) && std::ranges::all_of(steps(), [&](Index step) {
      return fs::exists(path_of(step) / manifest_file, absent);
    });
  }

  /// Until `remove_earlier`.
  void set_all_aside(const Log& log) const {
    const std::vector<Index> all = steps();
    if (all.empty()) return;
    const fs::path earlier = folder_ / earlier_name;
    make_folder(earlier);
    for (const Index step : all) rename_file(path_of(step), earlier / path_of(step).filename());
    log(cat("the earlier run's checkpoints are in ", earlier.string(), " until this run's result is saved"));
  }

  void remove_earlier() const {
    std::error_code ignored;
    fs::remove_all(folder_ / earlier_name, ignored);
  }

  /// `with_files` only before the run starts: from then on, a tracker may be writing one.
  void remove_leftovers(bool with_files = false) const {
    std::error_code ignored;
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(folder_, ignored), {})) {
      const fs::path name = entry.filename();
      if (name == staging_name || name == removing_name ||
          (with_files && is_scratch(entry) && name.extension() == ".tmp"))
        fs::remove_all(entry, ignored);
    }
  }

 private:
  static constexpr std::string_view prefix = "checkpoint-";
  static constexpr const char* earlier_name = "checkpoints.earlier";
  static constexpr const char* staging_name = ".lathe-checkpoint";
  static constexpr const char* removing_name = ".lathe-removing";

  fs::path folder_;
  Ranks ranks_;
};

}  // namespace lathe::detail
