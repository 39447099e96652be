// What the environment says about the Hub, read by the same rules as huggingface_hub.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>

#include <pwd.h>
#include <unistd.h>

#include <lathe/core/byte_order_mark.hpp>
#include <lathe/core/error.hpp>
#include <lathe/io/detail/ascii.hpp>
#include <lathe/io/detail/model_files.hpp>
#include <lathe/io/file.hpp>

namespace lathe::detail {

/// The first of these variables that is set and not empty.
inline std::string environment_text(std::initializer_list<const char*> names, std::string fallback = {}) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

inline bool environment_flag(std::initializer_list<const char*> names) {
  const std::string value = ascii_lower_case(environment_text(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// Replaces a leading `~`, which no shell has expanded in a settings file or a Dockerfile.
inline fs::path expand_home(std::string_view path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  std::string home = environment_text({"HOME"});
  if (const passwd* user = home.empty() ? ::getpwuid(::getuid()) : nullptr) home = user->pw_dir;
  return home.empty() ? std::string(path) : home.append(path.substr(1));
}

inline fs::path user_cache_dir() { return expand_home(environment_text({"XDG_CACHE_HOME"}, "~/.cache")); }

inline std::chrono::seconds environment_timeout(const char* name, std::chrono::seconds fallback) {
  constexpr double longest = 24 * 60 * 60;  // libcurl counts milliseconds in an int
  const std::string text = trim_blanks(environment_text({name}, "0"));
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end != '\0' || !(seconds >= 0))
    throw InputError(cat(name, " must be a number of seconds, not \"", text, '"'));
  return seconds == 0 ? fallback : std::chrono::seconds(static_cast<long>(std::clamp(seconds, 1.0, longest)));
}

inline std::string environment_token(const fs::path& hf_home) {
  if (environment_flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string source = "HF_TOKEN";
  std::string token = trim_blanks(environment_text({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  const fs::path file = expand_home(environment_text({"HF_TOKEN_PATH"}, hf_home / "token"));
  // In a shared HF_HOME the file may be someone else's, and public models need no token.
  if (token.empty() && is_file(file) && ::access(file.c_str(), R_OK) == 0) {
    source = file.string();
    const std::string text = read_file(file);
    token = trim_blanks(without_utf8_mark(text));
  }
  if (std::ranges::any_of(token, [](unsigned char letter) { return letter <= ' ' || letter > '~'; }))
    throw InputError(cat(source, ": a token must be one word of ASCII"));
  return token;
}

struct HubSettings {
  fs::path cache{};
  std::string endpoint = "https://huggingface.co";
  std::string token{};
  bool offline = false;
  std::string ca_file{}, ca_folder{};
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{10};   // of silence, not of the whole download
  int attempts = 5;                            // in a row without progress
  std::chrono::milliseconds first_pause{500};  // doubles after each attempt

  static HubSettings from_environment() {
    const fs::path hf_home = expand_home(environment_text({"HF_HOME"}, user_cache_dir() / "huggingface"));
    HubSettings settings;
    settings.cache =
        expand_home(environment_text({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub"));
    settings.endpoint = environment_text({"HF_ENDPOINT"}, settings.endpoint);
    while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
    settings.token = environment_token(hf_home);
    settings.offline = environment_flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
    settings.ca_file = environment_text({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
    settings.ca_folder = environment_text({"SSL_CERT_DIR"});
    settings.metadata_timeout = environment_timeout("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
    settings.download_timeout = environment_timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
    return settings;
  }
};

}  // namespace lathe::detail
