#include <chrono>
#include <future>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>

#include <lathe/io/hub.hpp>

#include "io/mock_hub.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace lathe::test::hub_test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

using Hub = MockHub;

/// Matches a callable that throws an Error that does not blame the user's input.
auto hub_fails_with(const std::string& part) {
  return testing::ThrowsMessage<detail::HubFailure>(HasSubstr(part));
}

std::vector<std::string> headers_sent(MockServer& server, const std::string& name) {
  std::vector<std::string> values;
  for (const Request& request : server.take_requests()) values.push_back(request.header(name));
  return values;
}

auto always(const Reply& fixed) {
  return [fixed](const Request&, Reply& reply) { reply = fixed; };
}

TEST_F(Hub, FillsTheStandardCache) {
  std::vector<DownloadProgress> reports;
  options_.progress = [&](const DownloadProgress& progress) { reports.push_back(progress); };
  const fs::path folder = resolve_model("org/model", options_);

  EXPECT_EQ(folder, repo("snapshots") / commit_);
  EXPECT_EQ(file_text(repo("refs/main")), commit_);
  for (const char* file : {"config.json", "tokenizer.json", "model.safetensors"}) {
    EXPECT_EQ(file_text(folder / file), files_[file]);
    EXPECT_EQ(fs::read_symlink(folder / file), "../../blobs/" + etag_of(files_[file]));
  }
  EXPECT_FALSE(fs::exists(folder / "README.md"));
  EXPECT_TRUE(fs::exists(repo(".no_exist") / commit_ / "chat_template.jinja"));
  EXPECT_TRUE(fs::exists(home_ / "hub/.locks/models--org--model" / (etag_of(weights_) + ".lock")));
  EXPECT_THAT(reports.back(), testing::FieldsAre("model.safetensors", weights_.size(), weights_.size()));
  EXPECT_THAT(log_, IsEmpty());

  hub_.take_requests();
  EXPECT_EQ(resolve(), folder);
  EXPECT_THAT(hub_.take_requests(), SizeIs(2)) << "one HEAD, and its redirect";
}

TEST_F(Hub, LinksAFileInASubfolder) {
  const std::string file = "additional_chat_templates/tool_use.jinja";
  files_[file] = "{{ tools }}";
  EXPECT_EQ(fs::read_symlink(resolve() / file), "../../../blobs/" + etag_of(files_[file]));
}

TEST_F(Hub, LeavesWeightsOutWhenAsked) {
  options_.weights = false;
  EXPECT_TRUE(fs::exists(resolve() / "tokenizer.json"));
  EXPECT_THAT(storage_.take_requests(), IsEmpty());
}

TEST_F(Hub, FetchesShardsAndChecksTheirNames) {
  files_ = {{"config.json", "{}"},
            {"1.safetensors", "one"},
            {"2.safetensors", "two"},
            {"model.safetensors.index.json",
             R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}})"}};
  EXPECT_EQ(file_text(resolve() / "2.safetensors"), "two");
  EXPECT_THAT(storage_.take_requests(), SizeIs(2));

  commit_.front() = 'b';
  files_.erase("2.safetensors");
  EXPECT_THAT(resolving(), refuses_with("has no 2.safetensors"));
  commit_.front() = 'c';
  files_["model.safetensors.index.json"] = R"({"weight_map": {"a": "../1.safetensors"}})";
  EXPECT_THAT(resolving(), refuses_with("inside the model's folder"));
}

TEST_F(Hub, TellsAdaptersFromModels) {
  EXPECT_THAT([&] { resolve_adapter("org/model", options_); }, refuses_with("is a model, not an adapter"));
  files_ = {{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "lora"}};
  EXPECT_THAT(resolving(), refuses_with("is an adapter, not a model"));
  EXPECT_EQ(file_text(resolve_adapter("org/model", options_) / "adapter_model.safetensors"), "lora");
}

TEST_F(Hub, FetchesOlderTokenizerFilesOnlyInPlaceOfTokenizerJson) {
  files_["vocab.json"] = "{}";
  EXPECT_FALSE(fs::exists(resolve() / "vocab.json"));
  commit_.front() = 'b';
  files_.erase("tokenizer.json");
  EXPECT_TRUE(fs::exists(resolve() / "vocab.json"));
}

TEST_F(Hub, ResolvesATokenizerWithNoModel) {
  EXPECT_THAT([&] { resolve_tokenizer("org/model", options_); }, refuses_with("not a tokenizer"));
  commit_.front() = 'b';
  files_.erase("config.json");
  files_["tokenizer_config.json"] = "{}";
  const fs::path file = resolve_tokenizer("org/model", options_) / "tokenizer.json";
  EXPECT_EQ(file_text(file), files_["tokenizer.json"]);
  EXPECT_THAT(storage_.take_requests(), IsEmpty());
  EXPECT_EQ(resolve_tokenizer(file.string(), options_), file);
}

TEST_F(Hub, FollowsAMovedBranchAndReusesBlobs) {
  resolve();
  commit_.front() = 'b';
  files_["config.json"] = "{ }";
  EXPECT_EQ(file_text(resolve() / "config.json"), "{ }");
  EXPECT_EQ(file_text(repo("refs/main")), commit_);
  EXPECT_THAT(storage_.take_requests(), SizeIs(1));
}

TEST_F(Hub, TakesAnyRevision) {
  options_.revision = commit_;
  EXPECT_EQ(resolve().filename(), commit_);
  EXPECT_FALSE(fs::exists(repo("refs")));
  options_.revision = "refs/pr/1";
  resolve();
  EXPECT_EQ(file_text(repo("refs/refs/pr/1")), commit_);
  options_.revision = "v9";
  EXPECT_THAT(resolving(), refuses_with("no revision \"v9\""));
  options_.revision = "../main";
  EXPECT_THAT(resolving(), refuses_with("cannot be a revision"));
}

TEST_F(Hub, RepairsALinkWhoseBlobWasDeleted) {
  fs::remove(fs::canonical(resolve() / "model.safetensors"));
  EXPECT_EQ(file_text(resolve() / "model.safetensors"), weights_);
}

TEST_F(Hub, SendsTheTokenOnlyToTheEndpoint) {
  home_.write("token", "hf_saved\r\n");
  resolve();
  EXPECT_THAT(headers_sent(hub_, "Authorization"), AllOf(Not(IsEmpty()), Each("Bearer hf_saved")));
  EXPECT_THAT(headers_sent(storage_, "Authorization"), ElementsAre(""));

  environment_.set("HF_TOKEN", "hf_given");
  resolve();
  EXPECT_THAT(headers_sent(hub_, "Authorization"), ElementsAre("Bearer hf_given", "Bearer hf_given"));
  environment_.set("HF_TOKEN", "hf_a\nb");
  EXPECT_THAT(resolving(), refuses_with("HF_TOKEN", "one word"));
}

TEST_F(Hub, RetriesWhatMayPass) {
  on_hub_ = [failures = std::vector{500, 0, 429, 503}](const Request&, Reply& reply) mutable {
    if (failures.empty()) return;
    reply = {failures.back()};
    failures.pop_back();
  };
  EXPECT_EQ(file_text(resolve() / "config.json"), "{}");
  EXPECT_THAT(log_, HasSubstr("HTTP 429; trying again"));
}

TEST_F(Hub, BacksOffAndGivesUp) {
  on_hub_ = always({502});
  auto settings = detail::HubSettings::from_environment();
  settings.first_pause = std::chrono::milliseconds(1);
  EXPECT_THROW(detail::HubResolver("org/model", detail::model_repo, options_, settings).resolve(),
               detail::HubFailure);
  EXPECT_THAT(hub_.take_requests(), SizeIs(5));
  EXPECT_THAT(log_, AllOf(HasSubstr("in 0.001 s"), HasSubstr("in 0.008 s")));
}

TEST_F(Hub, ResumesForAsLongAsItMakesProgress) {
  on_storage_ = [](const Request&, Reply& reply) { reply.hang_up_after = 10'000; };
  EXPECT_EQ(file_text(resolve() / "model.safetensors"), weights_);
  const auto ranges = headers_sent(storage_, "Range");
  ASSERT_THAT(ranges, SizeIs(10));
  EXPECT_EQ(ranges.back(), "bytes=90000-");
}

TEST_F(Hub, ResumesAfterSilence) {
  environment_.set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  on_storage_ = [first = true](const Request&, Reply& reply) mutable {
    if (std::exchange(first, false)) reply = {.status = 0, .stalls = true};
  };
  EXPECT_EQ(file_text(resolve() / "model.safetensors"), weights_);
  EXPECT_THAT(log_, HasSubstr("Timeout"));
}

TEST_F(Hub, ResumesACancelledDownload) {
  on_storage_ = [](const Request&, Reply& reply) { reply.hang_up_after = 60'000; };
  options_.progress = [](const DownloadProgress& progress) {
    if (progress.done == 60'000) throw std::logic_error("cancelled");
  };
  EXPECT_THROW(resolve(), std::logic_error);
  EXPECT_FALSE(fs::exists(repo("refs/main")));
  options_.progress = {};
  EXPECT_EQ(file_text(resolve() / "model.safetensors"), weights_);
  EXPECT_THAT(headers_sent(storage_, "Range"), ElementsAre("", "bytes=60000-"));
}

TEST_F(Hub, StartsAgainWhenAPartCannotBeUsed) {
  const auto resolve_from = [&](const std::string& partial) {
    fs::remove_all(repo(""));
    home_.write("hub/models--org--model/blobs/" + etag_of(weights_) + ".incomplete", partial);
    return file_text(resolve() / "model.safetensors");
  };
  EXPECT_EQ(resolve_from(weights_ + "too long"), weights_);
  on_storage_ = always({.body = weights_});  // ignores Range
  EXPECT_EQ(resolve_from(weights_.substr(0, 500)), weights_);
  on_storage_ = [](const Request& request, Reply& reply) {
    if (!request.header("Range").empty()) reply = {416};
  };
  EXPECT_EQ(resolve_from(weights_.substr(0, 500)), weights_);
}

TEST_F(Hub, KeepsNoFileOfTheWrongSize) {
  on_storage_ = always({.body = "<html>Sign in</html>"});
  EXPECT_THAT(resolving(), hub_fails_with("offers 20 bytes in place of 100000"));
  on_storage_ = always({.body = "<html>Sign in</html>", .states_length = false});
  EXPECT_THAT(resolving(), hub_fails_with("fewer than"));
  on_storage_ = always({.body = weights_ + "!", .states_length = false});
  EXPECT_THAT(resolving(), hub_fails_with("more than"));
  on_storage_ = always({206, {{"Content-Range", "bytes 5-99999/100000"}}, weights_.substr(5)});
  EXPECT_THAT(resolving(), hub_fails_with("wrong part"));
  EXPECT_FALSE(fs::exists(repo("blobs") / etag_of(weights_)));
  on_storage_ = {};
  EXPECT_EQ(file_text(resolve() / "model.safetensors"), weights_);
}

TEST_F(Hub, WaitsForAnotherDownloadOfTheSameFile) {
  std::promise<void> waiting;
  options_.log = [&](std::string_view) { waiting.set_value(); };
  std::future<fs::path> folder;
  {
    const auto lock = detail::RepoCache(home_ / "hub", "org/model").lock(etag_of(weights_), "", log_nothing);
    folder = std::async(std::launch::async, [&] { return resolve(); });
    ASSERT_EQ(waiting.get_future().wait_for(std::chrono::seconds(60)), std::future_status::ready);
    write_file(repo("blobs") / etag_of(weights_), weights_);
  }
  EXPECT_EQ(file_text(folder.get() / "model.safetensors"), weights_);
  EXPECT_THAT(storage_.take_requests(), IsEmpty());
}

TEST_F(Hub, RefusesAnswersThatCannotBeStoredOrFollowed) {
  on_hub_ = always({200, {{"X-Repo-Commit", "../../x"}, {"ETag", "e"}}});
  EXPECT_THAT(resolving(), hub_fails_with("X-Repo-Commit"));
  on_hub_ = always({200, {{"X-Repo-Commit", commit_}, {"ETag", "\"../../x\""}}});
  EXPECT_THAT(resolving(), hub_fails_with("ETag"));
  on_hub_ = always({302, {{"Location", "/again"}}});
  EXPECT_THAT(resolving(), hub_fails_with("too many redirects"));
  on_hub_ = always({302, {{"Location", "file://" + (home_ / "absent").string()}}});
  EXPECT_THAT(resolving(), hub_fails_with("protocol"));
  EXPECT_TRUE(fs::is_empty(home_.path()));
}

TEST_F(Hub, FallsBackToTheCacheWithoutRetrying) {
  const fs::path folder = resolve();
  hub_.take_requests();
  for (const int status : {0, 503, 403}) {
    on_hub_ = always({status});
    log_.clear();
    EXPECT_EQ(resolve(), folder);
    EXPECT_THAT(hub_.take_requests(), SizeIs(1));
    EXPECT_THAT(log_, HasSubstr("using the cached copy"));
  }
}

TEST_F(Hub, KeepsTheOldSnapshotWhenAnUpdateFails) {
  const fs::path folder = resolve();
  commit_.front() = 'b';
  files_["model.safetensors"] = "newer";
  on_storage_ = always({500});
  EXPECT_EQ(resolve(), folder);
  EXPECT_EQ(file_text(repo("refs/main")), folder.filename());
}

TEST_F(Hub, AsksNothingOffline) {
  options_.weights = false;
  const fs::path folder = resolve();
  hub_.take_requests();
  environment_.set("HF_HUB_OFFLINE", "Yes");
  EXPECT_EQ(resolve(), folder);
  EXPECT_THAT(resolving("org/other"), refuses_with("org/other", "HF_HUB_OFFLINE", home_.path().string()));
  options_.weights = true;
  EXPECT_THAT(resolving(), refuses_with("lacks its model.safetensors"));
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(Hub, SaysWhyAModelCannotBeHad) {
  EXPECT_THAT(resolving("org/modle"),
              refuses_with("org/modle", "no such folder", "no such model", "HF_TOKEN"));
  files_ = {{"config.json", "{}"}, {"pytorch_model.bin", "PK"}};
  EXPECT_THAT(resolving(), refuses_with("pytorch_model.bin", "only safetensors"));
  on_hub_ = always({403, {{"X-Error-Code", "GatedRepo"}}});
  EXPECT_THAT(resolving(), refuses_with("gated", hub_.url() + "/org/model", "HF_TOKEN"));
}

TEST_F(Hub, UnderstandsAMirrorsBareRefusals) {
  for (const int status : {404, 403}) {
    on_hub_ = [status](const Request&, Reply& reply) {
      if (reply.status >= 400) reply = {status};
    };
    EXPECT_THAT(resolving("org/other"), refuses_with("no such model", std::to_string(status)));
    EXPECT_EQ(file_text(resolve() / "model.safetensors"), weights_);
    EXPECT_EQ(log_.empty(), status == 404);
    EXPECT_FALSE(fs::exists(repo(".no_exist")));
  }
}

TEST_F(Hub, KnowsAPathFromAName) {
  const fs::path folder = home_.write("runs/final/config.json", "{}").parent_path();
  const auto opening = [&](const std::string& name) {
    return [this, name] { resolve_model(name, options_); };
  };
  EXPECT_EQ(resolve_model(folder.string()), folder);
  EXPECT_THAT(opening(home_ / "run/fianl"),
              refuses_with("no such folder", "did you mean the folder " + folder.string()));
  EXPECT_THAT(opening(folder / "config.json"), refuses_with("is a file"));
  EXPECT_THAT(opening(hub_.url() + "/org/model"), refuses_with("is a URL"));
  EXPECT_THAT(opening(""), refuses_with("empty"));
  for (const char* name : {"./absent", "../absent", "a/b/c", "absent/", "my model", "org--model"})
    EXPECT_THAT(opening(name), refuses_with(name, "no such folder"));
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
}

TEST_F(Hub, ReadsTheEnvironmentAsPythonDoes) {
  const auto cache = [] { return detail::HubSettings::from_environment().cache; };
  environment_.set("HOME", home_.path());
  environment_.set("HF_HOME", std::nullopt);
  EXPECT_EQ(cache(), home_ / ".cache/huggingface/hub");
  environment_.set("XDG_CACHE_HOME", home_ / "xdg");
  EXPECT_EQ(cache(), home_ / "xdg/huggingface/hub");
  environment_.set("HF_HOME", "~/hf");
  EXPECT_EQ(cache(), home_ / "hf/hub");
  environment_.set("HF_HUB_CACHE", home_ / "models");
  EXPECT_EQ(cache(), home_ / "models");

  environment_.set("HF_HUB_ETAG_TIMEOUT", "99999999999999999999999");
  EXPECT_EQ(detail::HubSettings::from_environment().metadata_timeout, std::chrono::hours(24));
  EXPECT_NO_THROW(resolve());
  environment_.set("HF_ENDPOINT", "127.0.0.1");
  EXPECT_THAT(resolving(), refuses_with("HF_ENDPOINT"));
  environment_.set("HF_HUB_ETAG_TIMEOUT", "soon");
  EXPECT_THAT(resolving(), refuses_with("HF_HUB_ETAG_TIMEOUT", "soon"));
}

TEST(RealHub, ServesGpt2) {
  LATHE_SKIP_WITHOUT_HUB_MODELS();
  const fs::path folder = resolve_model("openai-community/gpt2", {.weights = false});
  EXPECT_EQ(read_json(folder / "config.json").at("model_type"), "gpt2");
  EXPECT_TRUE(fs::exists(folder / "tokenizer.json"));
}

}  // namespace
}  // namespace lathe::test::hub_test
