// The ops that order or count elements. Each fills in `result`, which has its shape and holds
// zeros.
#pragma once

#include "interp/tensor.h"

namespace fw::interp {

void repeat(Tensor& result, const Tensor& counts);
void argsort(Tensor& result, const Tensor& keys, int64_t first);

}  // namespace fw::interp
