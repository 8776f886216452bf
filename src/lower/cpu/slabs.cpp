#include "lower/cpu/slabs.h"

#include <array>
#include <vector>

#include "lower/convert.h"
#include "lower/cpu/subnormals.h"

namespace fw::lower::cpu {
namespace {

using enum DType;
using kernel::kMatrixSide;

constexpr int64_t kHighHalf = 0xffff0000;
constexpr int kPieceWords = kSlabVectors * kMatrixSide;

// Registers 0 to 3 hold the sums. Each operand has two, for the halves of its lines.
constexpr int kLeftRegisters = 4;
constexpr int kRightRegisters = 6;

// The products of pieces that count, in an order that changes one factor at a time.
struct Term {
  int near;
  int far;
};
constexpr auto kTerms = std::to_array<Term>({{0, 2}, {0, 1}, {1, 1}, {1, 0}, {0, 0}, {2, 0}});

int pieces_in(DType dtype) {
  if (size_of(dtype) == 1 || dtype == BF16) return 1;
  return size_of(dtype) == 2 ? 2 : 3;
}

bool is_cast(const Scalars& scalars, ScalarId id) {
  return scalars[id].kind == Scalar::Kind::Apply && scalars.node(id).op == graph::Op::Cast;
}

// The type of fewest pieces that is known to hold the scalar's value in a register.
DType exact_type(const Scalars& scalars, ScalarId id) {
  const DType own = scalars.node(id).type.dtype;
  if (scalars[id].kind == Scalar::Kind::Load) return scalars[id].access.dtype;
  // A negative number gains bits as it wraps.
  if (!is_cast(scalars, id) || (is_integer(own) && !is_signed(own))) return compute_type(own);
  const DType before = exact_type(scalars, scalars[id].operands[0]);
  return pieces_in(before) < pieces_in(own) ? before : own;
}

// Runs the body for each half of the run that has lines.
void for_halves(Emitter& kb, const SlabRun& run, const std::function<void(int)>& body) {
  body(0);
  kb.when_less(kMatrixSide, run.lines, [&] { body(1); });
}

}  // namespace

std::optional<Slabs> Slabs::of(const Scalars& scalars, ScalarId element, const Axis& depth,
                               bool is_left) {
  const DType dtype = scalars.node(element).type.dtype;
  Slabs slabs;
  slabs.source_ = {element};
  slabs.is_left_ = is_left;
  slabs.exact_type_ = exact_type(scalars, element);
  if (compute_type(dtype) == F32) {
    slabs.rounds_ = pieces_in(dtype) < pieces_in(slabs.exact_type_);
    if (slabs.rounds_) slabs.exact_type_ = dtype;
    slabs.pieces_ = pieces_in(slabs.exact_type_);
    return slabs;
  }
  if (dtype != I32 || !is_cast(scalars, element)) return std::nullopt;
  slabs.piece_type_ = scalars.node(scalars[element].operands[0]).type.dtype;
  if (slabs.piece_type_ != I8 && slabs.piece_type_ != U8) return std::nullopt;
  slabs.source_.words = Words{kernel::Op::DotBytes, depth};
  return slabs;
}

double Slabs::scale() const {
  const bool has_float32_range = exact_type_ == F32 || exact_type_ == BF16 || exact_type_ == E8M0;
  return has_float32_range ? kSubnormalLift : 1;
}

int Slabs::depth() const { return source_.words ? kMatrixSide : 2 * kMatrixSide; }

// A word pairs two steps that lie a vector apart, so nothing moves between lanes.
void Slabs::split(Emitter& kb, const std::function<Value(Expr, Expr)>& read, Expr vector,
                  const Pointer& slab) const {
  const Expr line = is_left_ ? vector : vector % 2 * kMatrixSide;
  const Expr step = is_left_ ? 0 : vector / 2;
  const Pointer place = slab + vector * kMatrixSide;
  if (source_.words) {
    kb.store_vector(place, read(line, step));
    return;
  }
  Values rests = {read(line, step), read(line, step + kMatrixSide)};
  for (Value& x : rests) {
    if (rounds_) x = cast(x, exact_type_);
    if (scale() != 1) x = x * scale();
  }
  for (int piece = 0; piece < pieces_; ++piece) {
    const Value word = (bitcast(rests[0], U32) >> 16) | (bitcast(rests[1], U32) & kHighHalf);
    kb.store_vector(place + piece * kPieceWords, bitcast(word, I32));
    for (Value& x : rests) x = x - bitcast(bitcast(x, U32) & kHighHalf, F32);
  }
}

void Slabs::fill_vector(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
                        Expr vector, const Pointer& slab) const {
  const auto read = [&](Expr line, Expr step) {
    const Lanes lanes{kMatrixSide};
    line = lines.first + line;
    step = steps.first + step;
    const Point place = is_left_ ? point.with(lines.axis, line).along(steps.axis, step, lanes)
                                 : point.with(steps.axis, step).along(lines.axis, line, lanes);
    return splat(source_.read(kb, place), kMatrixSide);
  };
  split(kb, read, vector, slab);
}

void Slabs::fill(Emitter& kb, const Point& point, const Span& lines, const Span& steps,
                 const Pointer& slab) const {
  const int rows = is_left_ ? kSlabLines : depth();
  const Block block = scratch_block(kb, source_.words ? I32 : F32, rows,
                                    is_left_ ? depth() : kSlabLines, kMatrixSide);
  const Value zero = kb.constant(block.data.dtype, 0);
  kb.when_less(lines.count, kSlabLines, [&] { clear(kb, block, rows, kMatrixSide); });
  stage(kb, source_, point, is_left_ ? lines : steps, is_left_ ? steps : lines, block, kMatrixSide);
  kb.loop(depth() - steps.count, [&](Expr i) {
    const Lanes lanes{kSlabLines};
    const Expr step = steps.count + i;
    kb.store(is_left_ ? block.at(lanes.index(), step) : block.at(step, lanes.index()), zero, lanes);
  });
  const auto read = [&](Expr line, Expr step) {
    return kb.load_vector(is_left_ ? block.at(line, step) : block.at(step, line), kMatrixSide);
  };
  kb.loop(kSlabVectors, [&](Expr vector) { split(kb, read, vector, slab); });
}

void multiply_slabs(Emitter& kb, const kernel::Matrices& unit, const SlabProduct& product,
                    const Block& sums, Expr block_number) {
  const SlabRun& left = product.near.of->is_left() ? product.near : product.far;
  const SlabRun& right = product.near.of->is_left() ? product.far : product.near;
  const auto for_sums = [&](const std::function<void(int, int, int)>& body) {
    for_halves(kb, left,
               [&](int i) { for_halves(kb, right, [&](int j) { body((2 * i) + j, i, j); }); });
  };
  const auto corner = [&](int i, int j) { return sums.at(i * kMatrixSide, j * kMatrixSide); };
  const auto load = [&](const SlabRun& run, Expr slab, int piece) {
    const bool is_left = run.of->is_left();
    const Pointer start = run.first + (slab * run.of->words() + piece * kPieceWords);
    for_halves(kb, run, [&](int half) {
      const int matrix = (is_left ? kLeftRegisters : kRightRegisters) + half;
      const Pointer source = start + half * (is_left ? kPieceWords / 2 : kMatrixSide);
      const int pitch = is_left ? kMatrixSide : kSlabLines;
      &run == &product.near ? unit.load(matrix, source, pitch) : unit.stream(matrix, source, pitch);
    });
  };
  std::vector<Term> terms;
  for (const Term& term : kTerms) {
    if (term.near < product.near.of->pieces() && term.far < product.far.of->pieces())
      terms.push_back(term);
  }

  kb.when_less(block_number, 1, [&] { for_sums([&](int sum, int, int) { unit.zero(sum); }); });
  kb.when_less(0, block_number, [&] {
    for_sums([&](int sum, int i, int j) { unit.load(sum, corner(i, j), sums.pitch); });
  });
  kb.loop(product.slabs, [&](Expr slab) {
    int turn = 0;
    for (size_t t = 0; t < terms.size(); ++t) {
      if (t == 0 || terms[t].near != terms[t - 1].near) load(product.near, slab, terms[t].near);
      if (t == 0 || terms[t].far != terms[t - 1].far) load(product.far, slab, terms[t].far);
      for_sums([&](int sum, int i, int j) {
        unit.dot(sum, {kLeftRegisters + i, left.of->piece_type()},
                 {kRightRegisters + j, right.of->piece_type()});
      });
      while (product.meanwhile && turn * terms.size() < (t + 1) * kTurnsPerSlab)
        product.meanwhile(slab, turn++);
    }
  });
  for_sums([&](int sum, int i, int j) { unit.store(corner(i, j), sums.pitch, sum); });
}

}  // namespace fw::lower::cpu
