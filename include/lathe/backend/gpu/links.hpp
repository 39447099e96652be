// A device's links to those of other ranks.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <lathe/backend/gpu/vendor.hpp>

namespace lathe::detail {

template <GpuVendor V>
class Links {
 public:
  explicit Links(V& vendor) : vendor_(vendor) {}
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;
  ~Links() { drop(); }

  /// All those ranks must make their first call together.
  typename V::Link& among(const Ranks& ranks) {
    require_no_failure();
    transport_ = transport_of(ranks);
    regroupings_ = transport_->regroupings;
    return links_.try_emplace(members_of(ranks), vendor_, ranks).first->second;
  }

  /// For a host that waits for its device, which may be waiting for a rank that will never come.
  void check(double waited_seconds) {
    require_no_failure();
    if (links_.empty()) return;
    try {
      for (auto& entry : links_) entry.second.check();
      if (waited_seconds > 1) transport_->require_no_failure();
      if (waited_seconds > transport_->timeout_seconds) {
        throw ExchangeFailed(cat("rank ", transport_->rank(), "'s GPU has waited for other ranks for ",
                                 transport_->timeout_seconds, " seconds; see ddp_timeout"));
      }
    } catch (...) {
      failure_ = std::current_exception();
      drop();
      throw;
    }
  }

  void drop() {
    if (!links_.empty()) V::Link::destroy_together([&] { links_.clear(); });
  }

  /// Collectives that were given up have left their tensors wrong, so a failure stands until the ranks have
  /// regrouped. They have then not all started the same collectives, and need new links.
  void require_no_failure() {
    if (transport_ && transport_->regroupings != std::exchange(regroupings_, transport_->regroupings)) {
      failure_ = nullptr;
      drop();
    }
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  V& vendor_;
  std::shared_ptr<Transport> transport_;
  Index regroupings_ = 0;
  std::exception_ptr failure_;
  std::map<std::vector<int>, typename V::Link> links_;
};

}  // namespace lathe::detail
