// Inputs to test with. They are the same on every run.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "interp/interpreter.h"

namespace fw::test {

inline constexpr std::array kKnownDTypes{
    DType::Bool, DType::I8,   DType::I16,  DType::I32,  DType::I64,  DType::U8,
    DType::U16,  DType::U32,  DType::U64,  DType::F16,  DType::BF16, DType::F32,
    DType::F64,  DType::E4M3, DType::E5M2, DType::E8M0, DType::HiF8};

// The values at which ops go wrong: zeros, extremes, ties, NaN, and the edges of other dtypes.
std::vector<graph::Scalar> special_values(DType dtype);

// Uniform from `low` to `high`. Integers include both ends, and wrap.
interp::Tensor random_tensor(DType dtype, interp::Shape shape, double low, double high,
                             uint64_t seed);

// Runs through the special values, holding each for `period` elements.
interp::Tensor special_tensor(DType dtype, interp::Shape shape, int64_t period = 1);

// A host that returns its operands, and binds its sizes.
interp::HostResults echo(int64_t callee, interp::Operands operands, std::span<const int64_t> sizes);

}  // namespace fw::test
