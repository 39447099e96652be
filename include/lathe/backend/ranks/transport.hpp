// Moves bytes between the processes of a job. Every collective is made of such exchanges, so a rank always
// knows whom it waits for.
#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/shape.hpp>

namespace lathe::detail {

struct Message {
  int peer = 0;
  std::byte* data = nullptr;
  Index bytes = 0;
};

/// Between two ranks, messages meet in the order in which they are listed, and must be of one size.
struct Exchange {
  std::vector<Message> sends{}, receives{};
  std::shared_ptr<void> memory{};  // kept until the exchange has ended, or for good if it never does
};

/// Why a rank has stopped exchanging.
struct Standing {
  enum Kind : char { bystander = 'b', ended = 'x', failed = 'f', refused_input = 'i' };

  Kind kind = bystander;
  std::string text{};

  bool is_a_failure() const { return kind == failed || kind == refused_input; }
  friend bool operator==(const Standing&, const Standing&) = default;
};

/// The ranks are no longer in step. It is no Error, so that nothing which handles those goes on as if they
/// were.
class ExchangeFailed : public std::exception {
 public:
  explicit ExchangeFailed(std::string message)
      : message_(std::make_shared<std::string>(std::move(message))) {}
  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;
};

/// Because a rank that this one waited for has stopped exchanging.
class PeerStopped : public ExchangeFailed {
 public:
  using ExchangeFailed::ExchangeFailed;
};

inline std::string with_rank(const std::string& message, std::size_t rank) {
  return message.find(" (on rank ") != std::string::npos ? message : cat(message, " (on rank ", rank, ')');
}

inline std::string stop_text(const Standing& standing, std::size_t rank) {
  if (standing.is_a_failure()) return with_rank(standing.text, rank);
  if (standing.kind == Standing::bystander) return standing.text;
  return cat("rank ", rank, " ended while others waited for it; every rank must make the same calls");
}

class Transport {
 public:
  using Ticket = Index;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  /// For each rank, the lowest rank on its machine.
  virtual const std::vector<int>& nodes() const = 0;

  virtual Ticket start(Exchange exchange) = 0;
  /// Throws ExchangeFailed, at the latest once nothing has moved for `timeout_seconds`.
  virtual void wait(Ticket ticket) = 0;

  /// Gives up every exchange, and learns each rank's standing. Exchanges can then start afresh. If some rank
  /// does not do the same soon, it ends the job.
  virtual std::vector<Standing> regroup(const Standing& own) = 0;
  virtual void close(bool /*has_failed*/) {}
  /// For a rank that waits for the others elsewhere than in `wait`. Throws PeerStopped if one has failed.
  virtual void require_no_failure() {}

  double timeout_seconds = 1800;
  Index regroupings = 0;
  bool is_guarded = false;  // by a Ranks::together that is under way
};

/// The first of ranks that do not exist, for a plan. It moves nothing, and counts what it would send.
class ImaginedTransport final : public Transport {
 public:
  explicit ImaginedTransport(std::vector<int> nodes) : nodes_(std::move(nodes)) {}

  int rank() const override { return 0; }
  const std::vector<int>& nodes() const override { return nodes_; }

  Ticket start(Exchange exchange) override {
    for (const Message& message : exchange.sends) {
      sent_bytes += message.bytes;
      if (nodes_[message.peer] != 0) sent_off_the_node += message.bytes;
    }
    memory_.push_back(std::move(exchange.memory));
    return std::ssize(memory_) - 1;
  }
  void wait(Ticket ticket) override { memory_[ticket].reset(); }
  std::vector<Standing> regroup(const Standing& own) override { return {nodes_.size(), own}; }

  Index sent_bytes = 0, sent_off_the_node = 0;

 private:
  std::vector<int> nodes_;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace lathe::detail
