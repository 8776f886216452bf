// GEMV: a matmul with up to four rows, whose time goes into reading the weight. Nothing is packed,
// and vectors run through the weight in memory order: as dot products if it is [N, K], and as AXPYs
// if it is [K, N].
#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "lower/cpu/block.h"
#include "lower/cpu/contraction.h"
#include "lower/cpu/prefetch.h"
#include "lower/float8.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kDotsPerTask = 32;
// Long contiguous reads suit the memory, but a narrow result should still make a few tasks.
constexpr int64_t kMostColumnsPerTask = 1024;
constexpr int64_t kLeastTasks = 8;
constexpr int kStepsPerPass = 8;
constexpr int kLongestBlock = 128;
// With this many vector registers, four streams that each have a block scale would spill.
constexpr int kFewRegisters = 16;

// The cast from a signed 8-bit float to which the scalar is proportional, if there is one.
std::optional<ScalarId> float8_factor(const Scalars& scalars, ScalarId id) {
  if (scalars[id].kind != Scalar::Kind::Apply) return std::nullopt;
  const std::vector<ScalarId>& operands = scalars[id].operands;
  const graph::Op op = scalars.node(id).op;
  const DType from = scalars.node(operands[0]).type.dtype;
  if (op == graph::Op::Cast && is_float8(from) && from != DType::E8M0) return id;
  for (size_t i = 0; op == graph::Op::Mul && i < 2; ++i) {
    const auto cast = float8_factor(scalars, operands[i]);
    if (cast && std::ranges::count(scalars.closure({operands[1 - i]}), *cast) == 0) return cast;
  }
  return std::nullopt;
}

// A factor of the large operand that takes work to decode, and lasts for `length` steps.
struct BlockScale {
  ScalarId value = 0;
  int length = 0;
};

std::optional<BlockScale> block_scale(const Scalars& scalars, const Contraction& matmul) {
  const Scalar& product = scalars[matmul.large.element];
  const Expr depth = matmul.depth.index;
  if (product.kind != Scalar::Kind::Apply ||
      scalars.node(matmul.large.element).op != graph::Op::Mul)
    return std::nullopt;
  for (const ScalarId factor : product.operands) {
    if (scalars[factor].kind != Scalar::Kind::Apply || !scalars.varies(factor, depth)) continue;
    const Traffic traffic(scalars, {factor});
    for (int length = kLongestBlock; length >= matmul.width; length /= 2) {
      if (traffic.is_invariant(depth, length)) return BlockScale{factor, length};
    }
  }
  return std::nullopt;
}

// One task's sums, for `rows` rows.
class Sums {
 public:
  Sums(Emitter& kb, const Contraction& matmul, Point point, int rows, Span columns, Block block,
       const Job& job)
      : kb_(kb),
        matmul_(matmul),
        point_(std::move(point)),
        rows_(rows),
        columns_(columns),
        block_(block),
        line_bytes_(job.target.cache_line_bytes),
        registers_(job.target.vector_registers),
        width_(matmul.width) {
    if (matmul.dtype == DType::F32) cast_ = float8_factor(kb.scalars(), matmul.large.element);
    shrinks_ = job.numerics.may_shrink_sums && cast_ &&
               kb.scalars().node(codes()).type.dtype == DType::E4M3;
  }

  // Vectors run along the depth, for several columns at a time. Each column is a *stream* from
  // memory.
  void dot_products() {
    scale_ = block_scale(kb_.scalars(), matmul_);
    const bool has_room = !scale_ || registers_ > kFewRegisters;
    const int streams = rows_ <= 2 && has_room ? 4 : 2;
    const int sets = rows_ == 1 ? 2 : 1;  // of sums, so that none waits for the one before
    const bool looks_up = cast_ && kb_.features().byte_lookup && 4 * width_ == kLookupLanes;
    const int stride = looks_up ? kLookupLanes : sets * width_;
    shrinks_ = shrinks_ && !looks_up;
    if (scale_) scales_ = scratch_block(kb_, matmul_.dtype, streams, blocks(), width_);
    const Value zero = splat(kb_.constant(matmul_.dtype, 0), width_);
    kb_.loop(columns_.pieces(streams), [&](Expr group) {
      const std::vector<kernel::Variable> sums = kb_.variables(sets * rows_ * streams, zero);
      const auto set = [&](int part) {
        return std::span(sums).subspan(part % sets * rows_ * streams, rows_ * streams);
      };
      const auto plainly = [&](const Point& place) { return read_large(place); };
      decode_scales(group, streams);
      const Expr rounds = matmul_.depth.extent / stride;
      kb_.loop(rounds, [&](Expr round) {
        fetch(round * stride, stride, columns_.first + (group + 1) * streams, streams);
        for (int part = 0; part < stride / width_; ++part) {
          add_vectors(
              set(part), group, round * stride + part * width_, {width_}, [&](const Point& place) {
                return cast_ ? read_part(place, round * stride, stride, part) : plainly(place);
              });
        }
      });
      for_vectors(kb_, matmul_.depth.extent % stride, width_, [&](Expr k, const Lanes& lanes) {
        add_vectors(set(0), group, rounds * stride + k, lanes, plainly);
      });

      for (int i = 0; i < rows_ * streams; ++i) {
        Value sum = kb_.get(sums[i]);
        if (sets == 2) sum = sum + kb_.get(sums[(rows_ * streams) + i]);
        const Value total = fold_lanes(sum, [](Value a, Value b) { return a + b; });
        kb_.store(block_.at(i / streams, group * streams + i % streams), restored(total));
      }
    });
  }

  // Vectors run along the columns: each step of the depth adds a multiple of one weight row to each
  // row of sums.
  void axpys(std::optional<Expr> steps_per_block) {
    const Span depth = Span::whole(matmul_.depth);
    if (!steps_per_block) {
      sum_lines(depth, block_);
    } else {
      const Block part = scratch_block(kb_, matmul_.dtype, rows_, block_.pitch, width_);
      clear(kb_, block_, rows_, width_);
      kb_.loop(depth.pieces(*steps_per_block), [&](Expr number) {
        sum_lines(depth.piece(number, *steps_per_block), part);
        kb_.loop(rows_ * block_.pitch / width_, [&](Expr i) {
          const Pointer total = block_.data + i * width_;
          kb_.store_vector(total, kb_.load_vector(part.data + i * width_, width_) +
                                      kb_.load_vector(total, width_));
        });
      });
    }
    if (!shrinks_) return;
    kb_.loop(rows_ * block_.pitch / width_, [&](Expr i) {
      const Pointer place = block_.data + i * width_;
      kb_.store_vector(place, restored(kb_.load_vector(place, width_)));
    });
  }

 private:
  // The last row repeats to fill the count that the code is written for.
  [[nodiscard]] Value read_small(const Point& at, int row) const {
    const auto [element, axis] = matmul_.small;
    Point place = at.with(axis.index, row == 0 ? 0 : sym::min(row, axis.extent - 1));
    return kb_.value(element, place);
  }

  [[nodiscard]] ScalarId codes() const { return kb_.scalars()[cast_.value()].operands[0]; }

  // Decoding is the bottleneck, so E4M3's last scaling is applied to the sums instead of each
  // weight.
  [[nodiscard]] Value read_large(Point place) const {
    if (shrinks_) place.values.emplace(*cast_, shrunk_e4m3(kb_.value(codes(), place)));
    return kb_.value(matmul_.large.element, place);
  }

  // Decodes `steps` weights from `first` on, and returns vector number `part` of them. Codes are
  // narrow, so LLVM merges the decoding that the parts have in common.
  [[nodiscard]] Value read_part(Point place, Expr first, int steps, int part) const {
    Point whole = place.along(matmul_.depth.index, first, {steps});
    const Value all = splat(kb_.value(codes(), whole), steps);
    const auto decode = shrinks_ ? shrunk_e4m3 : widen_float8;
    place.values.emplace(*cast_, steps == kLookupLanes
                                     ? look_up_float8(all, part)
                                     : take_lanes(decode(all), part * width_, width_));
    return kb_.value(matmul_.large.element, place);
  }

  [[nodiscard]] Value restored(Value sum) const { return shrinks_ ? sum * kE4m3Shrinkage : sum; }

  void fetch(Expr step, int steps, Expr column, int columns) const {
    prefetch(kb_, Traffic(kb_.scalars(), {matmul_.large.element}), point_,
             {matmul_.depth.index, step, steps, steps}, {columns_.axis, column, columns, columns},
             {0, 1}, line_bytes_);
  }

  [[nodiscard]] Expr blocks() const {
    return sym::ceil_div(matmul_.depth.extent, scale_.value().length);
  }

  // The last column repeats to fill a group of streams.
  [[nodiscard]] Point at_column(const Point& at, Expr number) const {
    return at.with(columns_.axis, columns_.first + sym::min(number, columns_.count - 1));
  }

  // Decodes the block scales a vector at a time, ahead of the loop. Inside it, each would take as
  // long as its block's products.
  void decode_scales(Expr group, int streams) const {
    if (!scale_) return;
    kb_.loop(streams, [&](Expr j) {
      for_vectors(kb_, blocks(), width_, [&](Expr first, const Lanes& lanes) {
        Point place = at_column(point_, group * streams + j)
                          .with(matmul_.depth.index, (first + lanes.index()) * scale_->length);
        place.lanes = lanes;
        kb_.store_vector(scales_.at(j, first), splat(kb_.value(scale_->value, place), width_));
      });
    });
  }

  void add_vectors(std::span<const kernel::Variable> sums, Expr group, Expr k, const Lanes& lanes,
                   const std::function<Value(const Point&)>& read) const {
    const int streams = static_cast<int>(sums.size()) / rows_;
    const Point at = point_.along(matmul_.depth.index, k, lanes);
    const auto active = kb_.mask(lanes);
    Values small;
    while (std::ssize(small) < rows_) small.push_back(read_small(at, std::ssize(small)));
    for (int j = 0; j < streams; ++j) {
      Point place = at_column(at, group * streams + j);
      if (scale_) place.values.emplace(scale_->value, kb_.load(scales_.at(j, k / scale_->length)));
      const Value large = read(place);
      for (int i = 0; i < rows_; ++i) {
        const Value before = kb_.get(sums[(i * streams) + j]);
        const Value after = mul_add(small[i], large, before);
        kb_.set(sums[(i * streams) + j], active ? select(*active, after, before) : after);
      }
    }
  }

  void sum_lines(const Span& steps, const Block& block) const {
    clear(kb_, block, rows_, width_);
    const Expr passes = steps.count / kStepsPerPass;
    kb_.loop(passes, [&](Expr pass) {
      add_lines(steps.first + pass * kStepsPerPass, kStepsPerPass, block);
    });
    kb_.loop(steps.count % kStepsPerPass,
             [&](Expr k) { add_lines(steps.first + passes * kStepsPerPass + k, 1, block); });
  }

  void add_lines(Expr first, int steps, const Block& block) const {
    const int width = width_ * (rows_ == 1 ? 2 : 1);
    for_vectors(kb_, columns_.count, width, [&](Expr j, const Lanes& lanes) {
      fetch(first + kStepsPerPass, steps, columns_.first + j, width);
      Values sums;
      while (std::ssize(sums) < rows_)
        sums.push_back(kb_.load_vector(block.at(std::ssize(sums), j), width));
      for (int step = 0; step < steps; ++step) {
        const Point at = point_.with(matmul_.depth.index, first + step);
        const Value large = read_large(at.along(columns_.axis, columns_.first + j, lanes));
        for (int i = 0; i < rows_; ++i) sums[i] = mul_add(read_small(at, i), large, sums[i]);
      }
      for (int i = 0; i < rows_; ++i) kb_.store_vector(block.at(i, j), sums[i]);
    });
  }

  Emitter& kb_;
  const Contraction& matmul_;
  Point point_;
  int rows_;
  Span columns_;
  Block block_;
  int64_t line_bytes_;
  int registers_;
  int width_;
  std::optional<ScalarId> cast_;
  bool shrinks_ = false;
  std::optional<BlockScale> scale_;
  Block scales_;  // of the streams in hand
};

}  // namespace

void schedule_gemv(Job& job, Contraction matmul, int most_rows,
                   std::optional<Expr> steps_per_block) {
  const bool dots = !large_is_k_by_n(job, matmul) || matmul.large.axis.extent == 1;
  const Expr share = sym::round_up(sym::max(matmul.large.axis.extent / kLeastTasks, 1),
                                   job.target.cache_line_bytes);
  const Expr length = dots ? kDotsPerTask : sym::min(share, kMostColumnsPerTask);
  const Span all_columns = Span::whole(matmul.large.axis);
  const Expr row_index = matmul.small.axis.index;
  if (most_rows == 1) matmul.small.axis = {0, 1};
  Span rows = Span::whole(matmul.small.axis);
  rows.capacity = most_rows;

  job.add_launch(
      [&](Emitter& kb) {
        const Task task = batched_task(kb, matmul.batch, {all_columns.pieces(length)});
        const Span columns = all_columns.piece(task.place[0], length);
        const Point point = task.point.with(row_index, 0);
        const Block block = scratch_block(kb, matmul.dtype, most_rows, length, matmul.width);
        Sums sums(kb, matmul, point, most_rows, columns, block, job);
        dots ? sums.dot_products() : sums.axpys(steps_per_block);
        run_epilogue(kb, matmul.anchor, point, rows, columns, block, matmul.width);
      },
      arithmetic_name({}, matmul.dtype));
}

}  // namespace fw::lower::cpu
