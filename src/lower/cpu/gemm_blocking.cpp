#include "lower/cpu/gemm_blocking.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/arithmetic.h"
#include "lower/cpu/microkernel.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

// On Zen 3 at BERT's shapes, strips of 24 and of 96 lines are up to 4% slower.
constexpr int64_t kStripWidth = 48;
// Each task reads its strip from memory again, so it should cover much of the small operand.
constexpr int64_t kFewestLinesPerTask = 64;
constexpr int64_t kMostLinesPerTask = 256;
constexpr int64_t kPlentyOfTasks = 16;
constexpr int64_t kEnoughTasks = 8;
constexpr int64_t kFewestRowsPerTask = 24;
constexpr int64_t kPageBytes = 4096;

// Whether the microkernel can broadcast the operand from its own memory. That must be contiguous
// along the depth: with a stride there, a tile's elements would fall in too few sets of the cache.
bool can_broadcast_in_place(const Job& job, const Contraction& matmul, const Side& side) {
  const Scalar& scalar = job.scalars[side.element];
  return scalar.kind == Scalar::Kind::Load && scalar.access.dtype == matmul.dtype &&
         Traffic(job.scalars, {side.element}).gather_cost(matmul.depth.index, matmul.width) == 0;
}

// The greatest common divisor of what the index is divided by, anywhere in `e`.
int64_t common_divisor(Expr e, Expr index) {
  if (!sym::depends_on(e, index)) return 0;
  const bool divides = e.kind() == sym::Kind::FloorDiv || e.kind() == sym::Kind::Mod;
  int64_t common = divides ? e.operands()[1].constant().value_or(1) : 0;
  const bool is_nested = divides && common_divisor(e.operands()[0], index) != 0;
  if (is_nested) common = 0;  // it divides a quotient
  for (const Expr part : e.operands()) common = std::gcd(common, common_divisor(part, index));
  return common;
}

// The length of the runs in which the side is a plain load of consecutive elements: 72 for the
// offset `k / 72 * pitch + k % 72`. One longer than `most` is cut into equal parts, unless those
// would be tiny. Null if it needs no runs, or has none.
std::optional<int64_t> find_run(const Job& job, const Contraction& matmul, const Side& side,
                                int64_t most) {
  const Scalar& load = job.scalars[side.element];
  if (load.kind != Scalar::Kind::Load || load.access.dtype != matmul.dtype) return std::nullopt;
  const Expr offset = sym::join_digits(load.access.offset);
  const int64_t whole = common_divisor(offset, matmul.depth.index);
  if (whole < 2 || whole % kStepsPerChunk == 0 || matmul.depth.extent % whole != 0)
    return std::nullopt;
  const Expr step = sym::index(".step", whole);
  const Expr start = sym::index(".run", matmul.depth.extent / whole) * whole;
  const Expr place =
      sym::join_digits(sym::substitute(offset, {{matmul.depth.index, start + step}}));
  if (sym::coefficient(place, step) != Expr(1)) return std::nullopt;
  int64_t parts = ceil_div(whole, most);
  while (whole % parts != 0) ++parts;
  return whole / parts < kStepsPerChunk ? whole : whole / parts;
}

// Each task reads its strip of the weight again, so the rows are cut only to make enough tasks.
Expr rows_for_enough_tasks(Expr rows, Expr strips, int64_t unit) {
  const Expr wanted =
      sym::min(sym::ceil_div(kEnoughTasks, sym::max(strips, 1)), rows / kFewestRowsPerTask);
  const Expr pieces = sym::max(sym::ceil_div(rows, kMostLinesPerTask), sym::max(wanted, 1));
  return sym::max(sym::ceil_div(rows, pieces * unit), 1) * unit;
}

// The operands' roles, which each strategy then completes with its sizes.
Blocking with_roles(const Job& job, const Contraction& matmul, bool large_makes_panels,
                    target::Tile tile) {
  const auto vnni = vnni_layout_for(job.scalars, matmul.small.element, matmul.large.element,
                                    matmul.depth, matmul.dtype, job.target.instructions);
  const Side& rows = large_makes_panels ? matmul.small : matmul.large;
  return {
      .vnni = vnni,
      .depth = {matmul.depth.index, sym::ceil_div(matmul.depth.extent, vnni ? vnni->steps() : 1)},
      .large_makes_panels = large_makes_panels,
      .broadcasts_in_place = can_broadcast_in_place(job, matmul, rows),
      .rows = rows,
      .columns = large_makes_panels ? matmul.large : matmul.small,
      .tile = tile,
      .panel_width = tile.vectors * matmul.width};
}

// Whole register tiles, and whole vectors for the epilogue.
int64_t row_unit(const Blocking& b, const Contraction& matmul) {
  return std::lcm(b.tile.rows, matmul.width);
}

// The depth at which a panel fills L1. It is reckoned for the narrow tile, since a broad panel
// gains more from long blocks than it loses by outgrowing L1.
int64_t steps_in_l1(const Job& job, const Contraction& matmul) {
  return job.target.l1_bytes / (job.target.tile().vectors * matmul.width * size_of(matmul.dtype));
}

// The depth for a strip that is copied block by block. Its lines may lie far apart, at worst all at
// one offset in their pages, and L2 must hold two blocks of them. Twice this depth costs 8% on
// Zen 3, and half of it 4% on Zen 4.
int64_t steps_in_l2(const Job& job) {
  return std::clamp<int64_t>(job.target.l2_bytes / kPageBytes / 2, 64, 256);
}

Expr depth_block(const Blocking& b, int64_t about) {
  return balanced_length(b.depth.extent, std::bit_ceil(static_cast<uint64_t>(about)),
                         kStepsPerChunk);
}

// The usual strategy, for an [N, K] weight. A launch of its own packs the small operand into
// panels, and the large one is broadcast from its own memory.
Blocking pack_small_operand(const Job& job, const Contraction& matmul, target::Tile tile) {
  Blocking b = with_roles(job, matmul, /*large_makes_panels=*/false, tile);
  b.rows_per_task = round_up(kStripWidth, row_unit(b, matmul));

  // A thread meets the same panels again with each strip, so they should stay in its L2. It then
  // also reads mostly what it packed itself: sharing with a core on another die makes packing four
  // times as slow.
  const int64_t line_bytes =
      std::max<int64_t>(b.depth.extent.constant().value_or(0), 1) * size_of(matmul.dtype);
  const int64_t in_l2 = job.target.l2_bytes / 4 / line_bytes;
  const int64_t lines =
      std::clamp(in_l2 - (in_l2 % kFewestLinesPerTask), kFewestLinesPerTask, kMostLinesPerTask);
  b.columns_per_task = balanced_length(b.columns.axis.extent, lines, b.panel_width);

  b.steps_per_block =
      depth_block(b, b.broadcasts_in_place ? steps_in_l1(job, matmul) : steps_in_l2(job));
  return b;
}

// For a [K, N] weight, whose strips become panels by a plain copy. Nothing is transposed or packed
// ahead, and the small operand is broadcast from its own memory.
Blocking copy_large_operand(const Job& job, const Contraction& matmul) {
  const target::Tile usual = job.target.tile();
  const bool is_narrow = sym::proves_le(matmul.large.axis.extent, 2 * usual.vectors * matmul.width);
  Blocking b = with_roles(job, matmul, /*large_makes_panels=*/true,
                          is_narrow ? usual : job.target.wide_tile());
  b.rows_per_task = balanced_length(b.rows.axis.extent, kMostLinesPerTask, row_unit(b, matmul));
  b.columns_per_task = round_up(kStripWidth, b.panel_width);
  b.steps_per_block = depth_block(b, steps_in_l2(job));
  return b;
}

// For a batch of many small matrices. A task takes a whole one, so each operand is packed once, by
// the thread that uses it.
Blocking matrix_per_task(const Job& job, const Contraction& matmul, bool large_makes_panels,
                         target::Tile tile) {
  Blocking b =
      with_roles(job, matmul, large_makes_panels, large_makes_panels ? job.target.tile() : tile);
  b.rows_per_task = balanced_length(b.rows.axis.extent, kMostLinesPerTask, row_unit(b, matmul));
  b.columns_per_task = balanced_length(b.columns.axis.extent, kMostLinesPerTask, b.panel_width);
  b.steps_per_block = depth_block(b, 2 * steps_in_l1(job, matmul));
  return b;
}

// The right operand makes the panels at any number of rows, or is panels already. Words of the left
// one are formed once, and not by each strip.
Blocking stream_panels(const Job& job, const Contraction& matmul,
                       const std::optional<PackedWeight>& weight, target::Tile tile) {
  Blocking b = with_roles(job, matmul, /*large_makes_panels=*/true, tile);
  b.packed_weight = weight;
  if (weight && weight->steps == 1 && b.vnni && tile.rows > 1) {
    b.packed_weight.reset();  // its bfloat16 are paired as each panel is copied
  } else if (weight && weight->steps == 1) {
    b.vnni.reset();
    b.depth = matmul.depth;
  }
  if (b.vnni) {
    b.broadcasts_in_place =
        b.vnni->dot != kernel::Op::DotMixed && has_words(job.scalars, b.rows.element, *b.vnni);
    b.packs_rows_ahead = !b.broadcasts_in_place;
  }
  b.columns_per_task = round_up(kStripWidth, b.panel_width);
  const Expr strips = sym::product(extents_of(matmul.batch)) *
                      sym::ceil_div(b.columns.axis.extent, b.columns_per_task);
  b.rows_per_task = rows_for_enough_tasks(b.rows.axis.extent, strips, tile.rows);
  return b;
}

}  // namespace

Blocking choose_blocking(const Job& job, const Contraction& matmul, target::Tile tile) {
  const bool is_k_by_n = large_is_k_by_n(job, matmul);
  if (sym::proves_le(kPlentyOfTasks, sym::product(extents_of(matmul.batch))) &&
      sym::proves_le(matmul.large.axis.extent, kMostLinesPerTask)) {
    return matrix_per_task(job, matmul, is_k_by_n, tile);
  }
  if (is_k_by_n) {
    // In a weight's gradient, both operands are like that.
    Blocking b = copy_large_operand(job, matmul);
    b.packs_rows_ahead =
        !b.broadcasts_in_place && !b.vnni &&
        job.scalars[matmul.small.element].kind == Scalar::Kind::Load &&
        Traffic(job.scalars, {matmul.small.element}).gather_cost(matmul.depth.index, matmul.width) >
            0;
    if (b.broadcasts_in_place || b.packs_rows_ahead) return b;
  }
  return pack_small_operand(job, matmul, tile);
}

Blocking packed_weight_blocking(const Job& job, const Contraction& matmul,
                                const PackedWeight& weight, target::Tile tile) {
  Blocking b = stream_panels(job, matmul, weight, tile);
  // A block of one packed panel fills half of L1. On Zen 3, longer ones cost 5% at 8 to 32 rows.
  const int64_t steps = job.target.l1_bytes / 2 / (kPackedWidth * size_of(matmul.dtype));
  if (!b.vnni) b.run = find_run(job, matmul, matmul.small, steps);
  b.broadcasts_in_place = b.broadcasts_in_place || b.run;
  b.steps_per_block = balanced_length(b.depth.extent, steps, b.run.value_or(kStepsPerChunk));
  return b;
}

Blocking invariant_blocking(const Job& job, const Contraction& matmul, target::Tile tile) {
  Blocking b = stream_panels(job, matmul, std::nullopt, tile);
  b.packs_rows_ahead = !b.broadcasts_in_place;
  // A strip of a [K, N] weight of bytes should be whole cache lines.
  b.columns_per_task = std::lcm<int64_t>(b.panel_width, job.target.cache_line_bytes);
  b.steps_per_block = depth_block(b, steps_in_l2(job));
  return b;
}

Blocking fixed_point_blocking(const Job& job, const Contraction& codes, int64_t length,
                              const std::optional<PackedWeight>& weight, target::Tile tile) {
  Blocking b = stream_panels(job, codes, weight, tile);
  b.steps_per_block = length / b.vnni.value().steps();
  b.has_whole_blocks = true;
  return b;
}

}  // namespace fw::lower::cpu
