// A Hub with one repository, "org/model", and an environment that points at it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include <lathe/core/random.hpp>
#include <lathe/io/hub.hpp>

#include "io/mock_server.hpp"
#include "support/environment.hpp"
#include "support/files.hpp"

namespace lathe::test {

/// Like the real one, it redirects small files within itself, and weights to a second server.
class MockHub : public testing::Test {
 protected:
  MockHub() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
          "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
          "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"})
      environment_.set(name, std::nullopt);
    environment_.set("no_proxy", "127.0.0.1");
    environment_.set("HF_HOME", home_.path());
    environment_.set("HF_ENDPOINT", hub_.url() + '/');
    options_.log = [this](std::string_view message) { log_.append(message).append("\n"); };
  }

  /// resolve_model, without its pauses between attempts.
  fs::path resolve(std::string_view name = "org/model") {
    auto settings = detail::HubSettings::from_environment();
    settings.first_pause = {};
    return detail::HubResolver(name, detail::model_repo, options_, settings).resolve();
  }

  auto resolving(const std::string& name = "org/model") {
    return [this, name] { resolve(name); };
  }

  static std::string etag_of(const std::string& content) {
    return detail::cat(std::hex, std::hash<std::string>()(content));
  }

  fs::path repo(std::string_view part) const { return home_ / "hub/models--org--model" / part; }

  static std::string random_bytes(std::size_t size) {
    std::string bytes(size, '\0');
    for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(RandomKey(0).bits(i));
    return bytes;
  }

  const std::string weights_ = random_bytes(100'000);
  std::string commit_ = std::string(40, 'a');
  std::map<std::string, std::string> files_ = {
      {"config.json", "{}"}, {"tokenizer.json", "[]"}, {"model.safetensors", weights_}, {"README.md", "#"}};
  /// These may spoil each server's reply before it is sent.
  std::function<void(const Request&, Reply&)> on_hub_, on_storage_;

  TempDir home_;
  ScopedEnvironment environment_;
  HubOptions options_;
  std::string log_;
  MockServer storage_{
      [this](const Request& request) { return altered(content(request), request, on_storage_); }};
  MockServer hub_{[this](const Request& request) { return altered(route(request), request, on_hub_); }};

 private:
  static Reply altered(Reply reply, const Request& request,
                       const std::function<void(const Request&, Reply&)>& alter) {
    if (alter) alter(request, reply);
    return reply;
  }

  static std::string file_of(const Request& request) {
    const auto in_subfolder = request.path.find("additional_chat_templates/");
    return request.path.substr(in_subfolder != std::string::npos ? in_subfolder
                                                                 : request.path.rfind('/') + 1);
  }

  Reply content(const Request& request) const {
    const std::string& bytes = files_.at(file_of(request));
    Reply reply{.headers = {{"ETag", "W/\"" + etag_of(bytes) + '"'}}, .body = bytes};
    if (const std::string range = request.header("Range"); !range.empty()) {
      const std::size_t first = std::stoul(range.substr(range.find('=') + 1));
      reply.status = 206;
      reply.headers["Content-Range"] = detail::cat("bytes ", first, '-', bytes.size() - 1, '/', bytes.size());
      reply.body.erase(0, first);
    }
    return reply;
  }

  Reply route(const Request& request) const {
    const std::string file = file_of(request), prefix = "/org/model/resolve/";
    if (request.path.starts_with("/small/")) return content(request);
    if (!request.path.starts_with(prefix)) return {401, {{"X-Error-Code", "RepoNotFound"}}};
    const auto is_at = [&](const std::string& revision) {
      return request.path == prefix + revision + '/' + file;
    };
    if (!is_at("main") && !is_at("refs%2Fpr%2F1") && !is_at(commit_))
      return {404, {{"X-Error-Code", "RevisionNotFound"}}};
    if (!files_.contains(file)) return {404, {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit_}}};
    if (!file.ends_with(".safetensors"))
      return {307, {{"Location", "/small/" + file}, {"X-Repo-Commit", commit_}}};
    return {302,
            {{"Location", storage_.url() + '/' + file},
             {"X-Repo-Commit", commit_},
             {"X-Linked-Etag", '"' + etag_of(files_.at(file)) + '"'},
             {"X-Linked-Size", std::to_string(files_.at(file).size())}}};
  }
};

}  // namespace lathe::test
