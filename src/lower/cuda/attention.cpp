// Flash attention: a thread block takes a few dozen queries through the keys, as many at a time,
// with an online softmax, so no scores reach global memory.
//
// Both products are a matmul's. Between them the scores pass through shared memory, where four
// threads turn each row into weights. A head that is too wide is taken in pieces.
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

constexpr int kThreadsPerRow = 4;
constexpr int kRowsAtOnce = kBlockThreads / kThreadsPerRow;
constexpr int kKeysPerVector = 4;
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
    const int features = piece_of(features_);
    const int outputs = piece_of(outputs_);
    const Task task = batched_task(
        kb, batch_,
        {sym::ceil_div(queries_.extent, side_), sym::ceil_div(outputs_.extent, outputs)});
    const Expr thread = thread_number(kb);
    const Expr first_query = task.place[0] * side_;
    const Expr first_output = task.place[1] * outputs;
    const Tiles tiles = make_tiles(kb, features, outputs);
    const auto row_factor = [&](Expr row) { return kb.load(tiles.row_factors + row); };
    const auto await_tiles = [&] {
      end_copy_group(kb);
      await_copies(kb, 0);
      barrier(kb);
    };

    const Expr pieces = sym::max(sym::ceil_div(features_.extent, features), 1);
    const auto fill_queries = [&](Expr piece) {
      fill(kb, thread, tiles.q, q_, task.point, first_query, piece * features);
    };
    if (pieces == 1) fill_queries(0);
    const Sums sums(kb, thread, factors_, side_, outputs);
    std::vector<Softmax> rows;
    for (int first = 0; first < side_; first += kRowsAtOnce) {
      rows.push_back({first + thread / kThreadsPerRow,
                      kb.variable(kb.constant(dtype_, kMinusInfinity)),
                      kb.variable(kb.constant(dtype_, 0))});
    }

    const Expr keys =
        node_.attributes.causal ? sym::min(keys_.extent, first_query + side_) : keys_.extent;
    kb.loop(sym::ceil_div(keys, side_), [&](Expr block) {
      const Expr first_key = block * side_;
      const Sums scores(kb, thread, factors_, side_, side_);
      kb.loop(pieces, [&](Expr piece) {
        kb.when_less(0, piece, [&] { barrier(kb); });
        if (pieces != 1) fill_queries(piece);
        fill(kb, thread, tiles.k, k_, task.point, first_key, piece * features);
        await_tiles();
        scores.add_product(tiles.q, tiles.k);
      });
      fill(kb, thread, tiles.v, v_, task.point, first_output, first_key);
      scores.store(tiles.scores);
      barrier(kb);
      for (const Softmax& softmax : rows)
        weigh(kb, thread, tiles, softmax, task.point, first_query + softmax.row, first_key);
      await_tiles();
      sums.scale_rows(row_factor);
      sums.add_product(tiles.weights, tiles.v);
    });

    await_tiles();
    for (const Softmax& softmax : rows) {
      const Value total = reduce_in_warp(kb.get(softmax.total), Op::Sum, 1, kThreadsPerRow);
      const Value gets_zeros =
          node_.attributes.nan_if_masked ? equal(kb.index(keys_.extent), 0) : equal(total, 0);
      share(kb, thread, tiles, softmax, select(gets_zeros, 0, kb.constant(dtype_, 1) / total));
    }
    barrier(kb);
    sums.scale_rows(row_factor);
    sums.store(tiles.results);
    barrier(kb);
    run_epilogue(kb, thread, tiles.results, job_, task.point, first_query, first_output);
  }

 private:
  struct Tiles {
    Tile q;
    Tile k;
    Tile v;
    Tile results;  // in the memory of those three
    Tile scores;
    Tile weights;
    Pointer row_factors;
  };

  // The online softmax's running statistics, for one query over the keys so far.
  struct Softmax {
    Expr row;
    kernel::Variable highest;
    kernel::Variable total;  // of exp(score - highest), over this thread's keys
  };

  // As much of a head's width as one tile takes.
  [[nodiscard]] int piece_of(const Axis& axis) const {
    const int64_t most = dtype_ == DType::F64 ? 64 : 128;
    const int64_t whole = round_up(axis.extent.constant().value_or(kUsualHead), Sums::kUnit);
    return static_cast<int>(std::clamp<int64_t>(whole, Sums::kUnit, most));
  }

  Tiles make_tiles(Emitter& kb, int features, int outputs) const {
    const Tile q = tile_for(q_, factors_, side_, features);
    const Tile k = tile_for(k_, factors_, side_, features);
    const Tile v = tile_for(v_, factors_, outputs, side_);
    const Tile results{dtype_, side_, outputs};
    const Pointer memory =
        kb.scratch(DType::U8, std::max(q.bytes() + k.bytes() + v.bytes(), results.bytes()));
    const auto square = [&](DType dtype) {
      const Tile tile{dtype, side_, side_};
      return tile.placed(kb, kb.scratch(DType::U8, tile.bytes()));
    };
    return {q.placed(kb, memory),
            k.placed(kb, memory, q.bytes()),
            v.placed(kb, memory, q.bytes() + k.bytes()),
            results.placed(kb, memory),
            square(dtype_),
            square(factors_),
            kb.scratch(dtype_, side_)};
  }

  // Tells the threads that hold a row's sums what to multiply them by.
  static void share(Emitter& kb, Expr thread, const Tiles& tiles, const Softmax& softmax,
                    Value factor) {
    kb.when_less(thread % kThreadsPerRow, 1,
                 [&] { kb.store(tiles.row_factors + softmax.row, factor); });
  }

  // Scales and masks a vector of products. Keys that do not exist get -inf.
  Value score_of(Emitter& kb, Value product, const Point& batch, Expr query, Expr key) const {
    const Lanes lanes{kKeysPerVector, sym::min(keys_.extent - key, kKeysPerVector)};
    const auto score = kb.variable(splat(kb.constant(dtype_, kMinusInfinity), kKeysPerVector));
    kb.when_less(0, sym::min(lanes.active, queries_.extent - query), [&] {
      Point point = batch.with(queries_.index, query).along(keys_.index, key, lanes);
      Value x = product * kb.value(scale_, point);
      if (gate_) x = select(equal(kb.value(*gate_, point), 0), 0, x);
      if (bias_) x = x + kb.value(*bias_, point);
      const Expr seen = node_.attributes.causal
                            ? sym::min(lanes.active, sym::max(query + 1 - key, 0))
                            : lanes.active;
      const auto is_seen = kb.mask({kKeysPerVector, seen});
      kb.set(score, is_seen ? select(~*is_seen, kMinusInfinity, x) : x);
    });
    return kb.get(score);
  }

  // Turns this thread's share of a row into weights.
  void weigh(Emitter& kb, Expr thread, const Tiles& tiles, const Softmax& softmax,
             const Point& batch, Expr query, Expr first_key) const {
    const Value before = kb.get(softmax.highest);
    Value highest = before;
    std::vector<std::pair<Expr, Value>> scores;
    for (int first = 0; first < side_; first += kThreadsPerRow * kKeysPerVector) {
      const Expr column = first + thread % kThreadsPerRow * kKeysPerVector;
      const Value product = kb.load_vector(tiles.scores.at(softmax.row, column), kKeysPerVector);
      const Value score = score_of(kb, product, batch, query, first_key + column);
      scores.emplace_back(column, score);
      for (int i = 0; i < kKeysPerVector; ++i) highest = higher(highest, take_lanes(score, i, 1));
    }
    for (int distance = 1; distance < kThreadsPerRow; distance *= 2)
      highest = higher(highest, kernel::exchange(highest, distance));
    kb.set(softmax.highest, highest);

    const Value shift = select(equal(highest, kMinusInfinity), 0, highest);
    const Value decay = quick_exp(before - shift);
    Value total = kb.get(softmax.total) * decay;
    for (const auto& [column, score] : scores) {
      const Value weights = quick_exp(score - shift);
      kb.store_vector(tiles.weights.at(softmax.row, column), to_storage(weights, factors_));
      total = total + fold_lanes(weights, [](Value a, Value b) { return a + b; });
    }
    kb.set(softmax.total, total);
    share(kb, thread, tiles, softmax, decay);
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
  job.add_launch([&](Emitter& kb) { attention.emit(kb); });
}

}  // namespace fw::lower::cuda
