#include "lower/cuda/hopper_operand.h"

#include <algorithm>
#include <ranges>

#include "lower/convert.h"

namespace fw::lower::cuda {
namespace {

constexpr int kSectorBytes = 32;
constexpr int kLinesPerThread = 4;  // of a transposition

}  // namespace

std::optional<ScalarId> before_widening(const Scalars& scalars, ScalarId id, DType dtype) {
  while (scalars.node(id).type.dtype != dtype) {
    const graph::Node& node = scalars.node(id);
    const bool is_cast = scalars[id].kind == Scalar::Kind::Apply && node.op == graph::Op::Cast;
    const DType wide = node.type.dtype;
    const bool holds_its_kind = is_float(wide) || (is_signed(wide) && dtype == DType::I8);
    if (!is_cast || !holds_its_kind || size_of(wide) <= size_of(dtype)) return std::nullopt;
    id = scalars[id].operands[0];
  }
  return id;
}

Operand::Operand(const Job& job, const Factor& factor, DType dtype)
    : factor_(factor),
      dtype_(dtype),
      runs_along_depth_(factor.runs_along_depth || size_of(dtype) == 1) {
  factor_.element = before_widening(job.scalars, factor.element, dtype).value_or(factor.element);
  const Scalar& scalar = job.scalars[factor_.element];
  if (scalar.kind != Scalar::Kind::Load || scalar.access.dtype != dtype) return;
  matrix_ = Strided::of(job, scalar.access, rows(), columns());
  if (is_aligned().is(false)) matrix_.reset();
}

sym::Condition Operand::is_aligned() const {
  return matrix_ ? matrix_->is_aligned() : sym::Condition(true);
}

void Operand::pack(Job& job) {
  std::vector<Axis> batch(job.group.axes.begin(), job.group.axes.end() - 2);
  std::erase_if(batch,
                [&](const Axis& x) { return !job.scalars.varies(factor_.element, x.index); });
  Expr elements = sym::round_up(columns().extent, kSectorBytes / size_of(dtype_));
  Expr offset = rows().index * elements + columns().index;
  elements = elements * rows().extent;
  for (const Axis& axis : batch | std::views::reverse) {
    offset = offset + axis.index * elements;
    elements = elements * axis.extent;
  }
  const Access packed{job.add_workspace(dtype_, elements), dtype_, offset};
  job.add_kernel([&](Emitter& kb) {
    runs_along_depth_ == factor_.runs_along_depth ? emit_copy(kb, packed, batch)
                                                  : emit_transpose(kb, packed, batch);
  });
  matrix_ = Strided::of(job, packed, rows(), columns()).value();
}

void Operand::emit_copy(Emitter& kb, const Access& to, std::span<const Axis> batch) const {
  const int width = vector_width(size_of(dtype_));
  std::vector<Expr> grid = extents_of(batch);
  grid.insert(grid.end(), {rows().extent, sym::ceil_div(columns().extent, width)});
  for_each_thread(kb, grid, [&](const std::vector<Expr>& place) {
    const Point row = place_at({}, batch, place).with(rows().index, place[batch.size()]);
    Point point = vector_at(row, columns(), place.back(), width);
    kb.write({factor_.element, to}, point);
  });
}

// A thread reads a few neighbouring bytes at each step, and writes a sector of each of those lines.
// The padding gets copies of the last step, which TMA never reads.
void Operand::emit_transpose(Emitter& kb, const Access& to, std::span<const Axis> batch) const {
  const auto& [element, lines, depth, runs_along_depth] = factor_;
  std::vector<Expr> grid = extents_of(batch);
  grid.insert(grid.end(), {sym::ceil_div(depth.extent, kSectorBytes),
                           sym::ceil_div(lines.extent, kLinesPerThread)});
  for_each_thread(kb, grid, [&](const std::vector<Expr>& place) {
    const Point matrix = place_at({}, batch, place);
    const Expr first_step = place[batch.size()] * kSectorBytes;
    Values steps;
    for (int i = 0; i < kSectorBytes; ++i) {
      const Point row = matrix.with(depth.index, sym::min(first_step + i, depth.extent - 1));
      Point point = vector_at(row, lines, place.back(), kLinesPerThread);
      steps.push_back(splat(kb.value(element, point), kLinesPerThread));
    }
    for (int i = 0; i < kLinesPerThread; ++i) {
      Values bytes;
      for (const Value step : steps) bytes.push_back(take_lanes(step, i, 1));
      const Expr line = place.back() * kLinesPerThread + i;
      kb.when_less(line, lines.extent, [&] {
        kb.store_vector(kb.locate(to, matrix.with(lines.index, line).with(depth.index, first_step)),
                        kb.emit(kernel::Op::Join, {dtype_, kSectorBytes}, bytes));
      });
    }
  });
}

int Operand::row_bytes(int lines) const {
  const int all = runs_along_depth_ ? kPieceBytes : lines * static_cast<int>(size_of(dtype_));
  return std::min(all, kernel::kWidestBox);
}

TensorMap Operand::map(Emitter& kb, int lines) const {
  return matrix_.value().map(kb, row_bytes(lines), runs_along_depth_ ? lines : steps(), false);
}

void Operand::for_boxes(int map, int lines, const Point& batch, Expr first_line, Expr piece,
                        const std::function<void(const kernel::Box&, int)>& visit) const {
  if (runs_along_depth_) {
    visit(matrix_.value().box(map, batch, first_line, piece * steps()), 0);
    return;
  }
  for (int line = 0; line < lines; line += steps())
    visit(matrix_.value().box(map, batch, piece * steps(), first_line + line), line * kPieceBytes);
}

kernel::Swizzled Operand::part(const Pointer& start, int lines, Expr line, int byte) const {
  const int pitch = row_bytes(lines);
  const int64_t along_depth = runs_along_depth_ ? byte : byte / size_of(dtype_) * pitch;
  return {start + (line * kPieceBytes + along_depth), pitch, runs_along_depth_, steps() * pitch};
}

}  // namespace fw::lower::cuda
