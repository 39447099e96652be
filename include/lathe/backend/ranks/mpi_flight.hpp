// One exchange as MPI requests.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include <mpi.h>

#include <lathe/backend/ranks/transport.hpp>
#include <lathe/core/error.hpp>

namespace lathe::detail {

inline void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw ExchangeFailed(cat(call, " failed: ", text.data()));
}

class MpiFlight {
 public:
  explicit MpiFlight(std::shared_ptr<void> memory) : memory_(std::move(memory)) {}

  void post(const Exchange& exchange, MPI_Comm channel) {
    post(exchange.receives, channel, /*sends=*/false);
    receives_ = requests_.size();
    post(exchange.sends, channel, /*sends=*/true);
  }

  bool has_landed() const { return landed_ == requests_.size(); }

  /// Lets MPI move data. True if some message has ended.
  bool advance() {
    if (has_landed()) return false;
    ended_.resize(requests_.size());
    statuses_.resize(requests_.size());
    int count = 0;
    const int outcome = MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                                     ended_.data(), statuses_.data());
    if (outcome != MPI_ERR_IN_STATUS) check_mpi(outcome, "MPI_Testsome");
    landed_ += std::max(count, 0);
    for (int i = 0; i < count; ++i) require_as_posted(ended_[i], statuses_[i], outcome == MPI_ERR_IN_STATUS);
    return count > 0;
  }

  std::set<int> awaited_peers() const {
    std::set<int> peers;
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (requests_[i] != MPI_REQUEST_NULL) peers.insert(postings_[i].peer);
    }
    return peers;
  }

  /// MPI may still touch the memory, so the flight must be kept.
  void abandon() {
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (requests_[i] == MPI_REQUEST_NULL) continue;
      if (i < receives_) MPI_Cancel(&requests_[i]);
      MPI_Request_free(&requests_[i]);
    }
    landed_ = requests_.size();
  }

 private:
  /// A large message goes in contiguous pieces, which shared memory and RDMA move with one copy.
  static constexpr Index piece_bytes = 4 << 20;
  /// Smaller ones to one peer go together, since each would cost more in latency than in bytes.
  static constexpr Index small_bytes = 32 << 10;

  struct Posting {
    int peer;
    Index bytes;
  };

  /// A message of another size shows that the two ranks are not in the same collective.
  void require_as_posted(std::size_t request, const MPI_Status& status, bool has_error_field) const {
    int kind = MPI_SUCCESS, bytes = 0;
    if (has_error_field) MPI_Error_class(status.MPI_ERROR, &kind);
    if (kind != MPI_SUCCESS && kind != MPI_ERR_TRUNCATE)
      check_mpi(kind, cat("an exchange with rank ", postings_[request].peer).c_str());
    if (request >= receives_) return;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    if (kind == MPI_SUCCESS && bytes == postings_[request].bytes) return;
    throw ExchangeFailed(
        cat("rank ", postings_[request].peer, " is in another call; every rank must make the same calls"));
  }

  struct Bundle {
    std::vector<int> lengths;
    std::vector<MPI_Aint> places;
    Index bytes = 0;
  };

  void post(const std::vector<Message>& messages, MPI_Comm channel, bool sends) {
    const auto post_one = [&](int peer, void* data, Index count, MPI_Datatype type, Index bytes) {
      postings_.push_back({peer, bytes});
      MPI_Request* request = &requests_.emplace_back(MPI_REQUEST_NULL);
      check_mpi(sends ? MPI_Isend(data, static_cast<int>(count), type, peer, 0, channel, request)
                      : MPI_Irecv(data, static_cast<int>(count), type, peer, 0, channel, request),
                sends ? "MPI_Isend" : "MPI_Irecv");
    };
    const auto post_bundle = [&](int peer, const Bundle& bundle) {
      MPI_Datatype type = MPI_DATATYPE_NULL;
      check_mpi(MPI_Type_create_hindexed(static_cast<int>(bundle.lengths.size()), bundle.lengths.data(),
                                         bundle.places.data(), MPI_BYTE, &type),
                "MPI_Type_create_hindexed");
      check_mpi(MPI_Type_commit(&type), "MPI_Type_commit");
      post_one(peer, MPI_BOTTOM, 1, type, bundle.bytes);
      MPI_Type_free(&type);
    };

    std::map<int, Bundle> bundles;
    for (const auto& [peer, data, bytes] : messages) {
      if (bytes >= small_bytes) {
        for (Index done = 0; done < bytes; done += piece_bytes) {
          const Index piece = std::min(piece_bytes, bytes - done);
          post_one(peer, data + done, piece, MPI_BYTE, piece);
        }
        continue;
      }
      Bundle& bundle = bundles[peer];
      bundle.lengths.push_back(static_cast<int>(bytes));
      MPI_Get_address(data, &bundle.places.emplace_back());
      bundle.bytes += bytes;
      if (bundle.bytes >= piece_bytes) post_bundle(peer, std::exchange(bundle, {}));
    }
    for (const auto& [peer, bundle] : bundles) {
      if (bundle.bytes > 0) post_bundle(peer, bundle);
    }
  }

  std::shared_ptr<void> memory_;
  std::vector<MPI_Request> requests_;  // the receives come first
  std::vector<Posting> postings_;
  std::vector<int> ended_;
  std::vector<MPI_Status> statuses_;
  std::size_t receives_ = 0, landed_ = 0;
};

}  // namespace lathe::detail
