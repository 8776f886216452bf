// Each block stays on its multiprocessor, and takes one tile of the result after another. One
// thread, the *producer*, has TMA fetch the pieces of the depth into a ring of stages. *Teams* of
// warpgroups consume them with wgmma. Two mbarriers go with each stage:
//
//   producer:  await empty -> fetch -> full        team:  await full -> multiply -> empty
//
// Two teams take turns at the tensor cores (ping-pong), so each epilogue hides behind a product.
#include "lower/cuda/hopper_gemm.h"

#include <algorithm>
#include <array>

#include "lower/cuda/hopper_epilogue.h"
#include "lower/cuda/hopper_operand.h"
#include "lower/cuda/sums.h"

namespace fw::lower::cuda {
namespace {

using enum DType;
using kernel::kWarpgroupThreads;
using kernel::kWgmmaRows;

constexpr int kWarpsInGroup = kWarpgroupThreads / kWarpThreads;
constexpr int kPieceBytes = Operand::kPieceBytes;

struct Blocking {
  int rows = 0;  // of a tile
  int columns = 0;
  int warpgroups = 1;  // in a team: they share a tile's rows
  int teams = 1;
  int stages = 0;
  int boxes = 0;         // in which each warp gathers results
  int least_pieces = 0;  // of the depth, for it to be chosen

  [[nodiscard]] int consumers() const { return warpgroups * teams; }
  [[nodiscard]] int stage_bytes() const { return (rows + columns) * kPieceBytes; }
};

// The largest first; none has been timed. The small ones take under half of a multiprocessor's
// shared memory, so that the next kernel can start beside them.
// clang-format off
constexpr auto kBlockings = std::to_array<Blocking>({
    // rows columns warpgroups teams stages boxes least pieces
    {128, 256, 2, 1, 4, 2, 16},
    {128, 128, 1, 2, 5, 4},
    { 64,  64, 1, 1, 6, 1},
    { 64,  32, 1, 1, 8, 1},
    { 64,  16, 1, 1, 10, 1},
});
// FP8 needs registers for partial sums, and a second warpgroup to multiply while one adds those up.
constexpr auto kFloat8Blockings = std::to_array<Blocking>({
    {256, 128, 2, 1, 4, 2},
    {128, 128, 2, 1, 6, 2},
    { 64,  32, 1, 1, 8, 1},
});
// clang-format on

// Registers of each thread, once a producer has given its spare ones to two consumers.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

// Tiles are taken down the columns of bands of this many rows. Those in work together then share
// their factors, which stay in the L2 cache.
constexpr int kBandRows = 2048;

// A packed copy pays if each element is then used this often, or if it is this much smaller than
// the other factor; and only in a product that takes longer than the extra launch.
constexpr int64_t kReuseForPacking = 256;
constexpr int64_t kRatioForPacking = 4;
constexpr int64_t kWorkForPacking = 1 << 23;

// A place in the ring: a stage, and the parity of the round.
class Cursor {
 public:
  Cursor(Emitter& kb, int stages, Expr position)
      : kb_(&kb),
        stages_(stages),
        stage_(kb.variable(convert(kb.index(position % stages), I32))),
        parity_(kb.variable(convert(kb.index(position / stages % 2), I32))) {}

  [[nodiscard]] Expr stage() const { return kb_->bind(convert(kb_->get(stage_), I64), stages_); }
  [[nodiscard]] Value parity() const { return kb_->get(parity_); }

  [[nodiscard]] Expr previous_stage() const {
    const Value stage = kb_->get(stage_);
    return kb_->bind(convert(select(equal(stage, 0), stages_ - 1, stage - 1), I64), stages_);
  }

  void advance() const {
    const Value next = kb_->get(stage_) + 1;
    const Value wraps = equal(next, stages_);
    kb_->set(parity_, parity() ^ convert(wraps, I32));
    kb_->set(stage_, select(wraps, 0, next));
  }

 private:
  Emitter* kb_;
  int stages_;
  kernel::Variable stage_;
  kernel::Variable parity_;
};

struct Problem {
  std::vector<Axis> batch;
  Axis rows;
  Axis columns;
  Expr pieces;
  Operand left;
  Operand right;

  [[nodiscard]] Expr tiles(const Blocking& b) const {
    return sym::product(extents_of(batch)) * sym::ceil_div(rows.extent, b.rows) *
           sym::ceil_div(columns.extent, b.columns);
  }
};

class Kernel {
 public:
  Kernel(Emitter& kb, Job& job, const Problem& problem, const Blocking& blocking)
      : kb_(kb),
        job_(job),
        problem_(problem),
        b_(blocking),
        producer_(b_.consumers() * kWarpsInGroup),
        threads_((producer_ * kWarpThreads) +
                 (shares_registers() ? kWarpgroupThreads : kWarpThreads)),
        blocks_(sym::min(problem.tiles(b_), job.gpu.multiprocessors)),
        block_(kb.task_grid({&blocks_, 1})[0]),
        own_tiles_(sym::ceil_div(problem.tiles(b_) - block_, blocks_)),
        warp_(warp_number(kb, threads_)),
        lane_(thread_number(kb, threads_) % kWarpThreads),
        ring_(kb.scratch(U8, b_.stages * b_.stage_bytes())),
        staging_(kb.scratch(U8, producer_ * b_.boxes * Epilogue::kBoxBytes)),
        full_(kb.scratch(U64, 128)),
        empty_(full_ + b_.stages),
        turns_(empty_ + b_.stages) {}

  void emit() const {
    std::vector<TensorMap> maps = {problem_.left.map(kb_, b_.rows),
                                   problem_.right.map(kb_, b_.columns)};
    Epilogue epilogue(kb_, job_, maps, b_.columns, lane_,
                      staging_ + warp_ * b_.boxes * Epilogue::kBoxBytes, b_.boxes);
    job_.describe_launch(kb_, threads_, maps);

    as_producer([&] { prepare(static_cast<int>(maps.size())); });
    barrier(kb_);
    begin(kb_, threads_);
    kb_.when_less(producer_ - 1, warp_, [&] {
      if (shares_registers()) keep_registers(kb_, kProducerRegisters);
      as_producer([&] { produce(); });
      exit_thread(kb_);
    });
    if (shares_registers()) keep_registers(kb_, kConsumerRegisters);
    consume(epilogue);
  }

 private:
  static constexpr int kLeftMap = 0;
  static constexpr int kRightMap = 1;

  struct Corner {
    Point batch;
    Expr row;
    Expr column;
  };

  [[nodiscard]] bool shares_registers() const { return b_.consumers() > 1; }
  [[nodiscard]] bool is_float8() const { return fw::is_float8(problem_.left.dtype()); }

  void as_producer(const std::function<void()>& body) const {
    kb_.when(equal(kb_.index(warp_ * kWarpThreads + lane_), producer_ * kWarpThreads), body);
  }

  // Of the block's tile number `own`.
  [[nodiscard]] Corner corner_of(Expr own) const {
    const Expr down = sym::ceil_div(problem_.rows.extent, b_.rows);
    const Expr across = sym::ceil_div(problem_.columns.extent, b_.columns);
    std::vector<Expr> grid = extents_of(problem_.batch);
    grid.push_back(down * across);
    const Expr tile = kb_.bind(kb_.index(own * blocks_ + block_), problem_.tiles(b_));
    const std::vector<Expr> place = kb_.unflatten(tile, grid);

    const Expr band = kBandRows / b_.rows;
    const Expr top = place.back() / (band * across) * band;
    const Expr in_band = place.back() % (band * across);
    const Expr height = down % band == 0 ? band : sym::min(down - top, band);
    return {place_at({}, problem_.batch, place),
            kb_.bind(kb_.index(top + in_band % height), down) * b_.rows,
            kb_.bind(kb_.index(in_band / height), across) * b_.columns};
  }

  // All this overlaps the end of the kernel before. The right factor is most often a weight, which
  // has to come from main memory; if it is still being written, the cache stays coherent.
  void prepare(int maps) const {
    for (int map = 0; map < maps; ++map) tma_prepare(kb_, map);
    const int arrivals = b_.warpgroups * kWarpsInGroup;
    for (int stage = 0; stage < b_.stages; ++stage) {
      mbarrier_init(kb_, full_ + stage, 1);
      mbarrier_init(kb_, empty_ + stage, arrivals);
    }
    for (int team = 0; team < b_.teams; ++team) mbarrier_init(kb_, turns_ + team, arrivals);
    async_fence(kb_);
    if (shares_registers()) return;  // such a kernel cannot start beside another
    const Corner corner = corner_of(0);
    kb_.when_less(corner.row, 1, [&] {
      kb_.loop(sym::min(problem_.pieces, 48), [&](Expr piece) {
        problem_.right.for_boxes(kRightMap, b_.columns, corner.batch, corner.column, piece,
                                 [&](const kernel::Box& box, int) { tma_prefetch(kb_, box); });
      });
    });
  }

  [[nodiscard]] std::pair<Pointer, Pointer> factors_in(Expr stage) const {
    const Pointer left = ring_ + stage * b_.stage_bytes();
    return {left, left + b_.rows * kPieceBytes};
  }

  void produce() const {
    const Cursor cursor(kb_, b_.stages, 0);
    kb_.loop(own_tiles_, [&](Expr own) {
      const Corner corner = corner_of(own);
      kb_.loop(problem_.pieces, [&](Expr piece) {
        const Expr stage = cursor.stage();
        mbarrier_wait(kb_, empty_ + stage, cursor.parity() ^ 1);
        mbarrier_arrive_expecting(kb_, full_ + stage, b_.stage_bytes());
        const auto fetch_to = [&](const Pointer& start) {
          return [=, this](const kernel::Box& box, int offset) {
            tma_load(kb_, start + offset, box, full_ + stage);
          };
        };
        const auto [left, right] = factors_in(stage);
        problem_.left.for_boxes(kLeftMap, b_.rows, corner.batch, corner.row, piece, fetch_to(left));
        problem_.right.for_boxes(kRightMap, b_.columns, corner.batch, corner.column, piece,
                                 fetch_to(right));
        cursor.advance();
      });
    });
  }

  void arrive_as_warp(const Pointer& mbarrier) const {
    kb_.when_less(lane_, 1, [&] { mbarrier_arrive(kb_, mbarrier); });
  }

  // In its tile: the first of the 64 rows of this warpgroup's accumulator number `i`.
  [[nodiscard]] Expr first_row(size_t i) const {
    return (warp_ / kWarpsInGroup % b_.warpgroups + static_cast<int>(i) * b_.warpgroups) *
           kWgmmaRows;
  }

  void consume(Epilogue& epilogue) const {
    const Expr team = warp_ / (b_.warpgroups * kWarpsInGroup) % b_.teams;
    const Value zeros =
        splat(kb_.constant(problem_.left.dtype() == I8 ? I32 : F32, 0), b_.columns / 2);
    kb_.loop(sym::ceil_div(own_tiles_ - team, b_.teams), [&](Expr round) {
      const Expr own = round * b_.teams + team;
      const auto sums = kb_.variables(b_.rows / b_.warpgroups / kWgmmaRows, zeros);
      const Cursor cursor(kb_, b_.stages, own * problem_.pieces);
      const Corner corner = corner_of(own);
      // The other team must have begun the last piece of the tile before.
      if (b_.teams > 1) mbarrier_wait(kb_, turns_ + (1 - team), kb_.index((round + 1 + team) % 2));
      kb_.loop(problem_.pieces, [&](Expr piece) {
        const Expr stage = cursor.stage();
        mbarrier_wait(kb_, full_ + stage, cursor.parity());
        if (is_float8()) {
          add_partial_sums(sums, stage, zeros);
          arrive_as_warp(empty_ + stage);
        } else {
          start_products(sums, 0, stage, true);
          await_wgmma(kb_, 1);
          kb_.when_less(0, piece, [&] { arrive_as_warp(empty_ + cursor.previous_stage()); });
        }
        cursor.advance();
      });
      if (b_.teams > 1) arrive_as_warp(turns_ + team);
      if (!is_float8()) {
        await_wgmma(kb_, 0, sums);
        arrive_as_warp(empty_ + cursor.previous_stage());
      }

      for (size_t i = 0; i < sums.size(); ++i) {
        const Expr row = corner.row + first_row(i) + warp_ % kWarpsInGroup * Epilogue::kRows;
        epilogue.run(kb_.get(sums[i]), corner.batch, row, corner.column);
      }
      epilogue.flush();
    });
    epilogue.await_stores();
  }

  // One group of wgmma, for a stage and for the accumulators from number `first` on.
  void start_products(std::span<const kernel::Variable> sums, size_t first, Expr stage,
                      bool adds) const {
    const auto [left, right] = factors_in(stage);
    wgmma_fence(kb_, sums);
    for (int byte = 0; byte < kPieceBytes; byte += kernel::kWgmmaDepthBytes) {
      for (size_t i = 0; i < sums.size(); ++i) {
        wgmma(sums[i], problem_.left.part(left, b_.rows, first_row(first + i), byte),
              problem_.right.part(right, b_.columns, 0, byte),
              {problem_.left.dtype(), problem_.right.dtype()},
              kb_.bits(Bool, adds || byte > 0 ? 1 : 0));
      }
    }
    end_wgmma_group(kb_);
  }

  // Tensor cores keep only about 14 bits of a sum of FP8 products, so each piece starts afresh.
  void add_partial_sums(std::span<const kernel::Variable> sums, Expr stage, Value zeros) const {
    const kernel::Variable partial{kb_.emit(kernel::Op::Variable, zeros.type, {})};
    for (size_t i = 0; i < sums.size(); ++i) {
      start_products({&partial, 1}, i, stage, false);
      await_wgmma(kb_, 0, {&partial, 1});
      kb_.set(sums[i], kb_.get(sums[i]) + kb_.get(partial));
      wgmma_fence(kb_, sums.subspan(i, 1));  // or two partial sums would be live at once
    }
  }

  Emitter& kb_;
  Job& job_;
  const Problem& problem_;
  Blocking b_;
  int producer_;  // its warp, which follows the consumers'
  int threads_;
  Expr blocks_;
  Expr block_;
  Expr own_tiles_;
  Expr warp_;
  Expr lane_;
  Pointer ring_;
  Pointer staging_;
  Pointer full_;  // the mbarriers, in 1 KiB
  Pointer empty_;
  Pointer turns_;
};

// The dtypes in which the factors go to wgmma, if there are such.
std::optional<std::array<DType, 2>> dtypes_for(const Job& job, ScalarId left, ScalarId right) {
  const DType result = job.graph[job.group.anchor.value()].type.dtype;
  const auto are_from = [&](DType a, DType b) {
    return before_widening(job.scalars, left, a) && before_widening(job.scalars, right, b);
  };
  if (result == I32 && are_from(I8, I8)) return {{I8, I8}};
  const DType half = factor_type(job, result, {left, right});
  if (!takes_tensor_cores(half)) return std::nullopt;

  // What FP8 tensor cores lose of a sum is less than what a 16-bit result does.
  const bool is_rounded = std::ranges::all_of(job.scalars.stores(), [](const Store& store) {
    return is_float(store.destination.dtype) && size_of(store.destination.dtype) <= 2;
  });
  for (const DType a : {E4M3, E5M2}) {
    for (const DType b : {E4M3, E5M2}) {
      if (is_rounded && are_from(a, b)) return {{a, b}};
    }
  }
  return {{half, half}};
}

sym::Condition packing_pays(const Factor& own, const Factor& other) {
  const Expr lines = own.lines.extent;
  const Expr uses = other.lines.extent;
  return less_equal(kWorkForPacking, lines * uses * own.depth.extent) &
         (less_equal(kReuseForPacking, uses) | less_equal(kRatioForPacking * lines, uses));
}

// Takes the largest tile that is mostly filled, and gives most multiprocessors one.
void add_launches(Job& job, const Problem& problem) {
  std::span<const Blocking> choices =
      is_float8(problem.left.dtype()) ? std::span<const Blocking>(kFloat8Blockings) : kBlockings;
  sym::Condition is_open(true);
  for (const Blocking& blocking : choices) {
    const sym::Condition suits =
        &blocking == &choices.back()
            ? sym::Condition(true)
            : less_equal(job.gpu.multiprocessors, 2 * problem.tiles(blocking)) &
                  less(blocking.rows - kWgmmaRows, 2 * problem.rows.extent) &
                  less(blocking.columns / 2, problem.columns.extent) &
                  less_equal(blocking.least_pieces, problem.pieces);
    job.only_if(is_open & suits, [&] {
      job.add_launch([&](Emitter& kb) { Kernel(kb, job, problem, blocking).emit(); });
    });
    is_open = is_open & !suits;
  }
}

}  // namespace

sym::Condition schedule_hopper_gemm(Job& job, const Factor& left, const Factor& right) {
  const bool may_try = job.gpu.is_sm_90a && job.has_tensor_cores && Epilogue::suits(job);
  const auto dtypes = may_try ? dtypes_for(job, left.element, right.element) : std::nullopt;
  if (!dtypes) return sym::Condition(false);

  Problem problem{{job.group.axes.begin(), job.group.axes.end() - 2},
                  left.lines,
                  right.lines,
                  sym::ceil_div(left.depth.extent, kPieceBytes / size_of(dtypes->front())),
                  {job, left, dtypes->front()},
                  {job, right, dtypes->back()}};
  sym::Condition suits = less(0, left.depth.extent);
  suits = suits &
          (problem.left.needs_packing() ? packing_pays(left, right) : problem.left.is_aligned());
  suits = suits &
          (problem.right.needs_packing() ? packing_pays(right, left) : problem.right.is_aligned());
  job.only_if(suits, [&] {
    for (Operand* operand : {&problem.left, &problem.right}) {
      if (operand->needs_packing()) operand->pack(job);
    }
    add_launches(job, problem);
  });
  return suits;
}

}  // namespace fw::lower::cuda
