// One HTTP exchange at a time over libcurl. Redirects and retries are left to the caller.
#pragma once

#include <atomic>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <curl/curl.h>

#include <lathe/core/error.hpp>
#include <lathe/io/detail/ascii.hpp>

namespace lathe::detail {

/// "https://host:443" of an http or https URL; empty for anything else.
inline std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (!parsed || curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return ascii_lower_case(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return {};
  return cat(scheme, "://", part(CURLUPART_HOST), ':', part(CURLUPART_PORT));
}

/// Percent-encodes all but letters, digits, "-._~" and the characters in `kept`.
inline std::string url_encoded(std::string_view text, std::string_view kept = {}) {
  constexpr std::string_view hex = "0123456789ABCDEF";
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (is_portable_character(letter) || letter == '~' || kept.find(letter) != std::string_view::npos) {
      encoded += letter;
    } else {
      encoded += {'%', hex[byte >> 4], hex[byte & 15]};
    }
  }
  return encoded;
}

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string redirect;                        // an absolute URL
  CURLcode failure = CURLE_OK;                 // why the exchange broke off, if it did
  std::string error_body;                      // the start of the body, if it is no success

  bool is_success() const { return status == 200 || status == 206; }

  /// Empty if absent.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? found->second : std::string();
  }

  std::optional<std::uint64_t> number(const std::string& name) const {
    const std::string text = header(name);
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
  }
};

struct HttpRequest {
  std::string url{};
  std::vector<std::string> headers{};
  std::chrono::seconds timeout{};  // to connect, and of silence after that
  /// Gets each piece of a successful response's body. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> receive{};
  std::optional<std::string> body{};  // makes the request a POST
  std::string user{}, password{};     // for Basic authentication
  /// Another thread may set it, and the exchange then breaks off within a second.
  const std::atomic<bool>* cancelled = nullptr;
};

/// Keeps its connections open from one request to the next.
class HttpClient {
 public:
  HttpClient(const std::string& ca_file, const std::string& ca_folder) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started == CURLE_OK) curl_.reset(curl_easy_init());
    if (!curl_) throw Error("libcurl could not start");
    set(CURLOPT_USERAGENT, "lathe");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 18);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_HEADERFUNCTION, &deliver<&Exchange::take_header>);
    set(CURLOPT_WRITEFUNCTION, &deliver<&Exchange::take_body>);
    set(CURLOPT_XFERINFOFUNCTION, &is_cancelled);
    if (!ca_file.empty()) set(CURLOPT_CAINFO, ca_file.c_str());
    if (!ca_folder.empty()) set(CURLOPT_CAPATH, ca_folder.c_str());
  }

  /// Throws only what `request.receive` throws.
  HttpResponse send(const HttpRequest& request) {
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
    for (const std::string& line : request.headers) {
      curl_slist* head = curl_slist_append(headers.get(), line.c_str());
      if (head == nullptr) throw std::bad_alloc();
      if (!headers) headers.reset(head);
    }
    Exchange exchange{curl_.get(), request};
    set(CURLOPT_URL, request.url.c_str());
    set(request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    if (request.body) {
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
      set(CURLOPT_POSTFIELDS, request.body->data());
    }
    set(CURLOPT_USERNAME, request.user.empty() ? nullptr : request.user.c_str());
    set(CURLOPT_PASSWORD, request.user.empty() ? nullptr : request.password.c_str());
    set(CURLOPT_NOPROGRESS, request.cancelled == nullptr ? 1L : 0L);
    set(CURLOPT_XFERINFODATA, &exchange);
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.timeout.count()));
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.timeout.count()));
    set(CURLOPT_TIMEOUT, request.receive ? 0L : static_cast<long>(request.timeout.count()));
    set(CURLOPT_HEADERDATA, &exchange);
    set(CURLOPT_WRITEDATA, &exchange);

    exchange.response.failure = curl_easy_perform(curl_.get());
    if (exchange.thrown) std::rethrow_exception(exchange.thrown);
    const char* redirect = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) exchange.response.redirect = redirect;
    return exchange.response;
  }

 private:
  struct Exchange {
    CURL* curl;
    const HttpRequest& request;
    HttpResponse response{};
    std::exception_ptr thrown{};

    void take_header(std::string_view line) {
      if (line.starts_with("HTTP/")) {
        response.headers.clear();  // those of an interim response
      } else if (const auto colon = line.find(':'); colon != std::string_view::npos) {
        response.headers[ascii_lower_case(trim_blanks(line.substr(0, colon)))] =
            trim_blanks(line.substr(colon + 1));
      }
      curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    }

    void take_body(std::string_view bytes) {
      constexpr std::size_t longest_error = 1 << 14;
      if (!response.is_success()) {
        response.error_body += bytes.substr(0, longest_error - response.error_body.size());
      } else if (request.receive) {
        request.receive(response, bytes);
      }
    }
  };

  // An exception must not unwind through libcurl, so it waits in the exchange.
  template <void (Exchange::*take)(std::string_view)>
  static std::size_t deliver(char* bytes, std::size_t /*one*/, std::size_t count, void* context) noexcept {
    auto& exchange = *static_cast<Exchange*>(context);
    try {
      (exchange.*take)({bytes, count});
      return count;
    } catch (...) {
      exchange.thrown = std::current_exception();
      return 0;
    }
  }

  static int is_cancelled(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
    const std::atomic<bool>* cancelled = static_cast<Exchange*>(context)->request.cancelled;
    return cancelled != nullptr && *cancelled ? 1 : 0;
  }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{nullptr, curl_easy_cleanup};
};

}  // namespace lathe::detail
