// Where a CPU has no instruction for a conversion, LLVM would call its runtime library, which a
// kernel cannot import. So these are spelled out.
#include "lower/convert.h"

#include <limits>

#include "kernel/builder.h"
#include "lower/float8.h"

namespace fw::lower {
namespace {

using kernel::Value;
using enum DType;

Value widen_bfloat16(Value stored) { return bitcast(convert(stored, U32) << 16, F32); }

Value narrow_bfloat16(Value x) {
  return convert(select(is_nan(x), 0x7fc0, round_off(bitcast(x, U32), 16)), U16);
}

// float16 has 13 fewer fraction bits than float32, and an exponent bias that is less by 112.
constexpr int kFractionGap = 13;
constexpr int kBiasGap = 112 << 23;
constexpr int kFloat16Infinity = 0x7c00;

Value widen_float16(Value stored) {
  if (stored.builder->features().float16_conversion) return convert(bitcast(stored, F16), F32);
  const Value bits = convert(stored, I32);
  const Value magnitude = bits & 0x7fff;
  const Value normal = (magnitude << kFractionGap) + kBiasGap;
  const Value subnormal = bitcast(convert(magnitude, F32) * 0x1p-24, I32);
  const Value finite = select(magnitude < 0x400, subnormal, normal);
  const Value positive = select(magnitude >= kFloat16Infinity, normal + kBiasGap, finite);
  return bitcast(positive | ((bits & 0x8000) << 16), F32);
}

Value narrow_float16(Value x) {
  if (x.builder->features().float16_conversion) return bitcast(convert(x, F16), U16);
  const Value magnitude = abs(x);
  const Value normal = round_off(bitcast(magnitude, I32) - kBiasGap, kFractionGap);
  // The last place of 0.5 is the smallest subnormal, so adding it does the rounding.
  const Value subnormal = bitcast(magnitude + 0.5, I32) & 0x7ff;
  Value positive = select(magnitude < 0x1p-14, subnormal, normal);
  positive = select(magnitude >= 65536.0, kFloat16Infinity, positive);
  positive = select(is_nan(x), kFloat16Infinity | 0x200, positive);
  return convert(positive | ((bitcast(x, I32) >> 16) & 0x8000), U16);
}

// Between a float and an i64. Before AVX-512 that goes lane by lane, but nearly all values fit in
// 32 bits.
Value convert_long(Value x, DType to) {
  kernel::Builder& kb = *x.builder;
  if (x.lanes() == 1 || kb.features().long_conversion) return convert(x, to);
  const Value narrow = convert(x, I32);
  const Value is_wide = to == I64 ? ~(abs(x) < 0x1p31) : not_equal(convert(narrow, I64), x);
  const kernel::Variable result = kb.variable(convert(narrow, to));
  kb.rarely(any(is_wide), [&] { kb.set(result, convert(kb.pin(x), to)); });
  return kb.get(result);
}

// As in PyTorch, a float goes through a wide signed integer, and wraps from there.
Value float_to_integer(Value x, DType to) {
  if (to == U64) {
    const Value upper_half = convert(x - 0x1p63, I64) ^ std::numeric_limits<int64_t>::min();
    return bitcast(select(x >= 0x1p63, upper_half, convert(x, I64)), U64);
  }
  return convert(to == I64 || to == U32 || to == U8 ? convert_long(x, I64) : convert(x, I32), to);
}

}  // namespace

Value round_off(Value x, int bits) {
  return (x + ((1 << (bits - 1)) - 1) + ((x >> bits) & 1)) >> bits;
}

DType storage_type(DType dtype) {
  if (dtype == Bool) return U8;
  return dtype == F16 || dtype == BF16 ? U16 : dtype;
}

Value from_storage(Value stored, DType dtype) {
  if (dtype == F16) return widen_float16(stored);
  return dtype == BF16 ? widen_bfloat16(stored) : convert(stored, dtype);
}

Value to_storage(Value x, DType dtype) {
  if (dtype == F16) return narrow_float16(x);
  if (dtype != BF16) return convert(x, storage_type(dtype));
  const bool is_native = x.builder->features().bfloat16_conversion;
  return is_native ? bitcast(convert(x, BF16), U16) : narrow_bfloat16(x);
}

Value cast(Value x, DType to) {
  if (x.dtype() == to) return x;
  if (is_float8(to)) return narrow_float8(cast(x, F32), to);
  const bool is_exact = size_of(x.dtype()) == 1 && (x.dtype() != E8M0 || to != F16);
  if (is_float8(x.dtype())) x = widen_float8(x);
  if (x.dtype() == I64 && is_float(to)) x = convert_long(x, compute_type(to));
  if (to != compute_type(to) && is_exact) return convert(x, F32);
  if (to != compute_type(to)) return from_storage(to_storage(convert(x, F32), to), to);
  return is_float(x.dtype()) && is_integer(to) ? float_to_integer(x, to) : convert(x, to);
}

Value reinterpret(Value x, DType from, DType to) {
  // An instruction may give another NaN, whose bits would show here.
  const Value stored = from == BF16 ? narrow_bfloat16(x) : to_storage(x, from);
  return from_storage(bitcast(stored, storage_type(to)), to);
}

}  // namespace fw::lower
