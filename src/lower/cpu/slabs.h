// Products on a matrix unit (see kernel/matrices.h), which multiplies only bfloat16 and bytes.
//
// A float32 is exactly the sum of three bfloat16 *pieces*, each with 8 bits of its significand. Of
// the nine products of two numbers' pieces, six reach the 24 bits that the result has, and the unit
// forms those in well under the time of one float32 product. Narrower types have fewer pieces.
//
// The unit takes subnormal numbers for zeros, so operands are scaled until no piece is one: see
// subnormals.h.
#pragma once

#include <functional>
#include <optional>

#include "kernel/matrices.h"
#include "lower/cpu/block.h"

namespace fw::lower::cpu {

inline constexpr int kSlabLines = 2 * kernel::kMatrixSide;
inline constexpr int kSlabVectors = 2 * kernel::kMatrixSide;  // for each piece

// An operand as the unit reads it. A *slab* holds each piece of 32 lines, for 16 words of the
// depth. Lines of the left operand are rows of the product, and those of the right one its columns.
class Slabs {
 public:
  // Null unless the unit can multiply the element. `depth` is in steps.
  static std::optional<Slabs> of(const Scalars& scalars, ScalarId element, const Axis& depth,
                                 bool is_left);

  [[nodiscard]] const Operand& source() const { return source_; }
  [[nodiscard]] bool is_left() const { return is_left_; }
  [[nodiscard]] int pieces() const { return pieces_; }
  [[nodiscard]] DType piece_type() const { return piece_type_; }
  [[nodiscard]] double scale() const;
  // The depth of a slab, as the source counts it: in steps for floats, and in words for bytes.
  [[nodiscard]] int depth() const;
  [[nodiscard]] int words() const { return pieces_ * kSlabVectors * kernel::kMatrixSide; }

  // Fills a slab, with zeros where the spans end early.
  void fill(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
            const Pointer& slab) const;
  // Fills one vector of each piece. The spans are whole, and the source is read along the depth if
  // it is the left operand, and else along its lines.
  void fill_vector(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
                   Expr vector, const Pointer& slab) const;

 private:
  Slabs() = default;

  void split(Emitter& kb, const std::function<Value(Expr line, Expr step)>& read, Expr vector,
             const Pointer& slab) const;

  Operand source_;
  bool is_left_ = false;
  DType exact_type_ = DType::F32;  // holds every value
  bool rounds_ = false;            // to that type: fusion has kept more bits
  DType piece_type_ = DType::BF16;
  int pieces_ = 1;
};

// Consecutive slabs along the depth, with up to 32 lines.
struct SlabRun {
  const Slabs* of;
  Pointer first;
  Expr lines;
};

struct SlabProduct {
  SlabRun near;  // it should stay in L1
  SlabRun far;
  Expr slabs;
  // Vector work for the time that the unit is busy: kTurnsPerSlab shares for each slab, if set.
  std::function<void(Expr slab, int turn)> meanwhile;
};

// On Sapphire Rapids, one share for each slab is 10% slower.
inline constexpr int kTurnsPerSlab = 4;

// Adds the product to a block of 32 x 32 sums, or overwrites them if `block_number` is 0.
void multiply_slabs(Emitter& kb, const kernel::Matrices& unit, const SlabProduct& product,
                    const Block& sums, Expr block_number);

}  // namespace fw::lower::cpu
