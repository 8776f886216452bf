#include "lower/cuda/sums.h"

#include <algorithm>

#include "lower/convert.h"

namespace fw::lower::cuda {
namespace {

using enum DType;

// Without tensor cores, the threads form a grid this wide, which is laid over the block repeatedly.
constexpr int kThreadsAcross = 16;
constexpr int kThreadsDown = kBlockThreads / kThreadsAcross;
constexpr int kStepsAtOnce = 4;

constexpr int kFragmentSide = 8;
constexpr int kSquareSide = 2 * kFragmentSide;

bool is_power_of_two(const Scalars& scalars, ScalarId id) {
  return scalars[id].kind == Scalar::Kind::Apply && scalars.node(id).op == graph::Op::Cast &&
         scalars.node(scalars[id].operands[0]).type.dtype == E8M0;
}

// An MX scale changes only the exponent, so bfloat16 holds the product unless that is subnormal.
bool fits(const Scalars& scalars, ScalarId id, DType half) {
  const graph::Node& node = scalars.node(id);
  const std::vector<ScalarId>& x = scalars[id].operands;
  const DType dtype = node.type.dtype;
  if (dtype == half || (size_of(dtype) == 1 && (dtype != E8M0 || half == BF16))) return true;
  if (scalars[id].kind == Scalar::Kind::Gather) return fits(scalars, x.back(), half);
  if (scalars[id].kind != Scalar::Kind::Apply || dtype != F32) return false;
  if (node.op == graph::Op::Cast) return fits(scalars, x[0], half);
  return node.op == graph::Op::Mul && fits(scalars, x[0], half) && fits(scalars, x[1], half) &&
         (is_power_of_two(scalars, x[0]) || is_power_of_two(scalars, x[1]));
}

// The fragments of 16 lines and 16 steps: down the lines first, or else along the steps first.
Value load_square(Emitter& kb, Expr thread, const Tile& tile, Expr line, Expr step, bool down) {
  const Expr first = thread / kFragmentSide % 2 * kFragmentSide;
  const Expr second = thread / kSquareSide % 2 * kFragmentSide;
  line = line + (down ? first : second);
  step = step + (down ? second : first);
  const Expr run = thread % kFragmentSide;
  return tile.runs_along_depth ? load_fragments(kb, tile.at(line + run, step), false)
                               : load_fragments(kb, tile.at(line, step + run), true);
}

}  // namespace

DType factor_type(const Job& job, DType result, const std::vector<ScalarId>& factors) {
  for (const DType half : {F16, BF16}) {
    const auto holds = [&](ScalarId id) { return fits(job.scalars, id, half); };
    if (job.has_tensor_cores && compute_type(result) == F32 && std::ranges::all_of(factors, holds))
      return half;
  }
  return compute_type(result);
}

bool takes_tensor_cores(DType factor_type) { return factor_type == F16 || factor_type == BF16; }

Sums::Sums(Emitter& kb, Expr thread, DType factors, int rows, int columns, Split split)
    : kb_(&kb), thread_(thread), factors_(factors) {
  const Value zero = kb.constant(compute_type(factors), 0);
  if (!takes_tensor_cores(factors)) {
    across_ = columns / kThreadsAcross;
    for (int i = 0; i < rows; i += kThreadsDown) {
      for (int j = 0; j < columns; j += kThreadsAcross) {
        cells_.push_back(
            {i + thread / kThreadsAcross, j + thread % kThreadsAcross, kb.variable(zero)});
      }
    }
    return;
  }
  const Expr warp = thread / kWarpThreads;
  const int warps_across = split == Split::Quarters ? 2 : 1;
  const int height = rows * warps_across / (kBlockThreads / kWarpThreads);
  const int width = columns / warps_across;
  warp_row_ = warp / warps_across * height;
  warp_column_ = warp % warps_across * width;
  across_ = width / kFragmentSide;
  for (int i = 0; i < height; i += kFragmentSide) {
    for (int j = 0; j < width; j += kFragmentSide) {
      cells_.push_back({warp_row_ + i + thread % kWarpThreads / 4,
                        warp_column_ + j + thread % 4 * 2, kb.variable(splat(zero, 2))});
    }
  }
}

int Sums::threads_per_row() const { return takes_tensor_cores(factors_) ? 4 : kThreadsAcross; }

void Sums::clear() const {
  for (const Cell& each : cells_) kb_->set(each.sums, kb_->constant(compute_type(factors_), 0));
}

void Sums::add_product(const Tile& left, const Tile& right) const {
  const auto load = [&](size_t i, int step) {
    const Expr line = warp_row_ + static_cast<int64_t>(i) * kFragmentSide;
    return load_square(*kb_, thread_, left, line, step, true);
  };
  takes_tensor_cores(factors_) ? add_by_warps(load, right) : add_by_threads(left, right);
}

// A cell is laid out as a fragment is.
void Sums::add_product(const Sums& left, const Tile& right) const {
  const auto round = [&](size_t i, int step) {
    Values fragments;
    for (size_t part = 0; part < 4; ++part) {
      const Cell& from = left.cell(i + (part % 2), (step / kFragmentSide) + (part / 2));
      const Value pair = convert(to_storage(kb_->get(from.sums), factors_), U32);
      fragments.push_back(take_lanes(pair, 0, 1) | (take_lanes(pair, 1, 1) << 16));
    }
    return kb_->emit(kernel::Op::Join, {U32, 4}, fragments);
  };
  add_by_warps(round, right);
}

void Sums::add_by_warps(const Square& left, const Tile& right) const {
  Emitter& kb = *kb_;
  for (int step = 0; step < right.steps; step += kSquareSide) {
    Values columns;
    for (size_t j = 0; j < across_; j += 2) {
      const Expr line = warp_column_ + static_cast<int64_t>(j) * kFragmentSide;
      const Value square = load_square(kb, thread_, right, line, step, false);
      columns.insert(columns.end(), {take_lanes(square, 0, 2), take_lanes(square, 2, 2)});
    }
    for (size_t i = 0; i < down(); i += 2) {
      const Value rows = left(i, step);
      for (size_t j = 0; j < across_; ++j) {
        const Value upper = kb.get(cell(i, j).sums);
        const Value before = shuffle(upper, kb.get(cell(i + 1, j).sums), {0, 1, 2, 3});
        const Value after = multiply_fragments(rows, columns[j], before, factors_);
        kb.set(cell(i, j).sums, take_lanes(after, 0, 2));
        kb.set(cell(i + 1, j).sums, take_lanes(after, 2, 2));
      }
    }
  }
}

void Sums::add_by_threads(const Tile& left, const Tile& right) const {
  Emitter& kb = *kb_;
  kb.loop(left.steps / kStepsAtOnce, [&](Expr run) {
    const Lanes lanes{kStepsAtOnce};
    const Expr step = run * kStepsAtOnce + lanes.index();
    Values columns;
    for (size_t j = 0; j < across_; ++j)
      columns.push_back(kb.load(right.at(cell(0, j).column, step), lanes));
    for (size_t i = 0; i < down(); ++i) {
      const Value row = kb.load(left.at(cell(i, 0).row, step), lanes);
      for (size_t j = 0; j < across_; ++j) {
        Value sum = kb.get(cell(i, j).sums);
        for (int k = 0; k < kStepsAtOnce; ++k)
          sum = mul_add(take_lanes(row, k, 1), take_lanes(columns[j], k, 1), sum);
        kb.set(cell(i, j).sums, sum);
      }
    }
  });
}

void Sums::scale_row(size_t i, Value factor) const {
  for (const Cell& each : row(i)) kb_->set(each.sums, kb_->get(each.sums) * factor);
}

void Sums::store(const Tile& tile) const {
  for (const Cell& each : cells_)
    kb_->store_vector(tile.at(each.row, each.column), kb_->get(each.sums));
}

}  // namespace fw::lower::cuda
