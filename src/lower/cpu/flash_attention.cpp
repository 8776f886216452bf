// Flash attention: a task takes one panel of queries through the keys, a block at a time, with an
// online softmax. The score matrix never exists, so memory does not grow with the number of keys.
//
// Queries lie across the lanes throughout. The softmax then needs no reduction across lanes, its
// weights are already the panel that the second GEMM wants, and the microkernel broadcasts keys and
// values from their own memory.
#include "lower/cpu/attention.h"
#include "lower/cpu/microkernel.h"
#include "lower/cpu/paired_attention.h"
#include "lower/cpu/scores.h"
#include "lower/math/exponentials.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kKeysPerBlock = 144;  // a multiple of every tile's rows and every vector's lanes

class FlashAttention {
 public:
  FlashAttention(Job& job, const Attention& attention)
      : job_(job), a_(attention), tile_(job.target.tile()), width_(attention.width) {
    if (sym::proves_le(a_.mask_queries.extent, width_)) tile_.vectors = 1;
    panel_width_ = tile_.vectors * width_;
    if (PairedAttention::suits(job, a_)) pairs_.emplace(job, a_);
  }

  [[nodiscard]] std::string arithmetic() const { return pairs_ ? "bf16 pairs" : ""; }

  void emit(Emitter& kb) const {
    const Expr panels = Span::whole(a_.mask_queries).pieces(panel_width_);
    const Task task = batched_task(kb, a_.batch, {a_.sequences.extent, panels});
    const Point point = task.point.with(a_.sequences.index, task.place[0]);
    if (!a_.node.attributes.ragged) {
      attend(kb, point, task.batch, Span::whole(a_.queries), task.place[1], Span::whole(a_.keys));
      return;
    }
    const auto bound = [&](ScalarId id, Expr least, Expr most) {
      Point place = point;
      const Value given = kb.value(id, place);
      const Value above = select(given < kb.index(least), kb.index(least), given);
      return select(kb.index(most) < above, kb.index(most), above);
    };
    const Expr total = a_.queries.extent;
    const Expr longest = a_.mask_queries.extent;
    const Expr first = kb.bind(bound(a_.first_row, 0, total), total + 1);
    const Value end = bound(a_.end_row, first, sym::min(total, first + longest));
    const Expr length = kb.bind(end - kb.index(first), longest + 1);
    kb.when_less(task.place[1] * panel_width_, length, [&] {
      attend(kb, point, task.batch, {a_.queries.index, first, length, longest}, task.place[1],
             {a_.keys.index, first, length, longest});
    });
  }

 private:
  // The online softmax's running statistics, for each query over the keys so far.
  struct Softmax {
    kernel::Variable highest;
    kernel::Variable total;  // of exp(score - highest)
  };

  // Computes the results for panel `number` of a sequence's queries.
  void attend(Emitter& kb, const Point& point, Expr batch, const Span& all_queries, Expr number,
              Span all_keys) const {
    const Span queries = all_queries.piece(number, panel_width_);
    const Span features = Span::whole(a_.features);
    const Span outputs = Span::whole(a_.outputs);

    const Block q = panel(kb, features.count);
    pack_panel(kb, a_.q, point, features, queries, q, width_);
    if (pairs_) pairs_->pair_queries(kb, q);
    const Block scores = panel(kb, kKeysPerBlock);
    const Block sums = panel(kb, outputs.count);
    clear(kb, sums, sym::round_up(outputs.count, tile_.rows), width_);
    const Softmax softmax{kb.variable(splat(kb.constant(a_.dtype, -math::kInfinity), panel_width_)),
                          kb.variable(splat(kb.constant(a_.dtype, 0), panel_width_))};

    if (a_.node.attributes.causal)
      all_keys.count = sym::min(all_keys.count, number * panel_width_ + queries.count);
    kb.loop(all_keys.pieces(kKeysPerBlock), [&](Expr block) {
      const Span keys = all_keys.piece(block, kKeysPerBlock);
      Product dots =
          pairs_ ? pairs_->scores(kb, batch, keys, q)
                 : Product{read(kb, a_.k, point, keys, features), keys.count, q, features.count};
      dots.deliver = [&](Expr key, int query, Value dot) {
        kb.store_vector(scores.at(key, query), dot);
      };
      multiply(kb, dots, tile_, width_);
      Point head = point;
      const Value highest = adjust_scores(
          kb, {kb.value(a_.scale, head), a_.bias, a_.gate, a_.node.attributes.causal}, point,
          {a_.mask_keys.index, block * kKeysPerBlock, keys.count, keys.capacity},
          {a_.mask_queries.index, number * panel_width_, queries.count, queries.capacity}, scores,
          panel_width_, width_);
      const Value decay = weigh_scores(kb, keys, scores, highest, softmax);
      Product terms =
          pairs_ ? pairs_->sums(kb, batch, keys, scores)
                 : Product{read(kb, a_.v, point, outputs, keys), outputs.count, scores, keys.count};
      terms.deliver = [&](Expr output, int query, Value sum) {
        const Value own_decay = take_lanes(decay, query, width_);
        const Pointer place = sums.at(output, query);
        kb.store_vector(place, mul_add(kb.load_vector(place, width_), own_decay, sum));
      };
      multiply(kb, terms, tile_, width_);
      if (pairs_) pairs_->add_last_key(kb, batch, keys, scores, sums);
    });

    const Value factor = a_.normalizer(kb, kb.get(softmax.total));
    kb.loop(outputs.count, [&](Expr i) {
      kb.store_vector(sums.at(i, 0), kb.load_vector(sums.at(i, 0), panel_width_) * factor);
    });
    run_epilogue(kb, a_.anchor, point, outputs, queries, sums, width_);
  }

  Block panel(Emitter& kb, Expr rows) const {
    return scratch_block(kb, a_.dtype, sym::round_up(rows, tile_.rows), panel_width_, width_);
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
    const Value highest = higher(before, block_highest);
    kb.set(softmax.highest, highest);
    const Value shift = shift_for(highest);
    const Value decay = math::exp(before - shift);
    kb.set(softmax.total, kb.get(softmax.total) * decay);
    kb.loop(keys.count, [&](Expr key) {
      const Value weight = math::exp(kb.load_vector(scores.at(key, 0), panel_width_) - shift);
      kb.store_vector(scores.at(key, 0), weight);
      kb.set(softmax.total, kb.get(softmax.total) + weight);
    });
    return decay;
  }

  const Job& job_;
  const Attention& a_;
  target::Tile tile_;
  int width_;
  int panel_width_ = 1;
  std::optional<PairedAttention> pairs_;
};

}  // namespace

void schedule_flash_attention(Job& job, const Attention& attention) {
  const FlashAttention flash(job, attention);
  job.add_launch([&](Emitter& kb) { flash.emit(kb); }, flash.arithmetic());
}

}  // namespace fw::lower::cpu
