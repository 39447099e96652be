// The parts of range-v3 that lathe uses.
#pragma once

#ifdef __NVCC__
// range-v3 0.12 does not parse under nvcc 13 unless this name is declared.
namespace ranges {
struct _Tp;
}
#endif

#include <range/v3/algorithm/find_if.hpp>
#include <range/v3/range/conversion.hpp>
#include <range/v3/view/chunk.hpp>
#include <range/v3/view/concat.hpp>
#include <range/v3/view/facade.hpp>
#include <range/v3/view/iota.hpp>
#include <range/v3/view/join.hpp>
#include <range/v3/view/transform.hpp>
