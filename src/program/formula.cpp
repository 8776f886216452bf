#include <algorithm>

#include "base/arithmetic.h"
#include "program/program.h"

namespace fw::program {

int64_t Formula::apply(int64_t a, int64_t b) const {
  switch (op) {
    case Op::Add: return checked_add(a, b);
    case Op::Mul: return checked_mul(a, b);
    case Op::FloorDiv: return floor_div(a, b);
    case Op::Mod: return floor_mod(a, b);
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::Constant:
    case Op::Symbol: break;
  }
  throw InternalError("a size formula has no operator");
}

}  // namespace fw::program
