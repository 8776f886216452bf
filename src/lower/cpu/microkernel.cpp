#include "lower/cpu/microkernel.h"

#include <vector>

#include "kernel/dots.h"
#include "lower/convert.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int kUnroll = 4;

Value accumulate(const Product& product, Value x, Value panel_vector, Value sum) {
  if (!product.vnni) return mul_add(x, panel_vector, sum);
  sum = kernel::dot(product.vnni->dot, x, panel_vector, sum);
  return product.vnni->dot == kernel::Op::DotPairs ? kernel::pinned(sum) : sum;
}

// The low or the high two of each word's signed bytes, as a pair of int16.
Value widened_pair(Value words, int64_t half) {
  kernel::Builder& kb = *words.builder;
  const int lanes = words.lanes();
  std::vector<int> picks(4 * static_cast<size_t>(lanes));
  for (int i = 0; i < 4 * lanes; ++i)
    picks[i] = (i / 4 * 4) + (2 * static_cast<int>(half)) + (i % 4 / 2);
  const Value bytes = kb.emit(kernel::Op::Bitcast, {DType::I8, 4 * lanes}, {words});
  const Value doubled = shuffle(bytes, bytes, std::move(picks));
  const Value pairs = kb.emit(kernel::Op::Bitcast, {DType::I16, 2 * lanes}, {doubled}) >> 8;
  return kb.emit(kernel::Op::Bitcast, {DType::I32, lanes}, {pairs});
}

// The initial value of each vector of a row's sums: zero, less VNNI's offset (see kByteOffsets).
Values starts(Emitter& kb, const Product& product, int vectors, int width) {
  const bool has_floats = product.read_panel || (product.packed_weight && !product.vnni);
  const Value zero =
      splat(kb.constant(has_floats ? DType::F32 : product.panel.data.dtype, 0), width);
  Values all(vectors, zero);
  if (!product.vnni || product.vnni->dot != kernel::Op::DotMixed) return all;
  const std::vector<kernel::Variable> excess = kb.variables(vectors, zero);
  kb.loop(product.depth, [&](Expr k) {
    for (int j = 0; j < vectors; ++j) {
      const Value words = product.load_panel(kb, k, j * width, width);
      kb.set(excess[j], kb.get(excess[j]) +
                            accumulate(product, kb.bits(DType::I32, kByteOffsets), words, zero));
    }
  });
  for (int j = 0; j < vectors; ++j) all[j] = -kb.get(excess[j]);
  return all;
}

void multiply_tile(Emitter& kb, const Product& product, target::Tile tile, const Values& start,
                   Expr number, Expr first_row) {
  if (product.before_tile) product.before_tile(number);
  const int width = start[0].lanes();
  std::vector<kernel::Variable> sums;
  while (std::ssize(sums) < tile.rows * tile.vectors) {
    sums.push_back(kb.variable(start[sums.size() % tile.vectors]));
  }

  const auto step = [&](Expr k) {
    Values panel_row;
    for (int j = 0; j < tile.vectors; ++j) {
      panel_row.push_back(product.load_panel(kb, k, j * width, width));
    }
    for (int i = 0; i < tile.rows; ++i) {
      // A tile that hangs over the edge repeats the last row, which costs less than a second body.
      const Value x = product.broadcast(sym::min(first_row + i, product.rows - 1), k);
      for (int j = 0; j < tile.vectors; ++j) {
        const kernel::Variable sum = sums[i * tile.vectors + j];
        kb.set(sum, accumulate(product, x, panel_row[j], kb.get(sum)));
      }
    }
  };
  const auto announce = [&](Expr first) {
    if (product.before_chunk) product.before_chunk(number, first);
  };
  const Expr length = product.run ? *product.run : product.depth;
  const Expr chunks = length / kStepsPerChunk;
  kb.loop(product.run ? product.depth / length : 1, [&](Expr run) {
    kb.loop(chunks, [&](Expr chunk) {
      const Expr first = run * length + chunk * kStepsPerChunk;
      announce(first);
      kb.loop(kStepsPerChunk / kUnroll, [&](Expr group) {
        for (int u = 0; u < kUnroll; ++u) step(first + group * kUnroll + u);
      });
    });
    const Expr rest = run * length + chunks * kStepsPerChunk;
    if (product.run) announce(rest);
    const int unit = product.steps_per_load();
    kb.loop(length % kStepsPerChunk / unit, [&](Expr k) {
      for (int u = 0; u < unit; ++u) step(rest + k * unit + u);
    });
  });

  for (int i = 0; i < tile.rows; ++i) {
    for (int j = 0; j < tile.vectors; ++j) {
      product.deliver(first_row + i, j * width, kb.get(sums[i * tile.vectors + j]));
    }
  }
}

}  // namespace

Pointer Product::panel_at(Expr step, Expr column) const {
  if (!packed_weight) return panel.at(step, column);
  return panel.at(step / steps_per_load(), column % kPackedWidth) +
         column / kPackedWidth * packed_weight->pitch;
}

Value Product::load_panel(Emitter& kb, Expr step, int column, int width) const {
  if (read_panel) return read_panel(step, column);
  const Value stored = kb.load_vector(panel_at(step, column), width);
  if (steps_per_load() == 2) return widened_pair(stored, (step % 2).constant().value());
  return packed_weight && !vnni ? from_storage(stored, packed_weight->access.dtype) : stored;
}

bool is_plain_load(const Scalars& scalars, ScalarId id, Expr axis) {
  const Access& access = scalars[id].access;
  return scalars[id].kind == Scalar::Kind::Load && access.dtype == compute_type(access.dtype) &&
         (axis.constant() || sym::coefficient(access.offset, axis));
}

Broadcaster broadcaster_for(Emitter& kb, const Operand& source, const Point& point,
                            const Span& rows, const Span& depth, bool in_place, int width) {
  if (in_place) {
    return [=, &kb](Expr row, Expr k) {
      return source.read(kb,
                         point.with(rows.axis, rows.first + row).with(depth.axis, depth.first + k));
    };
  }
  // The copy keeps the source's own direction, so that packing it transposes nothing.
  const Traffic traffic(kb.scalars(), {source.element});
  const bool by_rows =
      traffic.gather_cost(depth.axis, width) <= traffic.gather_cost(rows.axis, width);
  const Span& outer = by_rows ? rows : depth;
  const Span& inner = by_rows ? depth : rows;
  const Block block =
      scratch_block(kb, source.lane_type(kb.scalars()), outer.capacity, inner.capacity, width);
  pack(kb, source, point, outer, inner, block, width);
  return
      [=, &kb](Expr row, Expr k) { return kb.load(by_rows ? block.at(row, k) : block.at(k, row)); };
}

void widen_panel(Emitter& kb, Product& product, Expr capacity, Expr vectors, target::Tile tile,
                 int width) {
  if (product.steps_per_load() == 1 || tile.rows <= kRowsOfSmallTile) return;
  const Block copy = scratch_block(kb, DType::I32, capacity, tile.vectors * width, width);
  kb.loop(vectors, [&](Expr vector) {
    kb.loop(product.depth / 2, [&](Expr word) {
      const Value bytes = kb.load_vector(product.panel_at(2 * word, vector * width), width);
      for (const int half : {0, 1})
        kb.store_vector(copy.at(2 * word + half, vector * width), widened_pair(bytes, half));
    });
  });
  product.panel = copy;
  product.packed_weight.reset();
}

void multiply(Emitter& kb, const Product& product, target::Tile tile, int width) {
  const Values start = starts(kb, product, tile.vectors, width);
  const Expr tiles = sym::ceil_div(product.rows, tile.rows);
  const int saved = product.trims_last_tiles ? tile.rows - kRowsOfSmallTile : 0;
  const Expr small = saved > 0 ? sym::min((tiles * tile.rows - product.rows) / saved, tiles) : 0;
  const Expr whole = tiles - small;
  kb.loop(whole, [&](Expr i) { multiply_tile(kb, product, tile, start, i, i * tile.rows); });
  kb.loop(small, [&](Expr i) {
    multiply_tile(kb, product, {kRowsOfSmallTile, tile.vectors}, start, whole + i,
                  whole * tile.rows + i * kRowsOfSmallTile);
  });
}

void multiply_into(Emitter& kb, const Block& sums, bool adds, Product product, Expr vectors,
                   target::Tile tile, int width) {
  const Product whole = product;
  const auto run = [&](Expr start, int count) {
    product.panel.data = whole.panel_at(0, start);
    product.deliver = [&](Expr row, int column, Value sum) {
      const Pointer place = sums.at(row, start + column);
      const auto before = adds ? std::optional(kb.load_vector(place, width)) : std::nullopt;
      kb.store_vector(place, product.scale ? product.scale(row, start + column, sum, before)
                                           : (before ? sum + *before : sum));
    };
    multiply(kb, product, {tile.rows, count}, width);
  };
  kb.when_less(tile.vectors - 1, vectors, [&] { run(0, tile.vectors); });
  kb.when_less(vectors, tile.vectors,
               [&] { kb.loop(vectors, [&](Expr vector) { run(vector * width, 1); }); });
}

}  // namespace fw::lower::cpu
