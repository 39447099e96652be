// The Hub's side of one repository: what a file is, and its bytes, through redirects and failures.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <lathe/core/error.hpp>
#include <lathe/core/log.hpp>
#include <lathe/io/detail/descriptor.hpp>
#include <lathe/io/detail/http.hpp>
#include <lathe/io/detail/hub_cache.hpp>
#include <lathe/io/detail/hub_settings.hpp>

namespace lathe::detail {

/// The network or the server failed, which says nothing about the model.
class HubFailure : public Error {
 public:
  using Error::Error;
};

/// The Hub's answer about one file.
struct RemoteFile {
  long refusal = 0;        // the HTTP status, or 0 if the file is there
  std::string error_code;  // the Hub's reason for refusing; mirrors give none
  std::string commit, etag;
  std::uint64_t size = 0;
};

class HubClient {
 public:
  HubClient(HubSettings settings, std::string repo, Log log)
      : settings_(std::move(settings)),
        repo_(std::move(repo)),
        log_(std::move(log)),
        origin_(origin_of(settings_.endpoint)),
        http_(settings_.ca_file, settings_.ca_folder) {
    if (origin_.empty())
      throw InputError(
          cat("HF_ENDPOINT must be an http:// or https:// URL, not \"", settings_.endpoint, '"'));
  }

  RemoteFile describe(const std::string& revision, std::string_view file, int attempts) {
    for (int failures = 1;; ++failures) {
      try {
        return describe_once(revision, file);
      } catch (const Setback& setback) {
        pause_or_give_up(setback, file, failures, attempts);
      }
    }
  }

  /// Completes `partial`, which may already hold the start of the file. `report` gets the bytes done.
  void download(const RemoteFile& remote, std::string_view file, const Descriptor& partial,
                const std::function<void(std::uint64_t)>& report) {
    if (partial.size() > remote.size) partial.cut_to(0);
    std::uint64_t furthest = *partial.size();
    report(furthest);
    for (int failures = 1; partial.size() != remote.size; ++failures) {
      try {
        download_once(remote, file, partial, report);
      } catch (const Setback& setback) {
        if (partial.size() == remote.size) return;
        if (partial.size() > furthest) failures = 1;
        furthest = std::max(furthest, *partial.size());
        pause_or_give_up(setback, file, failures, settings_.attempts);
      }
    }
  }

 private:
  static constexpr int max_redirects = 10;
  static constexpr std::uint64_t longest_retry_after = 60;  // seconds

  /// A failure that another attempt may not meet.
  struct Setback : Error {
    explicit Setback(const std::string& cause, std::chrono::seconds wait = {})
        : Error(cause), retry_after(wait) {}
    std::chrono::seconds retry_after;
  };

  [[noreturn]] void fail(std::string_view file, std::string_view cause) const {
    throw HubFailure(cat(repo_, ": cannot get ", file, " from ", settings_.endpoint, ": ", cause));
  }

  void pause_or_give_up(const Setback& setback, std::string_view file, int failures, int attempts) const {
    if (failures >= attempts) fail(file, setback.what());
    const auto pause = std::max<std::chrono::milliseconds>(settings_.first_pause * (1 << (failures - 1)),
                                                           setback.retry_after);
    log_(cat(repo_, ": ", file, ": ", setback.what(), "; trying again in ",
             std::chrono::duration<double>(pause).count(), " s"));
    std::this_thread::sleep_for(pause);
  }

  std::string url_of(const std::string& revision, std::string_view file) const {
    return cat(settings_.endpoint, '/', repo_, "/resolve/", url_encoded(revision), '/',
               url_encoded(file, "/"));
  }

  /// One exchange. The token goes only to the endpoint's own scheme, host and port.
  HttpResponse send(HttpRequest request, std::string_view file) {
    request.headers.emplace_back("Accept-Encoding: identity");
    if (!settings_.token.empty() && origin_of(request.url) == origin_)
      request.headers.push_back("Authorization: Bearer " + settings_.token);
    HttpResponse response = http_.send(request);

    const char* cause = curl_easy_strerror(response.failure);
    if (response.failure == CURLE_PEER_FAILED_VERIFICATION || response.failure == CURLE_SSL_CACERT_BADFILE)
      fail(file, cat(cause, "; SSL_CERT_FILE names the certificates to trust"));
    if (response.failure != CURLE_OK) throw Setback(cause);
    if (response.status >= 500 || response.status == 408 || response.status == 429) {
      const auto wait = std::min(response.number("retry-after").value_or(0), longest_retry_after);
      throw Setback(cat("HTTP ", response.status), std::chrono::seconds(wait));
    }
    return response;
  }

  /// Follows redirects until there are no more, or `is_enough` accepts a response.
  HttpResponse follow(HttpRequest request, std::string_view file,
                      const std::function<bool(const HttpResponse&)>& is_enough) {
    for (int redirects = 0; redirects <= max_redirects; ++redirects) {
      HttpResponse response = send(request, file);
      if (is_enough(response) || response.redirect.empty()) return response;
      if (!origin_of(response.redirect).starts_with(origin_.starts_with("https") ? "https" : "http"))
        fail(file, "it redirects to a less secure protocol");
      request.url = response.redirect;
    }
    fail(file, "too many redirects");
  }

  RemoteFile describe_once(const std::string& revision, std::string_view file) {
    RemoteFile remote;
    std::optional<std::uint64_t> size;
    // A large file is described by the redirect to its storage, a small one by the last response.
    const auto learn = [&](const HttpResponse& response) {
      if (remote.commit.empty()) remote.commit = response.header("x-repo-commit");
      if (remote.etag.empty()) remote.etag = response.header("x-linked-etag");
      if (!size) size = response.number("x-linked-size");
      return !remote.commit.empty() && !remote.etag.empty() && size;
    };
    const HttpResponse last =
        follow({.url = url_of(revision, file), .timeout = settings_.metadata_timeout}, file, learn);
    if (last.status >= 400) {
      remote.refusal = last.status;
      remote.error_code = last.header("x-error-code");
      return remote;
    }

    if (remote.etag.empty()) remote.etag = last.header("etag");
    if (remote.etag.starts_with("W/")) remote.etag.erase(0, 2);
    std::erase(remote.etag, '"');
    if (!size) size = last.number("content-length");
    if (!is_commit_hash(remote.commit))
      fail(file, "its answer has no valid X-Repo-Commit, so it is not a Hub");
    if (!is_blob_name(remote.etag)) fail(file, "its answer has no valid ETag");
    if (!size) fail(file, "its answer gives no size");
    remote.size = *size;
    return remote;
  }

  /// Where in the file a response's body starts. A server that ignores Range starts at 0.
  static std::uint64_t body_offset(const HttpResponse& response, std::uint64_t asked, std::uint64_t size) {
    const bool is_part = response.status == 206;
    const std::string range = response.header("content-range");
    if (is_part && !(range.starts_with(cat("bytes ", asked, '-')) && range.ends_with(cat('/', size))))
      throw Setback("the server sent the wrong part of the file");
    if (const auto length = response.number("content-length"); !is_part && length && length != size)
      throw Setback(cat("the server offers ", *length, " bytes in place of ", size));
    return is_part ? asked : 0;
  }

  void download_once(const RemoteFile& remote, std::string_view file, const Descriptor& partial,
                     const std::function<void(std::uint64_t)>& report) {
    const std::uint64_t kept = *partial.size();
    std::optional<std::uint64_t> offset;
    const auto start_afresh = [&](std::string_view cause) {
      partial.cut_to(0);
      throw Setback(cat(cause, " the ", remote.size, " bytes that it announced"));
    };
    // Asking the Hub again, not the storage it named before, renews a signed address that has expired.
    HttpRequest request{.url = url_of(remote.commit, file), .timeout = settings_.download_timeout};
    if (kept > 0) request.headers.push_back(cat("Range: bytes=", kept, '-'));
    request.receive = [&](const HttpResponse& response, std::string_view bytes) {
      if (!offset) {
        offset = body_offset(response, kept, remote.size);
        partial.seek(*offset);
      }
      if (bytes.size() > remote.size - *offset) start_afresh("the server sent more than");
      partial.write(bytes);
      *offset += bytes.size();
      report(std::max(*offset, kept));
    };
    const HttpResponse response = follow(request, file, [](const HttpResponse&) { return false; });
    if (response.status == 416) start_afresh("the server cannot send the rest of");
    if (!response.is_success()) fail(file, cat("HTTP ", response.status));
    if (response.status == 200 && offset != remote.size) start_afresh("the server sent fewer than");
    if (offset != remote.size) throw Setback("the server sent only part of the rest");
  }

  HubSettings settings_;
  std::string repo_;
  Log log_;
  std::string origin_;
  HttpClient http_;
};

}  // namespace lathe::detail
