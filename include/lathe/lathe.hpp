// lathe: trains and fine-tunes language models. This header brings in all of it.
#pragma once

#include <lathe/train/runtime.hpp>
#include <lathe/train/trainer.hpp>

// To compile the kernels and models once in a program of many files, write LATHE_INSTANTIATE(template) in one
// of them, and define LATHE_EXTERN_TEMPLATES in the others.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LATHE_INSTANTIATE(keywords)                       \
  keywords class lathe::Trainer<lathe::Cpu, lathe::fp32>; \
  LATHE_DETAIL_INSTANTIATE(keywords, lathe::detail::CpuEngine)

#define LATHE_DETAIL_INSTANTIATE(keywords, B)                                                         \
  keywords class lathe::Model<B>;                                                                     \
  keywords B::Tensor lathe::accumulate_gradients(const B&, const Network<B>&, std::span<const Batch>, \
                                                 RandomKey);                                          \
  keywords void lathe::generate_tokens(const B&, const Network<B>&, std::span<const TokenId>, Index,  \
                                       const std::function<bool(TokenId)>&)
// NOLINTEND(bugprone-macro-parentheses)

#ifdef LATHE_EXTERN_TEMPLATES
LATHE_INSTANTIATE(extern template);
#endif
