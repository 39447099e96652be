// The processes of a job, or some of them, and the small things that their hosts agree on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <numeric>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <lathe/backend/ranks/transport.hpp>
#include <lathe/core/error.hpp>

namespace lathe {
namespace detail {

/// Of the exception that is being handled.
inline Standing standing_after_exception() {
  try {
    throw;
  } catch (const PeerStopped& stop) {
    return {Standing::bystander, stop.what()};
  } catch (const InputError& error) {
    return {Standing::refused_input, error.what()};
  } catch (const std::bad_alloc&) {
    return {Standing::failed, "out of memory"};
  } catch (const std::exception& error) {
    return {Standing::failed, error.what()};
  } catch (...) {
    return {Standing::failed, "an exception that is no std::exception"};
  }
}

/// The failure of the lowest rank that has one, which it names unless all had the same.
inline void throw_first_failure(const std::vector<Standing>& all) {
  const auto first = std::ranges::find_if(all, &Standing::is_a_failure);
  if (first == all.end()) return;
  const bool is_common = std::ranges::count(all, *first) == std::ssize(all);
  const std::string text = is_common ? first->text : with_rank(first->text, first - all.begin());
  if (first->kind == Standing::refused_input) throw InputError(text);
  throw Error(text);
}

}  // namespace detail

/// A handle. A default one is this process alone. Every member must make the calls that return something of
/// the others', in the same order.
class Ranks {
 public:
  Ranks() = default;
  explicit Ranks(std::shared_ptr<detail::Transport> transport)
      : transport_(std::move(transport)), members_(transport_->nodes().size()), rank_(transport_->rank()) {
    std::iota(members_.begin(), members_.end(), 0);
  }

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  bool is_first() const { return rank_ == 0; }

  /// Each rank's `value`, in their order.
  template <class Value>
    requires std::is_trivially_copyable_v<Value> && (!std::is_same_v<Value, bool>)
  std::vector<Value> all_gather(const Value& value) const {
    const auto all = std::make_shared<std::vector<Value>>(size(), value);
    const auto place_of = [&](int peer) {
      return detail::Message{peer, reinterpret_cast<std::byte*>(&(*all)[peer]), sizeof(Value)};
    };
    swap_with_all(place_of, all);
    return *all;
  }

  std::vector<std::string> all_gather(const std::string& bytes) const {
    const auto all = std::make_shared<std::vector<std::string>>();
    for (const std::size_t length : all_gather(bytes.size())) all->emplace_back(bytes).resize(length);
    const auto place_of = [&](int peer) {
      std::string& theirs = (*all)[peer];
      return detail::Message{peer, reinterpret_cast<std::byte*>(theirs.data()), std::ssize(theirs)};
    };
    swap_with_all(place_of, all);
    return *all;
  }

  void barrier() const { all_gather('\0'); }
  bool any(bool holds) const { return std::ranges::max(all_gather(int{holds})) != 0; }

  /// Runs `work` on every rank. If it throws on one, it throws on all, with that rank's message and number.
  /// A rank that takes over 20 seconds to notice ends the job.
  template <class Work>
  auto together(const Work& work) const {
    if constexpr (std::is_void_v<decltype(work())>) {
      guard(work);
    } else {
      std::optional<decltype(work())> result;
      guard([&] { result.emplace(work()); });
      return *std::move(result);
    }
  }

  /// Runs `work`, which waits for no other rank, and then waits for all. Any one's Error is thrown on all at
  /// this very place, so it can be handled.
  void on_each(const std::function<void()>& work) const {
    if (size() == 1) return work();
    std::string own(1, detail::Standing::bystander);
    try {
      work();
    } catch (const std::runtime_error&) {
      const detail::Standing standing = detail::standing_after_exception();
      own = static_cast<char>(standing.kind) + standing.text;
    }
    std::vector<detail::Standing> all;
    for (const std::string& theirs : all_gather(own))
      all.push_back({static_cast<detail::Standing::Kind>(theirs.front()), theirs.substr(1)});
    detail::throw_first_failure(all);
  }

  /// Likewise, but only the first rank runs it.
  void on_first(const std::function<void()>& work) const {
    on_each([&] {
      if (is_first()) work();
    });
  }

  /// For each rank, a number that those on one machine share.
  std::vector<int> nodes() const {
    std::vector<int> all = members_;
    for (int& member : all) member = transport_ ? transport_->nodes()[member] : 0;
    return all;
  }

  /// Those of these ranks that `ranks` lists, in that order. This one must be among them.
  Ranks only(const std::vector<int>& ranks) const {
    Ranks some = *this;
    some.members_ = ranks;
    for (int& member : some.members_) member = members_[member];
    some.rank_ = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
    return some;
  }

  /// For a back end's collectives. Call the result once, to wait for the end.
  std::function<void()> start(detail::Exchange exchange) const {
    if (size() == 1) return [] {};
    for (auto* messages : {&exchange.sends, &exchange.receives}) {
      std::erase_if(*messages, [](const detail::Message& message) { return message.bytes == 0; });
      for (detail::Message& message : *messages) message.peer = members_[message.peer];
    }
    return [transport = transport_, ticket = transport_->start(std::move(exchange))] {
      transport->wait(ticket);
    };
  }

  /// The others, each rank starting with its own neighbour so that none is flooded.
  std::vector<int> peers() const {
    std::vector<int> others;
    for (int distance = 1; distance < size(); ++distance) others.push_back((rank_ + distance) % size());
    return others;
  }

 private:
  friend const std::shared_ptr<detail::Transport>& transport_of(const Ranks& ranks) {
    return ranks.transport_;
  }
  friend const std::vector<int>& members_of(const Ranks& ranks) { return ranks.members_; }

  void swap_with_all(const std::function<detail::Message(int)>& place_of,
                     std::shared_ptr<void> memory) const {
    detail::Exchange exchange{.memory = std::move(memory)};
    for (const int peer : peers()) {
      exchange.sends.push_back(place_of(rank_));
      exchange.sends.back().peer = peer;
      exchange.receives.push_back(place_of(peer));
    }
    start(std::move(exchange))();
  }

  void guard(const std::function<void()>& work) const {
    if (size() == 1 || transport_->is_guarded) return work();
    transport_->is_guarded = true;
    try {
      work();
      barrier();
      transport_->is_guarded = false;
    } catch (...) {
      transport_->is_guarded = false;
      ++transport_->regroupings;
      const std::vector<detail::Standing> all = transport_->regroup(detail::standing_after_exception());
      rethrow_if_foreign();
      detail::throw_first_failure(all);
      const auto gone = std::ranges::find(all, detail::Standing::ended, &detail::Standing::kind);
      throw Error(gone != all.end() ? detail::stop_text(*gone, gone - all.begin()) : all[rank_].text);
    }
  }

  /// A callback's exception keeps its type on the rank that threw it.
  static void rethrow_if_foreign() {
    try {
      throw;
    } catch (const Error&) {
      return;
    } catch (const detail::ExchangeFailed&) {
      return;
    } catch (const std::bad_alloc&) {
      return;
    }
  }

  std::shared_ptr<detail::Transport> transport_;
  std::vector<int> members_{0};  // by their numbers in the job
  int rank_ = 0;
};

namespace detail {

inline int ranks_on_this_node(const Ranks& ranks) {
  const std::vector<int> nodes = ranks.nodes();
  return static_cast<int>(std::ranges::count(nodes, nodes[ranks.rank()]));
}

/// `fingerprint` is of something that every rank has been given for itself. Nothing if all have the first's.
inline std::optional<int> first_that_differs(const Ranks& ranks, const std::string& fingerprint) {
  const std::vector<std::string> all = ranks.all_gather(fingerprint);
  const auto other = std::ranges::find_if(all, [&](const std::string& each) { return each != all.front(); });
  return other != all.end() ? std::optional(static_cast<int>(other - all.begin())) : std::nullopt;
}

inline void require_the_same(const Ranks& ranks, const std::string& what, const std::string& fingerprint) {
  if (const std::optional<int> rank = first_that_differs(ranks, fingerprint))
    throw InputError(cat("rank ", *rank, " has other ", what, " than rank 0; all must be given the same"));
}

/// One rank on each machine runs `work` before the others do, who then find its downloads and its tokens in
/// the caches.
inline void leaders_first(const Ranks& ranks, const std::function<void()>& work) {
  const std::vector<int> nodes = ranks.nodes();
  const bool leads = std::ranges::find(nodes, nodes[ranks.rank()]) - nodes.begin() == ranks.rank();
  if (leads) work();
  ranks.barrier();
  if (!leads) work();
}

}  // namespace detail
}  // namespace lathe
