// Flash attention: a thread block takes a few dozen queries through the keys, as many at a time,
// with an online softmax, so no scores reach global memory.
//
// The scores stay in the registers that their product leaves them in, and on tensor cores they go
// from there into the second product. The next keys and values are fetched meanwhile. A head that
// is too wide is taken in pieces.
#include <algorithm>
#include <limits>
#include <numbers>
#include <optional>

#include "base/arithmetic.h"
#include "base/error.h"
#include "lower/convert.h"
#include "lower/cuda/sums.h"
#include "lower/math/functions.h"

namespace fw::lower::cuda {
namespace {

using graph::Op;

constexpr int kUsualHead = 64;  // stands in for a width that is not known yet
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// The GPU has an instruction for exp2.
Value quick_exp(Value x) { return math_function(Op::Exp2, {x * std::numbers::log2e}); }

// A NaN is passed over, and reaches the result through its weight.
Value higher(Value a, Value b) { return select(a < b, b, a); }

class Attention {
 public:
  explicit Attention(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        batch_(job.group.axes.begin(), job.group.axes.end() - 2),
        queries_(job.group.axes[batch_.size()]),
        outputs_(job.group.axes.back()),
        keys_(fusion::make_axis("key", job.graph[node_.operands[1]].type.shape[batch_.size()])),
        features_(fusion::make_axis("feature", job.graph[node_.operands[1]].type.shape.back())),
        q_(job.scalars, job.matrix_operand(0, queries_, features_), queries_, features_),
        k_(job.scalars, job.matrix_operand(1, keys_, features_), keys_, features_),
        v_(job.scalars, job.matrix_operand(2, keys_, outputs_), outputs_, keys_),
        scale_(job.scalars.element(node_.operands[3], {})),
        dtype_(compute_type(node_.type.dtype)),
        // The weights are rounded to it, so float32 has to stay.
        factors_(job.has_tensor_cores ? node_.type.dtype : dtype_),
        side_(takes_tensor_cores(factors_) ? 64 : 32) {
    if (node_.attributes.ragged) throw Unsupported("there is no CUDA kernel for ragged attention");
    const size_t masks = count_masks(node_);
    if (masks > 0) bias_ = job.matrix_operand(graph::kBias, queries_, keys_);
    if (masks > 1) gate_ = job.matrix_operand(graph::kBias + 1, queries_, keys_);
  }

  void emit(Emitter& kb) const {
    const int features = features_in_piece();
    const int outputs = piece_of(outputs_);
    const Expr pieces = sym::max(sym::ceil_div(features_.extent, features), 1);
    const Expr blocks = sym::ceil_div(queries_.extent, side_);
    const Task task = batched_task(kb, batch_, {blocks, sym::ceil_div(outputs_.extent, outputs)});
    const Expr thread = thread_number(kb);
    // The last queries see the most keys, and so start first.
    const Expr first_query = (blocks - 1 - task.place[0]) * side_;
    const Expr first_output = task.place[1] * outputs;

    // Each has two buffers, but for queries that are fetched only once.
    const Tile q = tile_for(q_, factors_, side_, features);
    const Tile k = tile_for(k_, factors_, side_, features);
    const Tile v = tile_for(v_, factors_, outputs, side_);
    const Tile results{dtype_, side_, outputs};
    const int q_buffers = pieces == 1 ? 1 : 2;
    const Pointer memory = kb.scratch(
        DType::U8,
        std::max((2 * (k.bytes() + v.bytes())) + (q_buffers * q.bytes()), results.bytes()));
    const auto k_of = [&](Expr step) { return k.placed(kb, memory, step % 2 * k.bytes()); };
    const auto v_of = [&](Expr step) {
      return v.placed(kb, memory, 2 * k.bytes() + step / pieces % 2 * v.bytes());
    };
    const auto q_of = [&](Expr step) {
      return q.placed(kb, memory, 2 * (k.bytes() + v.bytes()) + step % q_buffers * q.bytes());
    };
    const auto fetch = [&](Expr step) {
      const Expr first_key = step / pieces * side_;
      const Expr first_feature = step % pieces * features;
      if (pieces != 1) fill(kb, thread, q_of(step), q_, task.point, first_query, first_feature);
      fill(kb, thread, k_of(step), k_, task.point, first_key, first_feature);
      kb.when_less(step % pieces, 1,
                   [&] { fill(kb, thread, v_of(step), v_, task.point, first_output, first_key); });
    };

    const Sums sums(kb, thread, factors_, side_, outputs, Sums::Split::Rows);
    const Sums scores(kb, thread, factors_, side_, side_, Sums::Split::Rows);
    std::vector<Softmax> rows;
    while (rows.size() < sums.down()) {
      rows.push_back(
          {kb.variable(kb.constant(dtype_, kMinusInfinity)), kb.variable(kb.constant(dtype_, 0))});
    }
    const auto consume = [&](Expr step) {
      kb.when_less(step % pieces, 1, [&] { scores.clear(); });
      scores.add_product(q_of(step), k_of(step));
      kb.when_less(pieces - 2, step % pieces, [&] {
        const Expr first_key = step / pieces * side_;
        adjust(kb, scores, task.point, first_query, first_key);
        hide_unseen(kb, scores, first_query, first_key);
        for (size_t i = 0; i < rows.size(); ++i) sums.scale_row(i, weigh(kb, scores, i, rows[i]));
        add_values(kb, sums, scores, v_of(step));
      });
    };

    const Expr keys =
        node_.attributes.causal ? sym::min(keys_.extent, first_query + side_) : keys_.extent;
    const Expr steps = sym::ceil_div(keys, side_) * pieces;
    if (pieces == 1) fill(kb, thread, q_of(0), q_, task.point, first_query, 0);
    const auto await_tiles = [&] {
      end_copy_group(kb);
      await_copies(kb, 0);
      barrier(kb);
    };
    kb.when_less(0, steps, [&] { fetch(0); });
    kb.loop(steps, [&](Expr step) {
      await_tiles();
      kb.when_less(step + 1, steps, [&] { fetch(step + 1); });
      consume(step);
    });

    for (size_t i = 0; i < rows.size(); ++i) {
      const Value total = reduce_in_warp(kb.get(rows[i].total), Op::Sum, 1, sums.threads_per_row());
      const Value gets_zeros =
          node_.attributes.nan_if_masked ? equal(kb.index(keys_.extent), 0) : equal(total, 0);
      sums.scale_row(i, select(gets_zeros, 0, kb.constant(dtype_, 1) / total));
    }
    await_tiles();
    sums.store(results.placed(kb, memory));
    barrier(kb);
    run_epilogue(kb, thread, results.placed(kb, memory), job_, task.point, first_query,
                 first_output);
  }

 private:
  // The online softmax's running statistics, for one query over the keys so far.
  struct Softmax {
    kernel::Variable highest;
    kernel::Variable total;  // of exp(score - highest), over this thread's keys
  };

  [[nodiscard]] int widest_piece() const { return dtype_ == DType::F64 ? 64 : 128; }

  // As much of a head's width as one tile takes.
  [[nodiscard]] int piece_of(const Axis& axis) const {
    const int64_t whole = round_up(axis.extent.constant().value_or(kUsualHead), Sums::kUnit);
    return static_cast<int>(std::clamp<int64_t>(whole, Sums::kUnit, widest_piece()));
  }

  // Several pieces need room for a second tile of queries.
  [[nodiscard]] int features_in_piece() const {
    const int piece = piece_of(features_);
    return sym::proves_le(features_.extent, piece) ? piece : widest_piece() / 2;
  }

  // Applies the scale and the masks. Beyond the edges, it repeats the last query or key.
  void adjust(Emitter& kb, const Sums& scores, const Point& batch, Expr first_query,
              Expr first_key) const {
    Point corner = batch;
    const Value scale = kb.value(scale_, corner);
    for (size_t i = 0; i < scores.down(); ++i) {
      const Expr query = clamped(kb, first_query + scores.row(i)[0].row, queries_.extent);
      for (const Sums::Cell& cell : scores.row(i)) {
        const Value scaled = kb.get(cell.sums) * scale;
        const int width = keys_.extent % scaled.lanes() == 0 ? scaled.lanes() : 1;
        Values adjusted;
        for (int lane = 0; lane < scaled.lanes(); lane += width) {
          const Expr vector =
              clamped(kb, (first_key + cell.column + lane) / width, keys_.extent / width);
          Point point =
              batch.with(queries_.index, query).along(keys_.index, vector * width, {width});
          Value x = take_lanes(scaled, lane, width);
          if (gate_) x = select(equal(kb.value(*gate_, point), 0), 0, x);
          if (bias_) x = x + kb.value(*bias_, point);
          adjusted.push_back(x);
        }
        kb.set(cell.sums,
               adjusted.size() == 1 ? adjusted[0] : shuffle(adjusted[0], adjusted[1], {0, 1}));
      }
    }
  }

  // Keys that do not exist, or that lie in a query's future, get -inf. Most blocks have none.
  void hide_unseen(Emitter& kb, const Sums& scores, Expr first_query, Expr first_key) const {
    const auto end_for = [&](Expr query) {
      return node_.attributes.causal ? sym::min(keys_.extent, query + 1) : keys_.extent;
    };
    if (!node_.attributes.causal && keys_.extent % side_ == 0) return;
    kb.when_less(end_for(first_query), first_key + side_, [&] {
      for (size_t i = 0; i < scores.down(); ++i) {
        const Sums::Cell& first = scores.row(i)[0];
        const Expr seen = sym::min(end_for(first_query + first.row) - first_key, side_);
        const Value end = convert(kb.index(seen - first.column), DType::I32);
        for (const Sums::Cell& cell : scores.row(i)) {
          const Value x = kb.get(cell.sums);
          const Value keys =
              kb.lane_numbers(x.lanes()) + (cell.column - first.column).constant().value();
          kb.set(cell.sums, select(keys >= end, kMinusInfinity, x));
        }
      }
    });
  }

  // Turns this thread's share of a row into weights. Returns what the earlier ones shrink by.
  static Value weigh(Emitter& kb, const Sums& scores, size_t row, const Softmax& softmax) {
    const Value before = kb.get(softmax.highest);
    Value highest = before;
    for (const Sums::Cell& cell : scores.row(row)) {
      const Value x = kb.get(cell.sums);
      for (int i = 0; i < x.lanes(); ++i) highest = higher(highest, take_lanes(x, i, 1));
    }
    for (int distance = 1; distance < scores.threads_per_row(); distance *= 2)
      highest = higher(highest, kernel::exchange(highest, distance));
    kb.set(softmax.highest, highest);

    const Value shift = select(equal(highest, kMinusInfinity), 0, highest);
    const Value decay = quick_exp(before - shift);
    Value total = kb.get(softmax.total) * decay;
    for (const Sums::Cell& cell : scores.row(row)) {
      const Value weights = quick_exp(kb.get(cell.sums) - shift);
      kb.set(cell.sums, weights);
      total = total + fold_lanes(weights, [](Value a, Value b) { return a + b; });
    }
    kb.set(softmax.total, total);
    return decay;
  }

  void add_values(Emitter& kb, const Sums& sums, const Sums& weights, const Tile& values) const {
    if (takes_tensor_cores(factors_)) {
      sums.add_product(weights, values);
      return;
    }
    // A row stays in its warp.
    const Tile square{dtype_, side_, side_};
    const Tile tile = square.placed(kb, kb.scratch(DType::U8, square.bytes()));
    weights.store(tile);
    warp_barrier(kb);
    sums.add_product(tile, values);
  }

  Job& job_;
  const graph::Node& node_;
  std::vector<Axis> batch_;
  Axis queries_;
  Axis outputs_;  // of values and results
  Axis keys_;
  Axis features_;  // of queries and keys
  Factor q_;
  Factor k_;
  Factor v_;
  ScalarId scale_;
  std::optional<ScalarId> bias_;
  std::optional<ScalarId> gate_;
  DType dtype_;
  DType factors_;
  int side_;  // queries in a block of threads, and keys at a time
};

}  // namespace

void schedule_attention(Job& job) {
  const Attention attention(job);
  job.add_kernel([&](Emitter& kb) { attention.emit(kb); });
}

}  // namespace fw::lower::cuda
