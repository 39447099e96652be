// Fused attention by cuDNN, with a graph kept for each shape.
#pragma once

#include <cstdint>
#include <cstring>  // which the front end uses, but does not include
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <cudnn_frontend.h>

#include <lathe/backend/gpu/attention/fused_call.hpp>
#include <lathe/backend/gpu/native/status.hpp>

namespace lathe::detail::native {

/// Describes one pass to cuDNN.
class AttentionGraph {
 public:
  using Graph = cudnn_frontend::graph::Graph;
  enum Id : std::int64_t {
    q = 1,
    k,
    v,
    out,
    statistics,
    d_out,
    d_q,
    d_k,
    d_v,
    q_lengths,
    k_lengths,
    first_offsets
  };

  AttentionGraph(const FusedShape& shape, bool is_deterministic) : shape_(shape) {
    graph_->set_io_data_type(shape.element == Element::bf16 ? Type::BFLOAT16 : Type::HALF)
        .set_intermediate_data_type(Type::FLOAT)
        .set_compute_data_type(Type::FLOAT);
    if (shape.is_backward) {
      describe_backward(is_deterministic);
    } else {
      describe_forward();
    }
  }

  const std::shared_ptr<Graph>& graph() const { return graph_; }

  /// Of exactly the tensors that the call's graph has.
  static std::unordered_map<std::int64_t, void*> addresses(const FusedCall& call) {
    std::unordered_map<std::int64_t, void*> all;
    const auto add = [&](Id id, const void* address, const std::int64_t* offsets) {
      all[id] = const_cast<void*>(address);  // the interface has no const
      if (call.shape.is_ragged && offsets != nullptr)
        all[first_offsets + id] = const_cast<std::int64_t*>(offsets);
    };
    const SequenceOffsets& offsets = call.offsets;
    add(q, call.q, offsets.queries);
    add(k, call.k, offsets.keys);
    add(v, call.v, offsets.keys);
    add(out, call.out, offsets.queries);
    add(statistics, call.statistics, call.shape.statistics_by_token ? offsets.statistics : nullptr);
    if (call.shape.is_ragged) {
      for (const Id id : {q_lengths, k_lengths}) add(id, offsets.lengths, nullptr);
    }
    if (call.shape.is_backward) {
      for (const auto& [id, address] :
           {std::pair<Id, const void*>{d_out, call.d_out}, {d_q, call.d_q}, {d_k, call.d_k}, {d_v, call.d_v}})
        add(id, address, nullptr);
    }
    return all;
  }

 private:
  using Type = cudnn_frontend::DataType_t;
  using Attributes = cudnn_frontend::graph::Tensor_attributes;
  using Tensor = std::shared_ptr<Attributes>;

  Tensor numbers(std::int64_t id, Index count, Type type) const {
    return graph_->tensor(
        Attributes().set_uid(id).set_dim({count, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(type));
  }

  /// A gradient shares the offsets of `like`.
  Tensor described(const Tensor& tensor, Id id, const Tensor& like = {}) const {
    const bool is_of_keys = id == k || id == v || id == d_k || id == d_v;
    const StridedLayout layout = id == statistics ? shape_.statistics()
                                 : is_of_keys     ? shape_.keys()
                                                  : shape_.queries();
    tensor->set_uid(id)
        .set_dim({layout.sizes.begin(), layout.sizes.end()})
        .set_stride({layout.strides.begin(), layout.strides.end()});
    if (id == statistics) tensor->set_data_type(Type::FLOAT);
    if (shape_.is_ragged && (id != statistics || shape_.statistics_by_token)) {
      tensor->set_ragged_offset(like ? like->get_ragged_offset()
                                     : numbers(first_offsets + id, shape_.batch + 1, Type::INT64));
    }
    return tensor;
  }
  Tensor input(Id id, const Tensor& like = {}) const {
    return described(graph_->tensor(Attributes()), id, like);
  }
  void output(const Tensor& tensor, Id id, const Tensor& like = {}) const {
    described(tensor, id, like)->set_output(true);
  }

  template <class Options>
  Options causal() const {
    Options options;
    options.set_attn_scale(shape_.scale)
        .set_diagonal_alignment(cudnn_frontend::DiagonalAlignment_t::TOP_LEFT)
        .set_diagonal_band_right_bound(0);
    if (shape_.window > 0)
      options.set_diagonal_band_left_bound(static_cast<int>(shape_.window));  // with its own
    if (shape_.is_ragged) {
      options.set_padding_mask(true)
          .set_seq_len_q(numbers(q_lengths, shape_.batch, Type::INT32))
          .set_seq_len_kv(numbers(k_lengths, shape_.batch, Type::INT32));
    }
    return options;
  }

  void describe_forward() const {
    auto options = causal<cudnn_frontend::graph::SDPA_attributes>();
    options.set_generate_stats(true);
    const auto results = graph_->sdpa(input(q), input(k), input(v), options);
    output(results[0], out);
    output(results[1], statistics);
  }

  void describe_backward(bool is_deterministic) const {
    auto options = causal<cudnn_frontend::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(is_deterministic);
    if (shape_.statistics_by_token)
      options.set_max_total_seq_len_q(shape_.tokens).set_max_total_seq_len_kv(shape_.tokens);
    const Tensor queries = input(q), keys = input(k), values = input(v), result = input(out);
    const auto gradients = graph_->sdpa_backward(queries, keys, values, result, input(d_out, result),
                                                 input(statistics), options);
    output(gradients[0], d_q, queries);
    output(gradients[1], d_k, keys);
    output(gradients[2], d_v, values);
  }

  FusedShape shape_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
};

class CudnnAttention {
 public:
  CudnnAttention(cudaStream_t stream, const DeviceOptions& options)
      : is_deterministic_(options.is_deterministic), log_(options.log) {
    require(cudnnSetStream(handle_.get(), stream), "taking a stream");
  }

  std::optional<Index> workspace(const FusedShape& shape) { return kernel_for(shape).workspace; }

  void attend(const FusedCall& call) {
    auto addresses = AttentionGraph::addresses(call);
    require(kernel_for(call.shape).graph->execute(handle_.get(), addresses, call.workspace), "attending");
  }

 private:
  using Handle = Owned<cudnnHandle_t, cudnnDestroy>;

  struct Kernel {
    std::shared_ptr<AttentionGraph::Graph> graph;
    std::optional<Index> workspace{};  // nothing if cuDNN has no kernel
  };

  static void require(cudnnStatus_t status, std::string_view doing) {
    if (status != CUDNN_STATUS_SUCCESS)
      throw Error(cat("cuDNN failed while ", doing, ": ", cudnnGetErrorString(status)));
  }
  static void require(cudnn_frontend::error_t status, std::string_view doing) {
    if (status.is_bad()) throw Error(cat("cuDNN failed while ", doing, ": ", status.get_message()));
  }

  /// What cuDNN supports depends on its version and on the GPU, so it is asked, and any refusal is an answer.
  const Kernel& kernel_for(const FusedShape& shape) {
    if (const auto known = kernels_.find(shape.key()); known != kernels_.end()) return known->second;
    Kernel kernel{AttentionGraph(shape, is_deterministic_).graph()};
    if (auto built = kernel.graph->build(handle_.get(), {cudnn_frontend::HeurMode_t::A}); built.is_good()) {
      std::int64_t bytes = 0;
      require(kernel.graph->get_workspace_size(bytes), "sizing its workspace");
      kernel.workspace = bytes;
    } else if (log_) {
      std::exchange(log_, {})(
          cat("cuDNN has no kernel for some attention, which so takes slower tiles: ", built.get_message()));
    }
    return kernels_.emplace(shape.key(), std::move(kernel)).first->second;
  }

  bool is_deterministic_;
  Log log_;  // until it has been told once
  Handle handle_ = make_owned<Handle>([](cudnnHandle_t* made) { require(cudnnCreate(made), "starting"); });
  std::map<decltype(FusedShape().key()), Kernel> kernels_;
};

}  // namespace lathe::detail::native
