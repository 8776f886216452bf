#include "kernel/value.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernel/builder.h"

namespace fw::kernel {
namespace {

bool is_comparison(Op op) {
  return op == Op::Equal || op == Op::NotEqual || op == Op::Less || op == Op::LessEqual;
}

// Within each `span` lanes, alternates runs of `run` lanes from a and b, taking the lower or the
// upper half of that span.
Value interleave(Value a, Value b, int run, int span, bool upper) {
  std::vector<int> picks;
  for (int lane = 0; lane < a.lanes(); ++lane) {
    const int base = lane / span * span + (upper ? span / 2 : 0);
    const int turn = lane % span / run;
    picks.push_back(turn % 2 * a.lanes() + base + turn / 2 * run + lane % run);
  }
  return shuffle(a, b, std::move(picks));
}

}  // namespace

Value constant_like(Value x, double number) { return x.builder->constant(x.dtype(), number); }

Value constant_like(Value x, int64_t number) {
  if (is_float(x.dtype())) return constant_like(x, static_cast<double>(number));
  return x.builder->bits(x.dtype(), number);
}

Value apply(Op op, Values operands) {
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes();
  for (Value& operand : operands) operand = splat(operand, lanes);
  const DType dtype = is_comparison(op) ? DType::Bool : operands.back().dtype();
  return operands.front().builder->emit(op, {dtype, lanes}, operands);
}

Value operator-(Value x) {
  return is_float(x.dtype()) ? apply(Op::Neg, {x}) : constant_like(x, 0.0) - x;
}

Value operator~(Value x) { return x ^ -1; }

Value abs(Value x) {
  if (is_float(x.dtype())) return apply(Op::Abs, {x});
  return is_signed(x.dtype()) ? select(x < 0, -x, x) : x;
}

Value is_nan(Value x) { return not_equal(x, x); }

Value convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::Bool) return not_equal(x, 0);
  return x.builder->emit(Op::Convert, {dtype, x.lanes()}, {x});
}

Value bitcast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder->emit(Op::Bitcast, {dtype, x.lanes()}, {x});
}

Value splat(Value x, int lanes) {
  return x.lanes() == lanes ? x : x.builder->emit(Op::Splat, {x.dtype(), lanes}, {x});
}

Value shuffle(Value a, Value b, std::vector<int> picks) {
  const Type type{a.dtype(), static_cast<int>(picks.size())};
  return a.builder->emit(Op::Shuffle, type, {a, b}, 0, std::move(picks));
}

Value take_lanes(Value x, int first, int count) {
  if (count == x.lanes()) return x;
  std::vector<int> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return shuffle(x, x, std::move(picks));
}

Value any(Value mask) {
  return mask.lanes() == 1 ? mask : mask.builder->emit(Op::Any, {DType::Bool, 1}, {mask});
}

Value count(Value mask) { return mask.builder->emit(Op::Count, {DType::I64, 1}, {mask}); }

Value compress(Value x, Value chosen) { return x.builder->emit(Op::Compress, x.type, {x, chosen}); }

Values transpose(Values rows) {
  // Each round pairs rows `run` apart. The first rounds stay inside 128-bit blocks, where a
  // shuffle is one cheap instruction on every CPU; the later ones move whole blocks.
  const int n = static_cast<int>(rows.size());
  const int block =
      std::min(n, std::max(2, 16 / std::max(4, static_cast<int>(size_of(rows[0].dtype())))));
  for (int run = 1; run < n; run *= 2) {
    const int span = std::max(block, 2 * run);
    for (int i = 0; i < n; ++i) {
      if ((i & run) != 0) continue;
      const Value a = rows[i];
      const Value b = rows[i + run];
      rows[i] = interleave(a, b, run, span, false);
      rows[i + run] = interleave(a, b, run, span, true);
    }
  }
  // Two rounds inside a block leave its middle rows swapped.
  for (int i = 0; block == 4 && i < n; i += 4) std::swap(rows[i + 1], rows[i + 2]);
  return rows;
}

}  // namespace fw::kernel
