#include "lower/cpu/amx.h"

#include <algorithm>
#include <array>
#include <vector>

#include "graph/fixed_point.h"
#include "lower/convert.h"
#include "lower/cpu/subnormals.h"

namespace fw::lower::cpu {
namespace {

using enum DType;
using kernel::kMatrixSide;

constexpr int64_t kHighHalf = 0xffff0000;
constexpr int kLimbWords = kMicropanelVectors * kMatrixSide;

// Registers 0 to 3 hold the sums. Each operand has two, for the halves of its lines.
constexpr int kLeftRegisters = 4;
constexpr int kRightRegisters = 6;

// The products of limbs that reach the result. Their order changes one factor at a time, which
// saves reloading the other.
struct Term {
  int resident;
  int streamed;
};
constexpr auto kTerms = std::to_array<Term>({{0, 2}, {0, 1}, {1, 1}, {1, 0}, {0, 0}, {2, 0}});

int limbs_in(DType dtype) {
  if (size_of(dtype) == 1 || dtype == BF16) return 1;
  return size_of(dtype) == 2 ? 2 : 3;
}

bool is_cast(const Scalars& scalars, ScalarId id) {
  return scalars[id].kind == Scalar::Kind::Apply && scalars.node(id).op == graph::Op::Cast;
}

// The type of fewest limbs that is known to hold the scalar's value in a register.
DType exact_type(const Scalars& scalars, ScalarId id) {
  const DType own = scalars.node(id).type.dtype;
  if (scalars[id].kind == Scalar::Kind::Load) return scalars[id].access.dtype;
  // A negative number gains bits as it wraps.
  if (!is_cast(scalars, id) || (is_integer(own) && !is_signed(own))) return compute_type(own);
  const DType before = exact_type(scalars, scalars[id].operands[0]);
  return limbs_in(before) < limbs_in(own) ? before : own;
}

// Runs the body for each half of the run that has lines.
void for_halves(Emitter& kb, const AmxPanel& run, const std::function<void(int)>& body) {
  body(0);
  kb.when_less(kMatrixSide, run.lines, [&] { body(1); });
}

}  // namespace

std::optional<AmxOperand> AmxOperand::of(const Scalars& scalars, ScalarId element,
                                         const Axis& depth, bool is_left, int bits) {
  const DType dtype = scalars.node(element).type.dtype;
  AmxOperand operand;
  operand.source_ = {element};
  operand.is_left_ = is_left;
  operand.exact_type_ = exact_type(scalars, element);
  if (compute_type(dtype) == F32) {
    if (bits != 0) operand.most_limbs_ = bits <= graph::kBfloat16Bits ? 1 : 2;
    const DType narrowest = operand.most_limbs_ == 1 ? BF16 : dtype;
    operand.rounds_ = limbs_in(narrowest) < limbs_in(operand.exact_type_);
    if (operand.rounds_) operand.exact_type_ = narrowest;
    operand.limbs_ = std::min(limbs_in(operand.exact_type_), operand.most_limbs_);
    return operand;
  }
  if (dtype != I32 || !is_cast(scalars, element)) return std::nullopt;
  operand.limb_type_ = scalars.node(scalars[element].operands[0]).type.dtype;
  if (operand.limb_type_ != I8 && operand.limb_type_ != U8) return std::nullopt;
  operand.source_.vnni = VnniLayout{kernel::Op::DotBytes, depth};
  return operand;
}

double AmxOperand::scale() const {
  const bool has_float32_range = exact_type_ == F32 || exact_type_ == BF16 || exact_type_ == E8M0;
  return has_float32_range ? kSubnormalLift : 1;
}

int AmxOperand::depth() const { return source_.vnni ? kMatrixSide : 2 * kMatrixSide; }

// A word pairs two steps that lie a vector apart, so nothing moves between lanes.
void AmxOperand::split(Emitter& kb, const std::function<Value(Expr, Expr)>& read, Expr vector,
                       const Pointer& micropanel) const {
  const Expr line = is_left_ ? vector : vector % 2 * kMatrixSide;
  const Expr step = is_left_ ? 0 : vector / 2;
  const Pointer place = micropanel + vector * kMatrixSide;
  if (source_.vnni) {
    kb.store_vector(place, read(line, step));
    return;
  }
  Values rests = {read(line, step), read(line, step + kMatrixSide)};
  for (Value& x : rests) {
    if (rounds_) x = cast(x, exact_type_);
    if (scale() != 1) x = x * scale();
  }
  for (int limb = 0; limb < limbs_; ++limb) {
    const Value word = (bitcast(rests[0], U32) >> 16) | (bitcast(rests[1], U32) & kHighHalf);
    kb.store_vector(place + limb * kLimbWords, bitcast(word, I32));
    for (Value& x : rests) x = x - bitcast(bitcast(x, U32) & kHighHalf, F32);
  }
}

void AmxOperand::fill_vector(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
                             Expr vector, const Pointer& micropanel) const {
  const auto read = [&](Expr line, Expr step) {
    const Lanes lanes{kMatrixSide};
    line = lines.first + line;
    step = steps.first + step;
    const Point place = is_left_ ? point.with(lines.axis, line).along(steps.axis, step, lanes)
                                 : point.with(steps.axis, step).along(lines.axis, line, lanes);
    return splat(source_.read(kb, place), kMatrixSide);
  };
  split(kb, read, vector, micropanel);
}

void AmxOperand::fill(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
                      const Pointer& micropanel) const {
  const int rows = is_left_ ? kMicropanelLines : depth();
  const Block block = scratch_block(kb, source_.vnni ? I32 : F32, rows,
                                    is_left_ ? depth() : kMicropanelLines, kMatrixSide);
  const Value zero = kb.constant(block.data.dtype, 0);
  kb.when_less(lines.count, kMicropanelLines, [&] { clear(kb, block, rows, kMatrixSide); });
  pack(kb, source_, point, is_left_ ? lines : steps, is_left_ ? steps : lines, block, kMatrixSide);
  kb.loop(depth() - steps.count, [&](Expr i) {
    const Lanes lanes{kMicropanelLines};
    const Expr step = steps.count + i;
    kb.store(is_left_ ? block.at(lanes.index(), step) : block.at(step, lanes.index()), zero, lanes);
  });
  const auto read = [&](Expr line, Expr step) {
    return kb.load_vector(is_left_ ? block.at(line, step) : block.at(step, line), kMatrixSide);
  };
  kb.loop(kMicropanelVectors, [&](Expr vector) { split(kb, read, vector, micropanel); });
}

void multiply_on_amx(Emitter& kb, const kernel::Matrices& unit, const AmxProduct& product,
                     const Block& sums, Expr block_number) {
  const AmxPanel& left = product.resident.of->is_left() ? product.resident : product.streamed;
  const AmxPanel& right = product.resident.of->is_left() ? product.streamed : product.resident;
  const auto for_sums = [&](const std::function<void(int, int, int)>& body) {
    for_halves(kb, left,
               [&](int i) { for_halves(kb, right, [&](int j) { body((2 * i) + j, i, j); }); });
  };
  const auto corner = [&](int i, int j) { return sums.at(i * kMatrixSide, j * kMatrixSide); };
  const auto load = [&](const AmxPanel& run, Expr micropanel, int limb) {
    const bool is_left = run.of->is_left();
    const Pointer start = run.first + (micropanel * run.of->words() + limb * kLimbWords);
    for_halves(kb, run, [&](int half) {
      const int matrix = (is_left ? kLeftRegisters : kRightRegisters) + half;
      const Pointer source = start + half * (is_left ? kLimbWords / 2 : kMatrixSide);
      const int pitch = is_left ? kMatrixSide : kMicropanelLines;
      &run == &product.resident ? unit.load(matrix, source, pitch)
                                : unit.stream(matrix, source, pitch);
    });
  };
  std::vector<Term> terms;
  for (const Term& term : kTerms) {
    if (term.resident < product.resident.of->limbs() &&
        term.streamed < product.streamed.of->limbs() &&
        term.resident + term.streamed < product.resident.of->most_limbs())
      terms.push_back(term);
  }

  kb.when_less(block_number, 1, [&] { for_sums([&](int sum, int, int) { unit.zero(sum); }); });
  kb.when_less(0, block_number, [&] {
    for_sums([&](int sum, int i, int j) { unit.load(sum, corner(i, j), sums.pitch); });
  });
  kb.loop(product.micropanels, [&](Expr micropanel) {
    int share = 0;
    for (size_t t = 0; t < terms.size(); ++t) {
      if (t == 0 || terms[t].resident != terms[t - 1].resident)
        load(product.resident, micropanel, terms[t].resident);
      if (t == 0 || terms[t].streamed != terms[t - 1].streamed)
        load(product.streamed, micropanel, terms[t].streamed);
      for_sums([&](int sum, int i, int j) {
        unit.dot(sum, {kLeftRegisters + i, left.of->limb_type()},
                 {kRightRegisters + j, right.of->limb_type()});
      });
      while (product.overlapped_work && share * terms.size() < (t + 1) * kSharesPerMicropanel)
        product.overlapped_work(micropanel, share++);
    }
  });
  for_sums([&](int sum, int i, int j) { unit.store(corner(i, j), sums.pitch, sum); });
}

}  // namespace fw::lower::cpu
