// Sums gradients over the ranks while the backward pass runs: among the shards after every block, so that no
// rank keeps a whole gradient, and among the replicas once a step, in buckets.
//
// A gradient is taken from its parameter, and whatever arrives there later is reduced later and added. So a
// wrong guess that a block has finished costs only time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include <lathe/parallel/gatherer.hpp>

namespace lathe::detail {

template <Backend B>
class GradientReducer {
 public:
  using Tensor = typename B::Tensor;

  /// It borrows the units.
  GradientReducer(const B& backend, const Mesh& mesh, const std::vector<Unit<B>>& units)
      : backend_(backend),
        shards_(communicator_for(backend, mesh.shards)),
        replicas_(communicator_for(backend, mesh.replicas)),
        units_(units),
        averaging_(1.0F / static_cast<float>(mesh.all.size())) {
    for (const Unit<B>& unit : units) {
      Index elements = 0;
      for (const Parameter<B>& parameter : unit.parameters) elements += parameter.shape().elements();
      if (unit.is_block) block_elements_ = std::max(block_elements_, elements);
    }
  }

  void begin_pass(bool is_last) {
    is_last_pass_ = is_last;
    factor_ = 1;
    scattered_block_.reset();
    Index elements = 0;
    for_each_trained([&](const Parameter<B>& parameter) { elements += parameter.shape().elements(); });
    bucket_limit_ = std::min(elements / shards_.ranks().size() / least_buckets, most_bucket_elements);
  }

  /// The backward pass has left that block, or else the head.
  void after(std::optional<std::size_t> block) {
    if (is_sharded()) {
      scatter();
      block = std::exchange(scattered_block_, block);  // whose sum has just landed
    }
    if (!is_last_pass_ || !block) return;
    for (const Parameter<B>& parameter : units_[*block].parameters) add_to_bucket(parameter);
  }

  void end_pass() {
    if (!is_sharded()) return;
    scatter();
    land_scatter();
  }

  void finish() {
    end_pass();
    for_each_trained([&](const Parameter<B>& parameter) { add_to_bucket(parameter); });
    send_bucket();
    for (auto& flight : buckets_) flight.sums.advance();
    while (!buckets_.empty()) land_bucket();
    is_last_pass_ = false;
    factor_ = averaging_;
  }

 private:
  static constexpr Index least_buckets = 8, most_bucket_elements = 8 << 20, most_rounds = 16;

  struct Flight {
    std::vector<Parameter<B>> parameters{};
    Pending<Tensor> sums{};
  };

  bool is_sharded() const { return shards_.ranks().size() > 1; }
  bool is_replicated() const { return replicas_.ranks().size() > 1; }

  template <class Use>
  void for_each_trained(const Use& use) const {
    for (const Unit<B>& unit : units_) {
      for (const Parameter<B>& parameter : unit.parameters) {
        if (parameter.trainable()) use(parameter);
      }
    }
  }

  /// Where the sum over the shards' ranks adds up.
  Tensor& scattered(const Parameter<B>& parameter) const {
    return is_replicated() ? state_of(parameter).scattered : state_of(parameter).reduced;
  }

  void scatter() {
    land_scatter();
    std::vector<ToScatter<Tensor>> wholes;
    Index elements = 0;
    for_each_trained([&](const Parameter<B>& parameter) {
      Tensor whole = parameter.gradient().take();
      if (!whole) return;
      elements += whole.shape().elements();
      wholes.push_back(
          {std::move(whole), state_of(parameter).layout, std::exchange(scattered(parameter), {})});
      scattering_.parameters.push_back(parameter);
    });
    if (wholes.empty()) return;
    // An embedding's gradient may be many times a block's, and gets no more room than about that.
    const auto rounds = static_cast<int>(std::clamp<Index>(elements / block_elements_, 1, most_rounds));
    scattering_.sums = shards_.reduce_scatter(std::move(wholes), factor_, rounds);
  }

  void land_scatter() {
    Flight flight = std::exchange(scattering_, {});
    std::vector<Tensor> sums = std::move(flight.sums).get();
    for (std::size_t i = 0; i < sums.size(); ++i) scattered(flight.parameters[i]) = std::move(sums[i]);
  }

  void add_to_bucket(const Parameter<B>& parameter) {
    if (!is_replicated()) return;
    Tensor gradient = is_sharded() ? std::exchange(scattered(parameter), {}) : parameter.gradient().take();
    if (!gradient) return;
    bucket_elements_ += gradient.shape().elements();  // alike on all replicas, which hold the same shards
    bucket_.push_back(std::move(gradient));
    bucket_parameters_.push_back(parameter);
    if (bucket_elements_ >= bucket_limit_) send_bucket();
  }

  /// Of three buckets in a row, the newest is being collected, the next summed and shared, and the last
  /// lands.
  void send_bucket() {
    if (bucket_.empty()) return;
    if (buckets_.size() == 2) land_bucket();
    if (!buckets_.empty()) buckets_.back().sums.advance();
    buckets_.push_back({std::exchange(bucket_parameters_, {}),
                        replicas_.all_reduce(std::exchange(bucket_, {}), is_sharded() ? 1 : factor_)});
    bucket_elements_ = 0;
  }

  void land_bucket() {
    Flight flight = std::move(buckets_.front());
    buckets_.pop_front();
    std::vector<Tensor> sums = std::move(flight.sums).get();
    for (std::size_t i = 0; i < sums.size(); ++i) {
      Tensor& reduced = state_of(flight.parameters[i]).reduced;
      reduced = reduced ? scale_add(backend_, sums[i], 1, std::move(reduced)) : std::move(sums[i]);
    }
  }

  B backend_;
  CommunicatorOf<B> shards_, replicas_;
  const std::vector<Unit<B>>& units_;
  float averaging_, factor_ = averaging_;
  bool is_last_pass_ = false;
  Index block_elements_ = 1;  // of the largest

  Flight scattering_;
  std::optional<std::size_t> scattered_block_;

  std::vector<Tensor> bucket_;
  std::vector<Parameter<B>> bucket_parameters_;
  Index bucket_elements_ = 0, bucket_limit_ = most_bucket_elements;
  std::deque<Flight> buckets_;
};

}  // namespace lathe::detail
