#include "lower/hadamard.h"

#include <utility>
#include <vector>

namespace fw::lower {

using kernel::Value;

Value walsh_hadamard(kernel::Builder& kb, Value x, int block) {
  const int length = x.lanes();
  for (int distance = 1; distance < block; distance *= 2) {
    std::vector<int> partners(length);
    for (int i = 0; i < length; ++i) partners[i] = i ^ distance;
    const Value is_first = equal(kb.lane_numbers(length) & distance, 0);
    const Value signs = select(is_first, 1, splat(constant_like(x, -1.0), length));
    x = mul_add(x, signs, shuffle(x, x, std::move(partners)));
  }
  return x;
}

}  // namespace fw::lower
