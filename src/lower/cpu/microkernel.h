// The GEMM microkernel, which matmul, convolution and attention share: a register tile of sums,
// updated by one outer product for each step of the depth.
//
// One operand is a *panel*: a packed block with one row of a few vectors for each step. The other
// is read one element at a time and broadcast, so it needs no packing.
#pragma once

#include <functional>
#include <optional>

#include "lower/cpu/block.h"
#include "lower/cpu/packed_weight.h"
#include "target/target.h"

namespace fw::lower::cpu {

// Element (row, k) of the broadcast operand, counted from the corner of the block in hand.
using Broadcaster = std::function<Value(Expr row, Expr k)>;

// Whether the scalar is no more than a load, in its compute type, with a fixed stride along `axis`.
bool is_plain_load(const Scalars& scalars, ScalarId id, Expr axis);

// Reads a block of the operand from its own memory, or else packs it into scratch memory first.
Broadcaster broadcaster_for(Emitter& kb, const Operand& source, const Point& point,
                            const Span& rows, const Span& depth, bool in_place, int width);

struct Product {
  Broadcaster broadcast;
  Expr rows;
  Block panel;
  Expr depth;

  // Receives each finished vector of sums, also for the rows that round `rows` up to whole tiles.
  std::function<void(Expr row, int column, Value sums)> deliver;
  // If set, it gives the panel's float32 vectors, and `panel` is unused.
  std::function<Value(Expr step, int column)> read_panel;
  // Hooks for prefetches, if set. A chunk is kStepsPerChunk steps of one tile, from `step` on.
  std::function<void(Expr tile)> before_tile;
  std::function<void(Expr tile, Expr step)> before_chunk;

  // If set, `multiply_into` has it turn integer sums into floats, and add those that are there.
  using Scaler =
      std::function<Value(Expr row, Expr column, Value sums, std::optional<Value> before)>;
  Scaler scale;

  std::optional<VnniLayout> vnni;
  std::optional<PackedWeight> packed_weight;  // if `panel` points into one
  // Whether the last tiles have fewer rows, where that avoids padding. It takes longer to compile.
  bool trims_last_tiles = false;
  // If set, the depth is whole runs of this length, and no chunk straddles two. See
  // gemm_blocking.h.
  std::optional<int64_t> run;

  // 2 if the panel holds bytes that the CPU multiplies in pairs: each word then serves two steps.
  [[nodiscard]] int steps_per_load() const {
    return packed_weight && vnni ? packed_weight->steps / vnni->steps() : 1;
  }
  [[nodiscard]] Pointer panel_at(Expr step, Expr column) const;
  [[nodiscard]] Value load_panel(Emitter& kb, Expr step, int column, int width) const;
};

inline constexpr int kStepsPerChunk = 16;
// With fewer rows, each sum would wait for the latency of its last multiply-add.
inline constexpr int kRowsOfSmallTile = 4;

// Has a product of large tiles read a copy of its panel in which each word serves one step.
void widen_panel(Emitter& kb, Product& product, Expr capacity, Expr vectors, target::Tile tile,
                 int width);

// Multiplies by the first `tile.vectors` vectors of the panel's rows.
void multiply(Emitter& kb, const Product& product, target::Tile tile, int width);

// Multiplies by a panel of which only `vectors` may be in use, and stores the products in `sums`,
// or adds them to it. Those of a panel that is not full are formed one vector at a time.
void multiply_into(Emitter& kb, const Block& sums, bool adds, Product product, Expr vectors,
                   target::Tile tile, int width);

}  // namespace fw::lower::cpu
