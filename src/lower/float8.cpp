#include "lower/float8.h"

#include <bit>
#include <utility>
#include <vector>

#include "graph/float8.h"
#include "kernel/builder.h"
#include "kernel/dots.h"
#include "lower/convert.h"

namespace fw::lower {
namespace {

using kernel::Value;
using enum DType;

// The fields of a float32.
constexpr int kFractionBits = 23;
constexpr int kFraction = (1 << kFractionBits) - 1;
constexpr int kBias = 127;
constexpr int kInfinity = 0xff << kFractionBits;
constexpr int kNaN = kInfinity | (1 << (kFractionBits - 1));

Value number(Value model, int64_t x) { return constant_like(model, x); }
Value at_most(Value x, int limit) { return select(x > limit, limit, x); }
Value sign_byte(Value x) { return (bitcast(x, I32) >> 24) & 0x80; }

Value widen_e5m2(Value x) { return from_storage(convert(bitcast(x, U8), U16) << 8, F16); }

// Codes 0 and 255 both need the top fraction bit: it makes 2^-127 of the one, and NaN of the other.
Value widen_e8m0(Value x) {
  const Value code = convert(bitcast(x, U8), I32);
  const Value bits = code << kFractionBits;
  return bitcast(select(equal((code + 1) & 0xfe, 0), bits | (kNaN - kInfinity), bits), F32);
}

Value widen_hifloat8(Value x) {
  const Value byte = convert(bitcast(x, U8), I32);
  const Value code = byte & 0x7f;
  // The exponent's magnitude and the fraction, each in its place in a float32.
  Value fields = (code & 7) << 20;
  fields = select(code >= 0x10, fields | (1 << kFractionBits), fields);
  fields = select(code >= 0x20, ((code & 15) + 16) << 20, fields);
  fields = select(code >= 0x40, ((code & 15) + 16) << 21, fields);
  fields = select(code >= 0x60, ((code & 15) + 16) << 22, fields);
  const Value is_below_one =
      not_equal(select(code >= 0x20, code, code << 1) & 0x10, 0) & (code >= 0x10);
  Value bits = select(is_below_one, (fields & kFraction) - (fields & ~kFraction), fields) +
               (kBias << kFractionBits);
  bits = select(code < 0x08, (code + (kBias - 23)) << kFractionBits, bits);
  bits = select(equal(code, 0x6f), kInfinity, bits) | ((byte & 0x80) << 24);
  return bitcast(select(equal(code, 0), select(equal(byte, 0), 0, number(byte, kNaN)), bits), F32);
}

Value narrow_ieee(Value x, int fraction_bits, int bias, int overflow) {
  const Value magnitude = abs(x);
  const int gap = kFractionBits - fraction_bits;
  const Value normal = round_off(bitcast(magnitude, I32) - ((kBias - bias) << kFractionBits), gap);
  // The last place of this power of two is the smallest subnormal, so adding it does the rounding.
  const Value subnormal = bitcast(magnitude + (1 << (gap + 1 - bias)), I32) & 0x7f;
  const Value code = select(magnitude < 2.0 / (1 << bias), subnormal, at_most(normal, overflow));
  return select(is_nan(x), 0x7f, code) | sign_byte(x);
}

Value narrow_e8m0(Value x) {
  const Value bits = at_most(bitcast(abs(x), I32), kInfinity);
  const Value half = select(bits > kFraction, 1 << 22, number(bits, (1 << 22) - 1));
  return (bits + half) >> kFractionBits;
}

Value narrow_hifloat8(Value x) {
  const auto exponent_of = [](Value bits) { return (bits >> kFractionBits) - kBias; };
  const Value exact = at_most(bitcast(abs(x), I32), (kBias + 16) << kFractionBits);
  Value half = number(exact, 1 << 19);
  for (const int from : {4, 8, 16}) half = select(abs(exponent_of(exact)) >= from, half << 1, half);
  // An overflow stops at 1.5 * 2^15, whose code is that of infinity.
  const Value bits = at_most((exact + half) & -(half << 1), ((2 * (kBias + 15)) + 1) << 22);

  const Value exponent = exponent_of(bits);
  const Value fields = (abs(exponent) << kFractionBits) | (bits & kFraction);
  const Value below_one = (exponent >> 31) & 0x10;
  Value code = (fields >> 20) + 0x08 + (below_one >> 1);
  code = select(abs(exponent) >= 2, ((fields >> 20) & 15) | below_one | 0x20, code);
  code = select(abs(exponent) >= 4, ((fields >> 21) & 15) | below_one | 0x40, code);
  code = select(abs(exponent) >= 8, ((fields >> 22) & 15) | below_one | 0x60, code);
  code = select(exponent < -15, select(exponent < -22, 1, exponent + 23), code);
  return select(is_nan(x), 0x80, select(abs(x) < 0x1p-23, 0, code | sign_byte(x)));
}

}  // namespace

// Shifted left by 7, the code is that float16 but for bit 14, where the sign has spread. That bit
// must be set for NaN alone: the one code that carries into it when 1 is added.
Value shrunk_e4m3(Value x) {
  const Value shifted = convert(bitcast(x, I8), I16) << 7;
  return from_storage(bitcast(shifted ^ ((shifted + 0x80) & 0x4000), U16), F16);
}

// The tables give the two bytes of a bfloat16. The codes are first put in the order from which the
// cheap shuffles and shifts that follow lead back to theirs.
Value look_up_float8(Value x, int part) {
  std::vector<int> order(kLookupLanes);
  std::vector<int> pairs(kLookupLanes);
  for (int i = 0; i < kLookupLanes; ++i) {
    const int block = i / 16;
    order[i] = (i / 8 % 2 * 32) + (i % 2 * 16) + (block * 4) + (i % 8 / 2);
    pairs[i] = (i % 2 * kLookupLanes) + (block * 16) + (part / 2 * 8) + (i % 16 / 2);
  }
  const Value codes = shuffle(bitcast(x, U8), bitcast(x, U8), std::move(order));
  const auto byte_at = [&](int shift) {
    std::vector<int> table(128);
    for (int code = 0; code < std::ssize(table); ++code) {
      const auto value = static_cast<float>(graph::decode_float8(x.dtype(), code));
      table[code] = (std::bit_cast<int>(value) >> shift) & 0xff;
    }
    const Value found = kernel::look_up_bytes(codes, std::move(table));
    return x.dtype() == HiF8 ? select(equal(codes, 0x80), (kNaN >> shift) & 0xff, found) : found;
  };
  const Value bytes = shuffle(byte_at(16), byte_at(24) | (codes & 0x80), std::move(pairs));
  const Value two = x.builder->emit(kernel::Op::Bitcast, {I32, kLookupLanes / 4}, {bytes});
  return bitcast(part % 2 == 0 ? two << 16 : two & ~0xffff, F32);
}

Value widen_float8(Value x) {
  if (x.dtype() == E4M3) return shrunk_e4m3(x) * kE4m3Shrinkage;
  if (x.dtype() == E5M2) return widen_e5m2(x);
  return x.dtype() == E8M0 ? widen_e8m0(x) : widen_hifloat8(x);
}

Value narrow_float8(Value x, DType to) {
  const auto as_byte = [&](Value code) { return bitcast(convert(code, U8), to); };
  if (to == E4M3) return as_byte(narrow_ieee(x, 3, 7, 0x7f));
  if (to == E5M2) return as_byte(narrow_ieee(x, 2, 15, 0x7c));
  return as_byte(to == E8M0 ? narrow_e8m0(x) : narrow_hifloat8(x));
}

}  // namespace fw::lower
