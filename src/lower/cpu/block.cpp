#include "lower/cpu/block.h"

#include <algorithm>

#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int kRowsTogether = 8;
constexpr int kLineLanes = 16;  // of float32 in a cache line
constexpr int64_t kMostLines = 4;

bool prefers(const Traffic& traffic, const Span& span, const Span& over, int width) {
  if (span.axis.constant()) return false;
  return over.axis.constant() ||
         traffic.gather_cost(span.axis, width) < traffic.gather_cost(over.axis, width);
}

// Stores lane i of square[j] as the block's element (row + i, column + j).
void store_transposed(Emitter& kb, const Values& square, const Block& block, Expr row,
                      Expr column) {
  const Values lines = transpose(square);
  for (int i = 0; i < std::ssize(lines); ++i) kb.store_vector(block.at(row + i, column), lines[i]);
}

// The part of the epilogue that is the same all along an axis, such as a channel's scale.
std::vector<ScalarId> invariant_along(const Scalars& scalars, Expr axis) {
  std::vector<ScalarId> invariant;
  for (const ScalarId id : scalars.closure(scalars.stored_values())) {
    const Scalar& scalar = scalars[id];
    const auto is_invariant = [&](ScalarId x) { return std::ranges::binary_search(invariant, x); };
    const auto is_lookup = [&](Expr symbol) { return scalars.is_lookup(symbol); };
    if (scalar.kind != Scalar::Kind::Anchor && !scalars.varies(id, axis) &&
        std::ranges::all_of(scalar.operands, is_invariant) &&
        std::ranges::none_of(scalar.symbols, is_lookup)) {
      invariant.push_back(id);
    }
  }
  return invariant;
}

void epilogue_by_rows(Emitter& kb, ScalarId anchor, const Point& point, const Span& rows,
                      const Span& columns, const Block& block, int width) {
  const std::vector<ScalarId> invariant = invariant_along(kb.scalars(), columns.axis);
  kb.loop(rows.count, [&](Expr i) {
    Point row = point.with(rows.axis, rows.first + i);
    for (const ScalarId id : invariant) kb.value(id, row);
    for_vectors(kb, columns.count, width, [&](Expr j, const Lanes& lanes) {
      Point place = row.along(columns.axis, columns.first + j, lanes);
      place.values.emplace(anchor, kb.load_vector(block.at(i, j), width));
      for (const Store& store : kb.scalars().stores()) kb.write(store, place);
    });
  });
}

// For a few whole cache lines of each row. What is the same for all rows, such as a bias, then
// stays in registers.
void epilogue_by_lines(Emitter& kb, ScalarId anchor, const Point& point, const Span& rows,
                       const Span& columns, const Block& block) {
  const std::vector<ScalarId> invariant = invariant_along(kb.scalars(), rows.axis);
  kb.loop(columns.count / kLineLanes, [&](Expr line) {
    Point column = point.along(columns.axis, columns.first + line * kLineLanes, {kLineLanes});
    for (const ScalarId id : invariant) kb.value(id, column);
    kb.loop(rows.count, [&](Expr i) {
      Point place = column.with(rows.axis, rows.first + i);
      place.values.emplace(anchor, kb.load_vector(block.at(i, line * kLineLanes), kLineLanes));
      for (const Store& store : kb.scalars().stores()) kb.write(store, place);
    });
  });
}

}  // namespace

Block scratch_block(Emitter& kb, DType dtype, Expr rows, Expr columns, int width) {
  const Expr pitch = sym::round_up(columns, width);
  return {kb.scratch(dtype, sym::round_up(rows, width) * pitch), pitch};
}

void pack(Emitter& kb, const Operand& source, const Point& point, const Span& rows,
          const Span& columns, const Block& block, int width) {
  const auto read = [&](const Span& across, Expr i, const Span& along, Expr j, const Lanes& lanes) {
    const Point line = point.with(across.axis, across.first + i);
    return splat(source.read(kb, line.along(along.axis, along.first + j, lanes)), lanes.width);
  };

  const Traffic traffic(kb.scalars(), {source.element});
  if (columns.axis.constant() || !prefers(traffic, rows, columns, width)) {
    // A block's scale is decoded once for two vectors, or for several rows: with no store between
    // them, the code generator merges equal loads.
    const bool doubles =
        traffic.is_shared(columns.axis, 2 * width) && block.pitch % (2 * width) == 0;
    const auto copy_rows = [&](Expr first, int count) {
      for_vectors(kb, columns.count, doubles ? 2 * width : width, [&](Expr j, const Lanes& lanes) {
        Values lines;
        while (std::ssize(lines) < count)
          lines.push_back(read(rows, first + std::ssize(lines), columns, j, lanes));
        for (int i = 0; i < count; ++i) kb.store_vector(block.at(first + i, j), lines[i]);
      });
    };
    const int together = traffic.is_shared(rows.axis, kRowsTogether) ? kRowsTogether : 1;
    const Expr groups = rows.count / together;
    kb.loop(groups, [&](Expr group) { copy_rows(group * together, together); });
    kb.loop(rows.count % together, [&](Expr i) { copy_rows(groups * together + i, 1); });
    return;
  }
  kb.loop(columns.pieces(width), [&](Expr strip) {
    for_vectors(kb, rows.count, width, [&](Expr i, const Lanes& lanes) {
      Values square;
      for (int j = 0; j < width; ++j) {
        // The last column repeats to fill the square.
        square.push_back(
            read(columns, sym::min(strip * width + j, columns.count - 1), rows, i, lanes));
      }
      store_transposed(kb, square, block, i, strip * width);
    });
  });
}

void run_epilogue(Emitter& kb, ScalarId anchor, const Point& point, const Span& rows,
                  const Span& columns, const Block& block, int width) {
  const Traffic traffic(kb.scalars(), {}, kb.scalars().stores());
  if (!prefers(traffic, rows, columns, width)) {
    const bool has_lines = columns.count.constant() && columns.count % kLineLanes == 0 &&
                           sym::proves_le(columns.count, kMostLines * kLineLanes) &&
                           traffic.is_consecutive(columns.axis, kLineLanes);
    has_lines ? epilogue_by_lines(kb, anchor, point, rows, columns, block)
              : epilogue_by_rows(kb, anchor, point, rows, columns, block, width);
    return;
  }
  const Block turned = scratch_block(kb, block.data.dtype, width, rows.capacity, width);
  kb.loop(columns.pieces(width), [&](Expr strip) {
    kb.loop(rows.pieces(width), [&](Expr group) {
      Values square;
      for (int i = 0; i < width; ++i) {
        square.push_back(kb.load_vector(block.at(group * width + i, strip * width), width));
      }
      store_transposed(kb, square, turned, 0, group * width);
    });
    epilogue_by_rows(kb, anchor, point, columns.piece(strip, width), rows, turned, width);
  });
}

void clear(Emitter& kb, const Block& block, Expr rows, int width) {
  kb.loop(rows * block.pitch / width, [&](Expr i) {
    kb.store_vector(block.data + i * width, splat(kb.constant(block.data.dtype, 0), width));
  });
}

}  // namespace fw::lower::cpu
