// Attention with its products on the vendor's GEMM, a tile of queries at a time. One call multiplies for all
// the key heads, each with one member of its group.
//
// Beyond what GpuGemm needs, it takes `engine.table(bytes)`, which puts them on the device until its next
// call.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <lathe/backend/gpu/attention/kernels.hpp>
#include <lathe/backend/gpu/blas_call.hpp>
#include <lathe/backend/gpu/staging.hpp>
#include <lathe/backend/kokkos/transfer.hpp>

namespace lathe::detail {

template <KernelEngine E>
class TiledAttention {
 public:
  TiledAttention(const E& engine, const AttentionCall& call)
      : engine_(engine),
        call_(call),
        spec_(call.spec),
        element_(call.q.element),
        room_{tile_room(spec_, call.tokens(), call.key_rows)},
        facts_(upload_facts()) {}

  void forward() const {
    const bool has_lone_queries = !are_back_to_back(call_.sequences) && !call_.mask.drops();
    if (has_lone_queries) attend_lone_queries();
    const DenseTensor scores = empty<float>(engine_, room_), weights(engine_.arena(), element_, room_);
    for_each_part(has_lone_queries ? 2 : 1, [&](const Part& part) {
      score(part, call_.q, call_.k, scores, spec_.scale);
      softmax(part, {weights, scores}, {});
      weigh_keys(part, weights, call_.v, call_.out);
    });
  }

  void backward() const {
    const Shape of_keys{call_.tokens(), spec_.kv_heads * spec_.head_size};
    const DenseTensor d_k = zeros(engine_, Element::f32, of_keys),
                      d_v = zeros(engine_, Element::f32, of_keys);
    const DenseTensor scores = empty<float>(engine_, room_), weights(engine_.arena(), element_, room_);
    const DenseTensor d_weights = empty<float>(engine_, room_), d_scores(engine_.arena(), element_, room_);
    for_each_part(1, [&](const Part& part) {
      score(part, call_.q, call_.k, scores, spec_.scale);
      score(part, call_.d_out, call_.v, d_weights, 1);
      softmax(part, {weights, scores}, {d_scores, d_weights});
      add_to_keys(part, weights, call_.d_out, output_to(d_v));
      add_to_keys(part, d_scores, call_.q, output_to(d_k));
      weigh_keys(part, d_scores, call_.k, call_.d_q);
    });
    copy_matrix(engine_, matrix_of(d_k), extent_of(d_k), call_.d_k);
    copy_matrix(engine_, matrix_of(d_v), extent_of(d_v), call_.d_v);
  }

 private:
  static constexpr const char* label = "lathe::attention_gemm";

  struct Part : AttentionTile {
    Index member;  // of each group of heads
  };
  struct OutAndIn {
    DenseTensor out, in;
  };

  AttentionFacts upload_facts() const {
    std::vector<float> slopes(spec_.heads);
    for (Index head = 0; head < spec_.heads; ++head) slopes[head] = alibi_slope(spec_, head);
    const std::byte* table = engine_.table(joined_bytes<Sequence, float>(call_.sequences, slopes));
    return {spec_, reinterpret_cast<const Sequence*>(table), std::ssize(call_.sequences),
            reinterpret_cast<const float*>(table + call_.sequences.size_bytes()), call_.log_totals};
  }

  template <class Use>
  void for_each_part(Index least_length, const Use& use) const {
    for (const AttentionTile& tile :
         attention_tiles(spec_, call_.sequences, room_.elements(), least_length)) {
      for (Index member = 0; member < facts_.group(); ++member) use(Part{tile, member});
    }
  }

  template <class Matrix>
  Matrix of_queries(const Part& part, const Matrix& matrix) const {
    return matrix.from(part.token, part.member * spec_.head_size);
  }
  static MatrixOut of_scores(const Part& part, const DenseTensor& room) {
    return {room.bytes(), room.element(), part.stride()};
  }

  // From one key head's matrix to the next's.
  Index query_step() const { return facts_.group() * spec_.head_size; }
  Index key_step() const { return spec_.head_size; }
  static Index score_step(const Part& part) { return part.queries * part.stride(); }

  void score(const Part& part, const MatrixRef& queries, const MatrixRef& keys, const DenseTensor& out,
             float scale) const {
    const GemmTerm term{of_queries(part, queries), keys.from(part.key_row, 0).transposed(), spec_.head_size};
    engine_.multiply(label, blas_call(part.queries, part.keys, term, of_scores(part, out), scale,
                                      {spec_.kv_heads, query_step(), key_step(), score_step(part)}));
  }

  void weigh_keys(const Part& part, const DenseTensor& weights, const MatrixRef& keys,
                  const MatrixOut& out) const {
    const GemmTerm term{of_scores(part, weights).read(), keys.from(part.key_row, 0), part.keys};
    engine_.multiply(label, blas_call(part.queries, spec_.head_size, term, of_queries(part, out), 1,
                                      {spec_.kv_heads, score_step(part), key_step(), query_step()}));
  }

  void add_to_keys(const Part& part, const DenseTensor& weights, const MatrixRef& queries,
                   const MatrixOut& sums) const {
    const GemmTerm term{of_scores(part, weights).read().transposed(), of_queries(part, queries),
                        part.queries};
    engine_.multiply(label,
                     accumulating(blas_call(part.keys, spec_.head_size, term, sums.from(part.key_row, 0), 1,
                                            {spec_.kv_heads, score_step(part), query_step(), key_step()})));
  }

  void softmax(const Part& part, const OutAndIn& ahead, const OutAndIn& back) const {
    const Extent extent{spec_.kv_heads * part.queries, part.keys};
    launch_as(engine_, element_, "lathe::attention_softmax", extent, [&]<class T>(T) {
      return TileSoftmax<T>{ahead.out.template data<T>(),
                            back.out.template data<T>(),
                            ahead.in.template data<float>(),
                            back.in.template data<float>(),
                            facts_,
                            part,
                            part.member,
                            call_.mask};
    });
  }

  void attend_lone_queries() const {
    const DenseTensor room = empty<float>(engine_, {spec_.heads, call_.key_rows});
    launch_as(engine_, element_, "lathe::attention_of_lone_queries",
              {facts_.sequence_count * spec_.heads, room.cols()}, [&]<class T>(T) {
                const auto values = [](const MatrixRef& x) { return reinterpret_cast<const T*>(x.data); };
                return LoneQueries<T>{reinterpret_cast<T*>(call_.out.data),
                                      values(call_.q),
                                      values(call_.k),
                                      values(call_.v),
                                      room.data<float>(),
                                      room.cols(),
                                      facts_};
              });
  }

  const E& engine_;
  const AttentionCall& call_;
  AttentionSpec spec_;
  Element element_;
  Shape room_;
  AttentionFacts facts_;
};

}  // namespace lathe::detail
