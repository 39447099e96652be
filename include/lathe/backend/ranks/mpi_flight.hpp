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
  throw Error(cat(call, " failed: ", text.data()));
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
    int count = 0;
    check_mpi(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, ended_.data(),
                           MPI_STATUSES_IGNORE),
              "MPI_Testsome");
    landed_ += std::max(count, 0);
    return count > 0;
  }

  std::set<int> awaited_peers() const {
    std::set<int> peers;
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (requests_[i] != MPI_REQUEST_NULL) peers.insert(peers_[i]);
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

  struct Bundle {
    std::vector<int> lengths;
    std::vector<MPI_Aint> places;
    Index bytes = 0;
  };

  void post(const std::vector<Message>& messages, MPI_Comm channel, bool sends) {
    const auto post_one = [&](int peer, void* data, Index count, MPI_Datatype type) {
      peers_.push_back(peer);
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
      post_one(peer, MPI_BOTTOM, 1, type);
      MPI_Type_free(&type);
    };

    std::map<int, Bundle> bundles;
    for (const auto& [peer, data, bytes] : messages) {
      if (bytes >= small_bytes) {
        for (Index done = 0; done < bytes; done += piece_bytes)
          post_one(peer, data + done, std::min(piece_bytes, bytes - done), MPI_BYTE);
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
  std::vector<int> peers_, ended_;
  std::size_t receives_ = 0, landed_ = 0;
};

}  // namespace lathe::detail
