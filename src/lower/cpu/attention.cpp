// Attention, with an online softmax: a task takes one panel of queries through the keys, a block at
// a time, so its memory does not grow with their number.
//
// Queries lie across the lanes throughout. The softmax then needs no reduction across lanes, its
// weights are already the panel that the second product wants, and keys and values are broadcast
// from where they lie.
#include <limits>
#include <optional>

#include "lower/cpu/job.h"
#include "lower/cpu/tile.h"
#include "lower/math.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kKeysPerBlock = 144;  // a multiple of every tile's rows and every vector's lanes
constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

class Attention {
 public:
  explicit Attention(Job& job) : job_(job), node_(job.graph[job.group.anchor.value()]) {
    const std::vector<Axis>& axes = job.group.axes;
    batch_.assign(axes.begin(), axes.end() - 2);
    queries_ = axes[axes.size() - 2];
    outputs_ = axes.back();
    const graph::Shape& key_shape = job.graph[node_.operands[1]].type.shape;
    keys_ = fusion::make_axis("key", key_shape[key_shape.size() - 2]);
    features_ = fusion::make_axis("feature", key_shape.back());

    const auto operand = [&](size_t number, const Axis& row, const Axis& column) {
      fusion::Index index = job.group.index();
      index[index.size() - 2] = row.index;
      index.back() = column.index;
      return job.scalars.element(node_.operands[number], index);
    };
    q_ = operand(0, queries_, features_);
    k_ = operand(1, keys_, features_);
    v_ = operand(2, keys_, outputs_);
    scale_ = job.scalars.element(node_.operands[3], {});
    if (node_.operands.size() > 4) bias_ = operand(4, queries_, keys_);
    if (node_.operands.size() > 5) gate_ = operand(5, queries_, keys_);
    anchor_ = job.scalars.element(job.group.anchor.value(), {});

    dtype_ = compute_type(node_.type.dtype);
    width_ = job.target.lanes(dtype_);
    tile_ = job.target.tile();
    if (sym::proves_le(queries_.extent, width_)) tile_.vectors = 1;
    panel_width_ = tile_.vectors * width_;
  }

  void emit(Emitter& kb) const {
    const Span all_queries = Span::whole(queries_);
    const Task task = batched_task(kb, batch_, {all_queries.pieces(panel_width_)});
    const Span queries = all_queries.piece(task.place[0], panel_width_);
    const Span features = Span::whole(features_);
    const Span outputs = Span::whole(outputs_);

    const Block q = panel(kb, features.count);
    stage_panel(kb, q_, task.point, features, queries, q);
    const Block scores = panel(kb, kKeysPerBlock);
    const Block sums = panel(kb, outputs.count);
    clear(kb, sums, sym::round_up(outputs.count, tile_.rows), width_);
    const Softmax softmax{kb.variable(splat(kb.constant(dtype_, kMinusInfinity), panel_width_)),
                          kb.variable(splat(kb.constant(dtype_, 0), panel_width_))};

    Span all_keys = Span::whole(keys_);
    if (node_.attributes.causal)
      all_keys.count = sym::min(all_keys.count, queries.first + queries.count);
    kb.loop(all_keys.pieces(kKeysPerBlock), [&](Expr block) {
      const Span keys = all_keys.piece(block, kKeysPerBlock);
      multiply(
          kb,
          {read(kb, k_, task.point, keys, features), keys.count, q, features.count,
           [&](Expr key, int query, Value dot) { kb.store_vector(scores.at(key, query), dot); }},
          tile_, width_);
      const Value highest = adjust_scores(kb, task.point, keys, queries, scores);
      const Value decay = weigh_scores(kb, keys, scores, highest, softmax);
      const auto add_to_sums = [&](Expr output, int query, Value sum) {
        const Value own_decay = take_lanes(decay, query, width_);
        const Pointer place = sums.at(output, query);
        kb.store_vector(place, mul_add(kb.load_vector(place, width_), own_decay, sum));
      };
      multiply(
          kb,
          {read(kb, v_, task.point, outputs, keys), outputs.count, scores, keys.count, add_to_sums},
          tile_, width_);
    });

    const Value total = kb.get(softmax.total);
    const Value gets_zeros =
        node_.attributes.nan_if_masked ? equal(kb.index(keys_.extent), 0) : equal(total, 0);
    const Value factor = select(gets_zeros, 0, kb.constant(dtype_, 1) / total);
    kb.loop(outputs.count, [&](Expr i) {
      kb.store_vector(sums.at(i, 0), kb.load_vector(sums.at(i, 0), panel_width_) * factor);
    });
    finish(kb, anchor_, task.point, outputs, queries, sums, width_);
  }

 private:
  // For each query, over the keys so far.
  struct Softmax {
    kernel::Variable highest;
    kernel::Variable total;  // of exp(score - highest)
  };

  Block panel(Emitter& kb, Expr rows) const {
    return scratch_block(kb, dtype_, sym::round_up(rows, tile_.rows), panel_width_, width_);
  }

  // Idle lanes get zeros: stale memory could hold subnormals, which are slow.
  void stage_panel(Emitter& kb, ScalarId source, const Point& point, const Span& rows,
                   const Span& queries, const Block& block) const {
    kb.when_less(queries.count, panel_width_, [&] { clear(kb, block, rows.count, width_); });
    stage(kb, {source}, point, rows, queries, block, width_);
  }

  Reader read(Emitter& kb, ScalarId source, const Point& point, const Span& rows,
              const Span& depth) const {
    return read_block(kb, {source}, point, rows, depth,
                      is_plain_load(job_.scalars, source, depth.axis), width_);
  }

  // Scales and masks the block's scores. Returns their maximum.
  Value adjust_scores(Emitter& kb, Point point, const Span& keys, const Span& queries,
                      const Block& scores) const {
    const auto staged = [&](std::optional<ScalarId> mask) {
      std::optional<Block> block;
      if (mask)
        stage_panel(kb, *mask, point, keys, queries, block.emplace(panel(kb, kKeysPerBlock)));
      return block;
    };
    const std::optional<Block> bias = staged(bias_);
    const std::optional<Block> gate = staged(gate_);
    const Value scale = kb.value(scale_, point);
    const auto highest = kb.variable(splat(kb.constant(dtype_, kMinusInfinity), panel_width_));
    kb.loop(keys.count, [&](Expr key) {
      Value score = kb.load_vector(scores.at(key, 0), panel_width_) * scale;
      if (gate) score = select(equal(kb.load_vector(gate->at(key, 0), panel_width_), 0), 0, score);
      if (bias) score = score + kb.load_vector(bias->at(key, 0), panel_width_);
      if (node_.attributes.causal) {
        const Value lane = kb.emit(kernel::Op::Ramp, {DType::I32, panel_width_}, {});
        const Value ahead = convert(kb.index(keys.first + key - queries.first), DType::I32);
        score = select(lane < ahead, kMinusInfinity, score);
      }
      kb.store_vector(scores.at(key, 0), score);
      // A NaN is passed over here, and reaches the result through its weight.
      const Value before = kb.get(highest);
      kb.set(highest, select(before < score, score, before));
    });
    return kb.get(highest);
  }

  // Turns the scores into weights. Returns the factor by which the earlier weights shrink.
  Value weigh_scores(Emitter& kb, const Span& keys, const Block& scores, Value block_highest,
                     const Softmax& softmax) const {
    const Value before = kb.get(softmax.highest);
    const Value highest = select(before < block_highest, block_highest, before);
    kb.set(softmax.highest, highest);
    const Value shift = select(equal(highest, kMinusInfinity), 0, highest);
    const Value decay = exp(before - shift);
    kb.set(softmax.total, kb.get(softmax.total) * decay);
    kb.loop(keys.count, [&](Expr key) {
      const Value weight = exp(kb.load_vector(scores.at(key, 0), panel_width_) - shift);
      kb.store_vector(scores.at(key, 0), weight);
      kb.set(softmax.total, kb.get(softmax.total) + weight);
    });
    return decay;
  }

  Job& job_;
  const graph::Node& node_;
  std::vector<Axis> batch_;
  Axis queries_;
  Axis keys_;
  Axis features_;  // of queries and keys
  Axis outputs_;   // of values and results

  ScalarId q_ = 0;
  ScalarId k_ = 0;
  ScalarId v_ = 0;
  ScalarId scale_ = 0;
  std::optional<ScalarId> bias_;
  std::optional<ScalarId> gate_;
  ScalarId anchor_ = 0;

  DType dtype_ = DType::F32;
  target::Tile tile_;
  int width_ = 1;
  int panel_width_ = 1;
};

}  // namespace

void schedule_attention(Job& job) {
  const Attention attention(job);
  job.add_launch([&](Emitter& kb) { attention.emit(kb); });
}

}  // namespace fw::lower::cpu
