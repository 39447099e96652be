// GEMM through oneDNN, for the instructions that lathe has no tiles for: AMX and Arm BF16.
//
// oneDNN multiplies blocks of one element and adds them up in fp32. Everything else is done around it, a
// block at a time, so no whole matrix is ever converted.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <lathe/backend/cpu/context.hpp>
#include <lathe/backend/cpu/onednn_blocks.hpp>
#include <lathe/backend/cpu/onednn_matmul.hpp>
#include <lathe/backend/kokkos/gemm.hpp>

namespace lathe::detail {

struct OneDnnLimits {
  Index min_side = 32;                // a thinner product would be mostly padding
  Index min_multiply_adds = 1 << 21;  // a smaller one takes less time than the call
  Index block = 1024;                 // on each side: 2 MiB for a bf16 operand, and 4 MiB of sums
};

class OneDnnGemm {
 public:
  explicit OneDnnGemm(Element operands, const OneDnnLimits& limits = {})
      : operands_(operands), limits_(limits), matmuls_(operands) {}

  /// False, with nothing written, if lathe's own kernels should take the product.
  bool operator()(CpuContext& context, const Gemm& gemm) {
    if (std::min({gemm.rows, gemm.cols, gemm.depth()}) < limits_.min_side ||
        gemm.rows * gemm.cols * gemm.depth() < limits_.min_multiply_adds) {
      return false;
    }
    std::vector<Block> blocks = plan(gemm, Views::allowed);
    if (blocks.empty()) blocks = plan(gemm, Views::copied);
    run(context, gemm, blocks);
    return !blocks.empty();
  }

  std::size_t cached_shapes() const { return matmuls_.size(); }

 private:
  /// Whether oneDNN may get a part of a larger matrix. The Arm Compute Library takes only whole ones.
  enum class Views { allowed, copied };

  /// A block of one side of a term.
  struct Operand {
    const MatrixRef* matrix = nullptr;
    Stretch rows{}, cols{};
    bool in_place = false;

    MatrixRef layout(Element element) const {
      return in_place ? *matrix : layout_of_copy(*matrix, rows, cols, element);
    }
    friend bool operator==(const Operand&, const Operand&) = default;
  };

  struct Call {
    std::size_t term;
    Operand left, right;
    std::shared_ptr<OneDnnMatmul> matmul;
  };

  /// A block of the result.
  struct Block {
    Stretch rows, cols;
    bool in_place;  // the sums go straight to the result
    std::vector<Call> calls{};
  };

  /// Holds the last block that was copied, which the next block of the result often needs too.
  class OperandCopy {
   public:
    const std::byte* read(CpuContext& context, const Operand& operand, Element element) {
      if (operand.in_place) return operand.matrix->from(operand.rows.first, operand.cols.first).data;
      if (operand != held_) {
        room_ = nullptr;  // first, so that the arena gives the same bytes again
        room_ = context.arena->allocate(operand.rows.padded() * operand.cols.padded() * bytes_of(element));
        copy_block(context, *operand.matrix, operand.rows, operand.cols, element, room_.get());
        held_ = operand;
      }
      return room_.get();
    }

   private:
    Operand held_;
    Arena::Memory room_;
  };

  /// Empty if oneDNN refuses any of the calls.
  std::vector<Block> plan(const Gemm& gemm, Views views) {
    const bool is_plain_sum = gemm.out.element == Element::f32 && gemm.scale == 1 && gemm.bias == nullptr;
    std::vector<Block> blocks;
    for (const Stretch rows : cut_into_stretches(gemm.rows, limits_.block)) {
      for (const Stretch cols : cut_into_stretches(gemm.cols, limits_.block)) {
        blocks.push_back({rows, cols, is_plain_sum && can_view(rows, cols, views)});
        if (!plan_calls(gemm, views, blocks.back())) return {};
      }
    }
    return blocks;
  }

  bool plan_calls(const Gemm& gemm, Views views, Block& block) {
    const auto operand = [&](const MatrixRef& matrix, Stretch rows, Stretch cols) {
      return Operand{&matrix, rows, cols, matrix.element == operands_ && can_view(rows, cols, views)};
    };
    for (std::size_t term = 0; term < gemm.terms.size(); ++term) {
      for (const Stretch depth : cut_into_stretches(gemm.terms[term].depth, limits_.block)) {
        const Operand left = operand(gemm.terms[term].left, block.rows, depth);
        const Operand right = operand(gemm.terms[term].right, depth, block.cols);
        auto matmul = matmuls_.find(
            {.rows = block.rows.padded(),
             .cols = block.cols.padded(),
             .depth = depth.padded(),
             .left_row_stride = left.layout(operands_).row_stride,
             .left_col_stride = left.layout(operands_).col_stride,
             .right_row_stride = right.layout(operands_).row_stride,
             .right_col_stride = right.layout(operands_).col_stride,
             .sums_row_stride = block.in_place ? gemm.out.row_stride : block.cols.padded(),
             .accumulates = !block.calls.empty() || (block.in_place && gemm.addend != nullptr)});
        if (matmul == nullptr) return false;
        block.calls.push_back({term, left, right, std::move(matmul)});
      }
    }
    return true;
  }

  static bool can_view(Stretch rows, Stretch cols, Views views) {
    return views == Views::allowed && !rows.is_ragged() && !cols.is_ragged();
  }

  void run(CpuContext& context, const Gemm& gemm, const std::vector<Block>& blocks) const {
    std::array<OperandCopy, Gemm::max_terms> lefts, rights;
    for (const Block& block : blocks) {
      Arena::Memory room;
      if (!block.in_place) {
        room = context.arena->allocate(block.rows.padded() * block.cols.padded() * bytes_of(Element::f32));
      } else if (gemm.addend != nullptr && gemm.addend != gemm.out.data) {
        start_from_addend(context, gemm, block.rows, block.cols);
      }
      std::byte* const sums = room ? room.get() : gemm.out.from(block.rows.first, block.cols.first).data;
      for (const Call& call : block.calls) {
        const std::byte* const left = lefts[call.term].read(context, call.left, operands_);
        const std::byte* const right = rights[call.term].read(context, call.right, operands_);
        call.matmul->run(gemm.label, *context.arena, left, right, sums);
      }
      if (room) finish_block(context, gemm, block.rows, block.cols, reinterpret_cast<float*>(sums));
    }
  }

  Element operands_;
  OneDnnLimits limits_;
  OneDnnMatmuls matmuls_;
};

/// For CpuContext's `vendor_gemm`.
inline std::function<bool(CpuContext&, const Gemm&)> onednn_gemm(Element operands) {
  return OneDnnGemm(operands);
}

}  // namespace lathe::detail
