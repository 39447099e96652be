// The transport over MPI. No call blocks, so a rank notices a peer that has failed or stays away.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <iostream>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <mpi.h>

#include <lathe/backend/ranks/mpi_flight.hpp>

namespace lathe::detail {

inline bool mpi_is_running() {
  int started = 0, finished = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finished);
  return started != 0 && finished == 0;
}

/// Paces a loop that polls: briskly while things happen, and then in naps that leave the core to others.
class Patience {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - since_).count(); }
  void renew() { since_ = Clock::now(); }

  void pause() const {
    using namespace std::chrono_literals;
    const double waited = seconds();
    if (waited < 0.002) return std::this_thread::yield();
    std::this_thread::sleep_for(waited < 1 ? 50us : 2000us);
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point since_ = Clock::now();
};

/// It starts MPI unless the program has, and ends only an MPI that it started.
class MpiTransport final : public Transport {
 public:
  MpiTransport() : owns_mpi_(!mpi_is_running()) {
    int finished = 0, level = 0;
    MPI_Finalized(&finished);
    if (finished != 0) throw Error("MPI has been finalized, and cannot start again");
    check_mpi(owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)
                        : MPI_Query_thread(&level),
              "MPI_Init_thread");
    data_ = new_channel();
    notices_ = new_channel();
    MPI_Comm_rank(data_, &rank_);
    find_nodes();
    if (level >= MPI_THREAD_SERIALIZED) mover_ = std::thread([this] { keep_data_moving(); });
  }

  ~MpiTransport() override { close(/*has_failed=*/false); }

  int rank() const override { return rank_; }
  const std::vector<int>& nodes() const override { return nodes_; }

  Ticket start(Exchange exchange) override {
    const std::lock_guard lock(mutex_);
    if (is_closed_) throw Error("the lathe::Runtime has ended, and with it the other ranks");
    if (departed_) throw PeerStopped(stop_text({Standing::ended}, *departed_));
    MpiFlight& flight = flights_.emplace(++last_ticket_, std::move(exchange.memory)).first->second;
    flight.post(exchange, data_);
    wake_.notify_one();
    return last_ticket_;
  }

  void wait(Ticket ticket) override {
    const std::lock_guard lock(mutex_);
    if (mover_failure_) throw ExchangeFailed(*std::exchange(mover_failure_, std::nullopt));
    const auto found = flights_.find(ticket);
    if (found == flights_.end())
      throw ExchangeFailed("an earlier failure cut this model's work short; load it again");
    MpiFlight& flight = found->second;
    for (Patience patience; !flight.has_landed();) {
      if (flight.advance()) {
        patience.renew();
        continue;
      }
      if (patience.seconds() > 0.01) require_peers(flight, patience.seconds());
      patience.pause();
    }
    flights_.erase(found);
  }

  void require_no_failure() override {
    const std::lock_guard lock(mutex_);
    for (int peer = 0; !is_closed_ && peer < std::ssize(nodes_); ++peer) {
      const Standing* standing = standing_of(peer);
      if (standing != nullptr && standing->is_a_failure()) throw PeerStopped(stop_text(*standing, peer));
    }
  }

  std::vector<Standing> regroup(const Standing& own) override {
    const std::lock_guard lock(mutex_);
    mover_failure_.reset();
    MpiFlight& telling = tell_all(own);
    std::vector<Standing> all;
    for (const Patience patience; all.size() < nodes_.size(); patience.pause()) {
      telling.advance();
      while (all.size() < nodes_.size() && standing_of(static_cast<int>(all.size())) != nullptr)
        all.push_back(heard_[static_cast<int>(all.size())]);
      if (all.size() < nodes_.size() && patience.seconds() > std::min(grace_seconds, timeout_seconds))
        abort_job(own);
    }
    std::erase_if(heard_, [](const auto& entry) { return entry.second.kind != Standing::ended; });
    if (heard_.empty()) {
      data_ = new_channel();  // the old one may still hold stray messages
    } else {
      departed_ = heard_.begin()->first;
    }
    return all;
  }

  /// Those that still wait for this rank learn that it has ended. After a failure it may leave without
  /// MPI_Finalize, for which the launcher ends the rest.
  void close(bool has_failed) override {
    {
      const std::lock_guard lock(mutex_);
      if (std::exchange(is_closed_, true)) return;
    }
    wake_.notify_one();
    if (mover_.joinable()) mover_.join();
    if (!mpi_is_running()) return;
    try {
      MpiFlight& telling = tell_all({Standing::ended});
      if (!owns_mpi_) return telling.abandon();
      const Patience patience;
      for (int peer = 0; peer < std::ssize(nodes_);) {
        telling.advance();
        if (const Standing* standing = standing_of(peer); standing == nullptr) {
          if (has_failed && patience.seconds() > grace_seconds) return;
          patience.pause();
        } else if (standing->kind == Standing::ended) {
          ++peer;
        } else {
          heard_.erase(peer);
        }
      }
      MPI_Finalize();
    } catch (const ExchangeFailed& error) {
      std::cerr << error.what() << '\n';
    }
  }

 private:
  static constexpr double grace_seconds = 20;

  static MPI_Comm new_channel() {
    MPI_Comm channel = MPI_COMM_NULL;
    check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &channel), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(channel, MPI_ERRORS_RETURN);
    return channel;
  }

  [[noreturn]] void abort_job(const Standing& own) const {
    std::cerr << cat("lathe: ", stop_text(own, rank_), '\n') << std::flush;
    MPI_Abort(MPI_COMM_WORLD, own.kind == Standing::refused_input ? 2 : 1);
    std::_Exit(1);
  }

  void find_nodes() {
    int size = 0, lowest = rank_;
    MPI_Comm_size(data_, &size);
    MPI_Comm node = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(data_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &node),
              "MPI_Comm_split_type");
    check_mpi(MPI_Bcast(&lowest, 1, MPI_INT, 0, node), "MPI_Bcast");
    MPI_Comm_free(&node);
    nodes_.resize(size);
    check_mpi(MPI_Allgather(&lowest, 1, MPI_INT, nodes_.data(), 1, MPI_INT, data_), "MPI_Allgather");
  }

  /// MPI moves data only inside its calls, so without this nothing would overlap a kernel.
  void keep_data_moving() {
    std::unique_lock lock(mutex_);
    while (!is_closed_) {
      bool is_busy = false;
      try {
        for (auto& [ticket, flight] : flights_) {
          flight.advance();
          is_busy |= !flight.has_landed();
        }
      } catch (const ExchangeFailed& error) {
        mover_failure_ = error.what();
      }
      if (is_busy) {
        wake_.wait_for(lock, std::chrono::milliseconds(1));
      } else {
        wake_.wait(lock);
      }
    }
  }

  /// Null while that rank goes on exchanging.
  const Standing* standing_of(int peer) {
    if (const auto known = heard_.find(peer); known != heard_.end()) return &known->second;
    int has_come = 0, bytes = 0;
    MPI_Status status{};
    check_mpi(MPI_Iprobe(peer, 0, notices_, &has_come, &status), "MPI_Iprobe");
    if (has_come == 0) return nullptr;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    std::string notice(bytes, '\0');
    check_mpi(MPI_Recv(notice.data(), bytes, MPI_BYTE, peer, 0, notices_, MPI_STATUS_IGNORE), "MPI_Recv");
    return &(heard_[peer] = {static_cast<Standing::Kind>(notice.front()), notice.substr(1)});
  }

  void require_peers(MpiFlight& flight, double waited) {
    const std::set<int> peers = flight.awaited_peers();
    for (const int peer : peers) {
      const Standing* standing = standing_of(peer);
      if (standing == nullptr) continue;
      if (flight.advance()) return;  // what it sent before it stopped
      throw PeerStopped(stop_text(*standing, peer));
    }
    if (waited < timeout_seconds) return;
    throw ExchangeFailed(
        cat("waited ", timeout_seconds, " s for rank", peers.size() > 1 ? "s " : " ", join(peers),
            "; every rank must make the same calls, and ddp_timeout sets how long one may lag"));
  }

  /// Gives up every exchange, and sends each rank, this one too, the reason.
  MpiFlight& tell_all(const Standing& own) {
    for (auto& [ticket, flight] : std::exchange(flights_, {}))
      abandoned_.emplace_back(std::move(flight)).abandon();
    constexpr std::size_t longest_text = 2000;  // so that a notice goes out at once, with no handshake
    std::string& notice = sent_.emplace_back(static_cast<char>(own.kind) + own.text.substr(0, longest_text));
    Exchange notices;
    for (int peer = 0; peer < std::ssize(nodes_); ++peer)
      notices.sends.push_back({peer, reinterpret_cast<std::byte*>(notice.data()), std::ssize(notice)});
    MpiFlight& sending = abandoned_.emplace_back(nullptr);
    sending.post(notices, notices_);
    return sending;
  }

  bool owns_mpi_, is_closed_ = false;
  int rank_ = 0;
  std::vector<int> nodes_;
  MPI_Comm data_ = MPI_COMM_NULL, notices_ = MPI_COMM_NULL;
  Ticket last_ticket_ = 0;
  std::map<Ticket, MpiFlight> flights_;
  std::list<MpiFlight> abandoned_;
  std::list<std::string> sent_;
  std::map<int, Standing> heard_;
  std::optional<int> departed_;  // a rank that has ended, after which no exchange can succeed
  std::optional<std::string> mover_failure_;
  std::mutex mutex_;  // around every call to MPI
  std::condition_variable wake_;
  std::thread mover_;
};

}  // namespace lathe::detail
