// Flash attention: a task takes one panel of queries through the keys, a block at a time, with an
// online softmax. The score matrix never exists, so memory does not grow with the number of keys.
//
// Queries lie across the lanes throughout. The softmax then needs no reduction across lanes, its
// weights are already the panel that the second GEMM wants, and the microkernel broadcasts keys and
// values from their own memory.
#include <optional>

#include "lower/cpu/job.h"
#include "lower/cpu/microkernel.h"
#include "lower/cpu/scores.h"
#include "lower/math/exponentials.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kKeysPerBlock = 144;  // a multiple of every tile's rows and every vector's lanes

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

    q_ = job.matrix_operand(0, queries_, features_);
    k_ = job.matrix_operand(1, keys_, features_);
    v_ = job.matrix_operand(2, keys_, outputs_);
    scale_ = job.scalars.element(node_.operands[3], {});
    describe_masks();
    anchor_ = job.scalars.element(job.group.anchor.value(), {});

    dtype_ = compute_type(node_.type.dtype);
    width_ = job.target.lanes(dtype_);
    tile_ = job.target.tile();
    if (sym::proves_le(mask_queries_.extent, width_)) tile_.vectors = 1;
    panel_width_ = tile_.vectors * width_;
  }

  void emit(Emitter& kb) const {
    const Expr panels = Span::whole(mask_queries_).pieces(panel_width_);
    const Task task = batched_task(kb, batch_, {sequences_.extent, panels});
    const Point point = task.point.with(sequences_.index, task.place[0]);
    if (!node_.attributes.ragged) {
      attend(kb, point, Span::whole(queries_), task.place[1], Span::whole(keys_));
      return;
    }
    const auto bound = [&](ScalarId id, Expr least, Expr most) {
      Point place = point;
      const Value given = kb.value(id, place);
      const Value above = select(given < kb.index(least), kb.index(least), given);
      return select(kb.index(most) < above, kb.index(most), above);
    };
    const Expr total = queries_.extent;
    const Expr longest = mask_queries_.extent;
    const Expr first = kb.bind(bound(first_row_, 0, total), total + 1);
    const Value end = bound(end_row_, first, sym::min(total, first + longest));
    const Expr length = kb.bind(end - kb.index(first), longest + 1);
    kb.when_less(task.place[1] * panel_width_, length, [&] {
      attend(kb, point, {queries_.index, first, length, longest}, task.place[1],
             {keys_.index, first, length, longest});
    });
  }

 private:
  // The online softmax's running statistics, for each query over the keys so far.
  struct Softmax {
    kernel::Variable highest;
    kernel::Variable total;  // of exp(score - highest)
  };

  void describe_masks() {
    const bool ragged = node_.attributes.ragged;
    const graph::Shape scores = ragged ? job_.graph[node_.operands[graph::kBias]].type.shape
                                       : graph::Shape{1, queries_.extent, keys_.extent};
    sequences_ = fusion::make_axis("sequence", scores.front());
    mask_queries_ = fusion::make_axis("mask_query", scores[scores.size() - 2]);
    mask_keys_ = fusion::make_axis("mask_key", scores.back());
    fusion::Index index = job_.group.index();
    index[index.size() - 2] = mask_queries_.index;
    index.back() = mask_keys_.index;
    if (ragged) {
      index.insert(index.begin(), sequences_.index);
      first_row_ = job_.scalars.element(node_.operands.back(), {sequences_.index});
      end_row_ = job_.scalars.element(node_.operands.back(), {sequences_.index + 1});
    }
    const size_t masks = count_masks(node_);
    if (masks > 0) bias_ = job_.scalars.element(node_.operands[graph::kBias], index);
    if (masks > 1) gate_ = job_.scalars.element(node_.operands[graph::kBias + 1], index);
  }

  // Computes the results for panel `number` of a sequence's queries.
  void attend(Emitter& kb, const Point& point, const Span& all_queries, Expr number,
              Span all_keys) const {
    const Span queries = all_queries.piece(number, panel_width_);
    const Span features = Span::whole(features_);
    const Span outputs = Span::whole(outputs_);

    const Block q = panel(kb, features.count);
    pack_panel(kb, q_, point, features, queries, q, width_);
    const Block scores = panel(kb, kKeysPerBlock);
    const Block sums = panel(kb, outputs.count);
    clear(kb, sums, sym::round_up(outputs.count, tile_.rows), width_);
    const Softmax softmax{kb.variable(splat(kb.constant(dtype_, -math::kInfinity), panel_width_)),
                          kb.variable(splat(kb.constant(dtype_, 0), panel_width_))};

    if (node_.attributes.causal)
      all_keys.count = sym::min(all_keys.count, number * panel_width_ + queries.count);
    kb.loop(all_keys.pieces(kKeysPerBlock), [&](Expr block) {
      const Span keys = all_keys.piece(block, kKeysPerBlock);
      multiply(
          kb,
          {read(kb, k_, point, keys, features), keys.count, q, features.count,
           [&](Expr key, int query, Value dot) { kb.store_vector(scores.at(key, query), dot); }},
          tile_, width_);
      Point head = point;
      const Value highest = adjust_scores(
          kb, {kb.value(scale_, head), bias_, gate_, node_.attributes.causal}, point,
          {mask_keys_.index, block * kKeysPerBlock, keys.count, keys.capacity},
          {mask_queries_.index, number * panel_width_, queries.count, queries.capacity}, scores,
          panel_width_, width_);
      const Value decay = weigh_scores(kb, keys, scores, highest, softmax);
      const auto add_to_sums = [&](Expr output, int query, Value sum) {
        const Value own_decay = take_lanes(decay, query, width_);
        const Pointer place = sums.at(output, query);
        kb.store_vector(place, mul_add(kb.load_vector(place, width_), own_decay, sum));
      };
      multiply(kb,
               {read(kb, v_, point, outputs, keys), outputs.count, scores, keys.count, add_to_sums},
               tile_, width_);
    });

    const Value total = kb.get(softmax.total);
    const Value gets_zeros =
        node_.attributes.nan_if_masked ? equal(kb.index(keys_.extent), 0) : equal(total, 0);
    const Value factor = select(gets_zeros, 0, kb.constant(dtype_, 1) / total);
    kb.loop(outputs.count, [&](Expr i) {
      kb.store_vector(sums.at(i, 0), kb.load_vector(sums.at(i, 0), panel_width_) * factor);
    });
    run_epilogue(kb, anchor_, point, outputs, queries, sums, width_);
  }

  Block panel(Emitter& kb, Expr rows) const {
    return scratch_block(kb, dtype_, sym::round_up(rows, tile_.rows), panel_width_, width_);
  }

  Broadcaster read(Emitter& kb, ScalarId source, const Point& point, const Span& rows,
                   const Span& depth) const {
    return broadcaster_for(kb, {source}, point, rows, depth,
                           is_plain_load(job_.scalars, source, depth.axis), width_);
  }

  // Turns the scores into weights. Returns the factor by which the earlier weights shrink.
  Value weigh_scores(Emitter& kb, const Span& keys, const Block& scores, Value block_highest,
                     const Softmax& softmax) const {
    const Value before = kb.get(softmax.highest);
    const Value highest = select(before < block_highest, block_highest, before);
    kb.set(softmax.highest, highest);
    const Value shift = select(equal(highest, -math::kInfinity), 0, highest);
    const Value decay = math::exp(before - shift);
    kb.set(softmax.total, kb.get(softmax.total) * decay);
    kb.loop(keys.count, [&](Expr key) {
      const Value weight = math::exp(kb.load_vector(scores.at(key, 0), panel_width_) - shift);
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
  // The masks count positions from the start of each sequence. Unless it is ragged, there is one.
  Axis sequences_;
  Axis mask_queries_;
  Axis mask_keys_;

  ScalarId q_ = 0;
  ScalarId k_ = 0;
  ScalarId v_ = 0;
  ScalarId scale_ = 0;
  std::optional<ScalarId> bias_;
  std::optional<ScalarId> gate_;
  ScalarId first_row_ = 0;  // of a ragged sequence
  ScalarId end_row_ = 0;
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
