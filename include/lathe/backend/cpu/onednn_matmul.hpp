// oneDNN's matmul primitives, made once for each shape and run on Kokkos's threads.
//
// oneDNN itself asks Linux for the use of AMX's tiles, and takes AVX512-BF16 if that is refused.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <lathe/backend/cpu/workers.hpp>
#include <lathe/backend/kokkos/arena.hpp>
#include <lathe/core/error.hpp>
#include <lathe/core/shape.hpp>

namespace lathe::detail {

static_assert(DNNL_VERSION_MAJOR >= 3 && DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP,
              "lathe needs oneDNN 3 or later, built with OpenMP");

/// While it lives, oneDNN plans for and starts as many threads as Kokkos has, whatever OpenMP's default is.
class KokkosThreadCount {
 public:
  KokkosThreadCount() { omp_set_num_threads(worker_count()); }
  KokkosThreadCount(const KokkosThreadCount&) = delete;
  KokkosThreadCount& operator=(const KokkosThreadCount&) = delete;
  ~KokkosThreadCount() { omp_set_num_threads(saved_); }

 private:
  int saved_ = omp_get_max_threads();
};

/// sums = left · right, or with `accumulates`, sums += left · right. The sums are f32, with contiguous rows.
struct MatmulShape {
  Index rows = 0, cols = 0, depth = 0;
  Index left_row_stride = 0, left_col_stride = 0;
  Index right_row_stride = 0, right_col_stride = 0;
  Index sums_row_stride = 0;
  bool accumulates = false;

  friend auto operator<=>(const MatmulShape&, const MatmulShape&) = default;
};

class OneDnnMatmul {
 public:
  explicit OneDnnMatmul(const dnnl::matmul::primitive_desc& description)
      : description_(description), primitive_(description), stream_(description.get_engine()) {}

  /// Kokkos Tools see the call as a kernel named `label`.
  void run(const char* label, Arena& arena, const void* left, const void* right, void* sums) {
    const KokkosThreadCount threads;
    const dnnl::memory::desc scratch_layout = description_.scratchpad_desc();
    const Arena::Memory scratch = arena.allocate(static_cast<Index>(scratch_layout.get_size()));
    const auto view = [engine = stream_.get_engine()](const dnnl::memory::desc& layout, const void* data) {
      return dnnl::memory(layout, engine, const_cast<void*>(data));  // oneDNN has no read-only memory
    };
    std::uint64_t kernel = 0;
    Kokkos::Profiling::beginParallelFor(label, Kokkos::Tools::Experimental::device_id(HostSpace()), &kernel);
    primitive_.execute(stream_, {{DNNL_ARG_SRC, view(description_.src_desc(), left)},
                                 {DNNL_ARG_WEIGHTS, view(description_.weights_desc(), right)},
                                 {DNNL_ARG_DST, view(description_.dst_desc(), sums)},
                                 {DNNL_ARG_SCRATCHPAD, view(scratch_layout, scratch.get())}});
    stream_.wait();
    Kokkos::Profiling::endParallelFor(kernel);
  }

 private:
  dnnl::matmul::primitive_desc description_;
  dnnl::matmul primitive_;
  dnnl::stream stream_;
};

class OneDnnMatmuls {
 public:
  /// A run needs a few hundred. Past this all are dropped, and oneDNN's own cache gives back the recent ones.
  static constexpr std::size_t capacity = 1024;

  explicit OneDnnMatmuls(Element operands)
      : operands_(operands == Element::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32) {
    if (operands != Element::bf16 && operands != Element::f32) {
      throw Error(cat("oneDNN: the operands must be bf16 or f32, got ", name_of(operands)));
    }
  }

  /// Null if oneDNN has no fast code for this shape.
  std::shared_ptr<OneDnnMatmul> find(const MatmulShape& shape) {
    if (const auto known = known_.find(shape); known != known_.end()) return known->second;
    if (known_.size() == capacity) known_.clear();
    return known_.emplace(shape, make(shape)).first->second;
  }

  std::size_t size() const { return known_.size(); }

 private:
  /// The reference code is far slower than lathe's kernels. Off x86-64, "gemm:jit" calls it too.
  static bool is_reference(std::string_view implementation) {
#ifndef __x86_64__
    if (implementation.starts_with("gemm:jit")) return true;
#endif
    return implementation.find("ref") != std::string_view::npos;
  }

  std::shared_ptr<OneDnnMatmul> make(const MatmulShape& shape) {
    using Layout = dnnl::memory::desc;
    using Pair = dnnl::memory::dims;
    const Layout left({shape.rows, shape.depth}, operands_,
                      Pair{shape.left_row_stride, shape.left_col_stride});
    const Layout right({shape.depth, shape.cols}, operands_,
                       Pair{shape.right_row_stride, shape.right_col_stride});
    const Layout sums({shape.rows, shape.cols}, dnnl::memory::data_type::f32, Pair{shape.sums_row_stride, 1});

    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // whatever ONEDNN_DEFAULT_FPMATH_MODE says
    if (shape.accumulates) {
      dnnl::post_ops after;
      after.append_sum();
      attributes.set_post_ops(after);
    }
    const KokkosThreadCount threads;
    // On Arm, making the first engine fixes the Compute Library's thread count for good.
    if (!engine_) engine_ = dnnl::engine(dnnl::engine::kind::cpu, 0);
    const dnnl::matmul::primitive_desc description(engine_, left, right, sums, attributes,
                                                   /*allow_empty=*/true);
    if (!description || is_reference(description.impl_info_str())) return nullptr;
    return std::make_shared<OneDnnMatmul>(description);
  }

  dnnl::memory::data_type operands_;
  dnnl::engine engine_;
  std::map<MatmulShape, std::shared_ptr<OneDnnMatmul>> known_;
};

}  // namespace lathe::detail
