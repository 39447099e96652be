#pragma once

#include <vector>

#include <lathe/backend/concept.hpp>

namespace lathe {
namespace detail {
template <Backend B>
class PassContext;
}

/// The keys and values of one sequence's earlier tokens, for each attention layer.
template <Backend B>
class KvCache {
 public:
  explicit KvCache(Index capacity) : capacity_(capacity) {}

  /// The tokens that it holds, which is the next one's position.
  Index length() const { return length_; }

 private:
  friend class detail::PassContext<B>;

  Index capacity_;
  Index length_ = 0;
  std::vector<detail::Qkv<typename B::Tensor>> layers_;
};

}  // namespace lathe
