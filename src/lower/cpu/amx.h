// GEMM's inner loop on a matrix unit, Intel's AMX (see kernel/matrices.h), which multiplies only
// bfloat16 and bytes.
//
// Float32 goes by the bf16x3 method. A float32 is exactly the sum of three bfloat16 *limbs*, each
// with 8 bits of its significand. Six of the nine products of two numbers' limbs reach the result's
// 24 bits, and AMX forms those in well under the time of one float32 product. Narrower dtypes have
// fewer limbs, and a lower precision takes fewer: two limbs and three products, or one of each.
//
// The unit takes subnormal numbers for zeros, so operands are scaled until no limb is one: see
// subnormals.h.
#pragma once

#include <functional>
#include <optional>

#include "kernel/matrices.h"
#include "lower/cpu/block.h"

namespace fw::lower::cpu {

inline constexpr int kMicropanelLines = 2 * kernel::kMatrixSide;
inline constexpr int kMicropanelVectors = 2 * kernel::kMatrixSide;  // for each limb

// An operand in AMX's layout. A *micropanel* is two AMX tiles for each limb: 32 lines by 16 words
// of the depth. The left operand's lines are rows of the product, and the right one's its columns.
class AmxOperand {
 public:
  // Null if AMX cannot multiply the element's dtype. `depth` is in steps. Products keep at least
  // `bits` of each significand, or all for 0.
  static std::optional<AmxOperand> of(const Scalars& scalars, ScalarId element, const Axis& depth,
                                      bool is_left, int bits);

  [[nodiscard]] const Operand& source() const { return source_; }
  [[nodiscard]] bool is_left() const { return is_left_; }
  [[nodiscard]] int limbs() const { return limbs_; }
  // Two limbs are multiplied if their numbers add up to less than this.
  [[nodiscard]] int most_limbs() const { return most_limbs_; }
  [[nodiscard]] DType limb_type() const { return limb_type_; }
  [[nodiscard]] double scale() const;
  // The depth of a micropanel, as the source counts it: in steps for floats, and in words for
  // bytes.
  [[nodiscard]] int depth() const;
  [[nodiscard]] int words() const { return limbs_ * kMicropanelVectors * kernel::kMatrixSide; }

  // Fills a micropanel, with zeros where the spans end early.
  void fill(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
            const Pointer& micropanel) const;
  // Fills one vector of each limb. The spans are whole, and the source is read along the depth if
  // it is the left operand, and else along its lines.
  void fill_vector(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
                   Expr vector, const Pointer& micropanel) const;

 private:
  AmxOperand() = default;

  void split(Emitter& kb, const std::function<Value(Expr line, Expr step)>& read, Expr vector,
             const Pointer& micropanel) const;

  Operand source_;
  bool is_left_ = false;
  DType exact_type_ = DType::F32;  // the narrowest that holds every value
  bool rounds_ = false;            // values need rounding to it, as fusion kept more bits
  DType limb_type_ = DType::BF16;
  int limbs_ = 1;
  int most_limbs_ = 3;
};

// Consecutive micropanels along the depth, with up to 32 lines.
struct AmxPanel {
  const AmxOperand* of;
  Pointer first;
  Expr lines;
};

struct AmxProduct {
  AmxPanel resident;  // the large operand's, which stays in L1
  AmxPanel streamed;  // the small operand's, from L2
  Expr micropanels;
  // If set, it emits vector work to run while AMX is busy. It is called kSharesPerMicropanel times
  // for each micropanel, between AMX's instructions.
  std::function<void(Expr micropanel, int share)> overlapped_work;
};

// On Sapphire Rapids, one share for each micropanel is 10% slower.
inline constexpr int kSharesPerMicropanel = 4;

// Adds the product to a block of 32 x 32 sums, or overwrites them if `block_number` is 0.
void multiply_on_amx(Emitter& kb, const kernel::Matrices& unit, const AmxProduct& product,
                     const Block& sums, Expr block_number);

}  // namespace fw::lower::cpu
