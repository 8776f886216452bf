#include "lower/math/trigonometry.h"

#include <array>
#include <numbers>

#include "lower/math/polynomials.h"

namespace fw::lower::math {
namespace {

using std::numbers::pi;

// pi/2 in parts. A fused multiply-add takes the float32 ones off without loss. The first float64
// ones have 33 bits, so that even a plain product with a count of quadrants is exact.
constexpr std::array kRightAngle32 = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
constexpr std::array kRightAngle64 = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};

// Beyond these, the library's Payne-Hanek reduction takes over.
constexpr double kLargestAngle32 = 0x1p18;
constexpr double kLargestAngle64 = 0x1p20;

// Cody and Waite's reduction: |x| is `quadrant` right angles, and a rest of up to half of one. The
// builder shares this work between the sine and the cosine of one angle.
struct Angle {
  explicit Angle(Value x) {
    const bool is_float32 = x.dtype() == DType::F32;
    const bool stays_narrow = is_float32 && x.builder->features().fused_multiply_add;
    const auto [n, count] = round_product(abs(x), 2 / pi);
    Value rest = convert(abs(x), stays_narrow ? DType::F32 : DType::F64);
    for (const double part : stays_narrow ? kRightAngle32 : kRightAngle64)
      rest = mul_add(convert(n, rest.dtype()), -part, rest);
    rest = convert(rest, x.dtype());

    const Value square = rest * rest;
    quadrant = count;
    sine = mul_add(rest * square, polynomial(square, kSin32, kSin64), rest);
    cosine = mul_add(square, polynomial(square, kCos32, kCos64), 1);
    is_huge = abs(x) > (is_float32 ? kLargestAngle32 : kLargestAngle64);
  }

  // Bit `number` of a count of quadrants, as a float's sign.
  [[nodiscard]] Value bit(Value count, int number) const {
    return bitcast(count << (8 * size_of(sine.dtype()) - 1 - number), sine.dtype());
  }

  // The sine of the rest plus `count` right angles.
  [[nodiscard]] Value sine_at(Value count) const {
    return flip_sign(select(has_sign_bit(bit(count, 0)), cosine, sine), bit(count, 1));
  }

  Value quadrant;
  Value sine;  // of the rest
  Value cosine;
  Value is_huge;
};

Value right_angles_minus(int count, Value x) { return constant_like(x, count * pi / 2) - x; }

// asin(|x|) up to 1/2, and from there on acos(|x|) / 2, which is asin(sqrt((1 - |x|) / 2)).
Value reduced_asin(Value x) {
  const Value is_far = abs(x) > 0.5;
  const Value square = select(is_far, mul_add(abs(x), -0.5, 0.5), x * x);
  const Value s = select(is_far, apply(kernel::Op::Sqrt, {square}), abs(x));
  return mul_add(s * square, polynomial(square, kAsin32, kAsin64), s);
}

// The angle of a slope of up to 1, or of its reciprocal.
Value angle_of(Value slope, Value is_steep) {
  const Value square = slope * slope;
  const Value angle = mul_add(slope * square, polynomial(square, kAtan32, kAtan64), slope);
  return select(is_steep, right_angles_minus(1, angle), angle);
}

}  // namespace

Value sin(Value x) {
  const Angle angle(x);
  return or_library(flip_sign(angle.sine_at(angle.quadrant), x), angle.is_huge, "sin", {x});
}

Value cos(Value x) {
  const Angle angle(x);
  return or_library(angle.sine_at(angle.quadrant + 1), angle.is_huge, "cos", {x});
}

Value tan(Value x) {
  const Angle angle(x);
  const Value quotient = angle.sine_at(angle.quadrant) / angle.sine_at(angle.quadrant + 1);
  return or_library(flip_sign(quotient, x), angle.is_huge, "tan", {x});
}

Value asin(Value x) {
  const Value angle = reduced_asin(x);
  return flip_sign(select(abs(x) > 0.5, mul_add(angle, -2, pi / 2), angle), x);
}

Value acos(Value x) {
  const Value angle = reduced_asin(x);
  const Value far = select(x < 0, mul_add(angle, -2, pi), angle * 2);
  return select(abs(x) > 0.5, far, right_angles_minus(1, flip_sign(angle, x)));
}

Value atan(Value x) {
  const Value is_steep = abs(x) > 1;
  return flip_sign(angle_of(select(is_steep, constant_like(x, 1.0) / abs(x), abs(x)), is_steep), x);
}

Value atan2(Value y, Value x) {
  const Value is_steep = abs(x) < abs(y);
  const Value ratio = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x));
  // 0 / 0 counts as 0, and infinity / infinity as 1.
  const Value slope = select(equal(abs(x), abs(y)), convert(not_equal(y, 0), y.dtype()), ratio);
  const Value angle = angle_of(slope, is_steep);
  return flip_sign(select(has_sign_bit(x), right_angles_minus(2, angle), angle), y);
}

}  // namespace fw::lower::math
