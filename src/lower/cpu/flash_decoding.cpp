// Flash decoding: attention for a few queries, at the rate at which memory delivers the keys and
// values. Features lie across the lanes, so both are read in memory order and nothing is packed.
//
// Heads that share their keys (grouped-query attention) are *rows* of one task, which reads those
// keys once. The keys are cut into *parts* of a fixed length, so that threads share a long context
// and the result does not depend on their number:
//
//   first launch, for each part:     scores, a softmax over that part alone, the weighted values
//   second launch:                   rescale the parts to one maximum, add them up, the epilogue
#include <utility>

#include "lower/cpu/attention.h"
#include "lower/cpu/scores.h"
#include "lower/math/exponentials.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kKeysPerPart = 256;
constexpr int64_t kKeysInL1 = 32;  // whose values all the rows take in turn
constexpr int64_t kMostGroupedHeads = 16;
constexpr int kMostSums = 8;

// Lane i of the result is the sum of all the lanes of vector i.
Value lane_sums(Values vectors) {
  const int width = vectors.front().lanes();
  for (int distance = 1; distance < width; distance *= 2) {
    std::vector<int> own(width);
    std::vector<int> partner(width);
    for (int i = 0; i < width; ++i) {
      const int source = (i & distance) != 0 ? width : 0;
      own[i] = source + i;
      partner[i] = source + (i ^ distance);
    }
    Values halved;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      halved.push_back(shuffle(vectors[i], vectors[i + 1], own) +
                       shuffle(vectors[i], vectors[i + 1], partner));
    }
    vectors = std::move(halved);
  }
  return vectors.front();
}

class FlashDecoding {
 public:
  FlashDecoding(Job& job, const Attention& attention)
      : job_(job), a_(attention), width_(attention.width), groups_(attention.batch) {
    std::erase_if(groups_, [](const Axis& axis) { return axis.extent == 1; });
    if (!groups_.empty()) {
      heads_ = groups_.back();
      group_size_ = find_group_size();
      groups_.back().extent = heads_.extent / group_size_;
    }
    rows_ = group_size_ * a_.queries.extent;
    parts_ = sym::max(sym::ceil_div(a_.keys.extent, kKeysPerPart), 1);
    statistics_ = sym::round_up(a_.outputs.extent, width_);
  }

  void schedule() {
    partials_ = job_.add_workspace(
        a_.dtype, sym::product(extents_of(groups_)) * parts_ * most_rows() * pitch());
    job_.add_launch([&](Emitter& kb) { emit_part(kb); });
    job_.add_launch([&](Emitter& kb) { emit_results(kb); });
  }

 private:
  [[nodiscard]] int64_t find_group_size() const {
    const Traffic cache(job_.scalars, {a_.k, a_.v});
    for (int64_t size = kMostGroupedHeads; size > 1; --size) {
      if (heads_.extent % size == 0 && cache.is_invariant(heads_.index, static_cast<int>(size)))
        return size;
    }
    return 1;
  }

  // Workspaces and scratch are planned whether or not this schedule is the one that runs.
  [[nodiscard]] Expr most_rows() const {
    return group_size_ * sym::min(a_.queries.extent, kMostDecodedQueries);
  }
  [[nodiscard]] Expr pitch() const { return statistics_ + width_; }

  // A row for each query: its weighted sum, and at `statistics_` its highest score and its total.
  Block partials(Emitter& kb, const Task& task, Expr part) const {
    return {kb.buffer(partials_, a_.dtype) + (task.batch * parts_ + part) * most_rows() * pitch(),
            pitch()};
  }

  [[nodiscard]] Point row_of(const Task& task, Expr row) const {
    const Expr query = row % a_.queries.extent;
    const Expr first_head = sym::substitute(heads_.index, task.point.coordinates) * group_size_;
    return task.point.with(heads_.index, first_head + row / a_.queries.extent)
        .with(a_.queries.index, query)
        .with(a_.mask_queries.index, query);
  }

  Value zeros(Emitter& kb) const { return splat(kb.constant(a_.dtype, 0), width_); }

  // A vector of the scalar along an axis, with zeros in the idle lanes.
  static Value read(Emitter& kb, ScalarId id, const Point& point, const Axis& axis, Expr first,
                    const Lanes& lanes) {
    Point place = point.along(axis.index, first, lanes);
    const Value x = splat(kb.value(id, place), lanes.width);
    const auto active = kb.mask(lanes);
    return active ? select(~*active, 0, x) : x;
  }

  void emit_part(Emitter& kb) const {
    const Task task = batched_task(kb, groups_, {parts_});
    const Span keys = Span::whole(a_.keys).piece(task.place[0], kKeysPerPart);
    const Block q = scratch_block(kb, a_.dtype, most_rows(), a_.features.extent, width_);
    const Block scores = scratch_block(kb, a_.dtype, most_rows(), kKeysPerPart, width_);
    const Block sums = partials(kb, task, task.place[0]);
    const Point group = row_of(task, 0);

    kb.loop(rows_, [&](Expr row) {
      for_vectors(kb, a_.features.extent, width_, [&](Expr i, const Lanes& lanes) {
        kb.store_vector(q.at(row, i), read(kb, a_.q, row_of(task, row), a_.features, i, lanes));
      });
    });
    kb.loop(keys.pieces(width_), [&](Expr vector) {
      kb.loop(rows_, [&](Expr row) {
        kb.store_vector(scores.at(row, vector * width_),
                        dot_keys(kb, group, q.at(row, 0), keys.piece(vector, width_)));
      });
    });
    clear(kb, sums, rows_, width_);
    kb.loop(rows_, [&](Expr row) {
      weigh(kb, row_of(task, row), keys, scores.at(row, 0), sums.at(row, statistics_));
    });
    kb.loop(keys.pieces(kKeysInL1), [&](Expr block) {
      kb.loop(rows_, [&](Expr row) {
        add_values(kb, group, keys.piece(block, kKeysInL1), scores.at(row, block * kKeysInL1),
                   sums.at(row, 0));
      });
    });
  }

  // One query's products with up to a vector's worth of keys. The last key fills the rest.
  Value dot_keys(Emitter& kb, const Point& group, const Pointer& query, const Span& keys) const {
    const auto dots = kb.variables(width_, zeros(kb));
    for_vectors(kb, a_.features.extent, width_, [&](Expr i, const Lanes& lanes) {
      const Value x = kb.load_vector(query + i, width_);
      for (int j = 0; j < width_; ++j) {
        const Point key = group.with(keys.axis, keys.first + sym::min(j, keys.count - 1));
        kb.set(dots[j], mul_add(x, read(kb, a_.k, key, a_.features, i, lanes), kb.get(dots[j])));
      }
    });
    return lane_sums(kb.get(dots));
  }

  // Turns a row's products into weights, and stores the highest score and the weights' total.
  void weigh(Emitter& kb, Point row, const Span& keys, const Pointer& scores,
             const Pointer& statistics) const {
    const Value scale = kb.value(a_.scale, row);
    const auto highest = kb.variable(splat(kb.constant(a_.dtype, -math::kInfinity), width_));
    for_vectors(kb, keys.count, width_, [&](Expr i, const Lanes& lanes) {
      const auto mask = [&](ScalarId id) {
        return read(kb, id, row, a_.mask_keys, keys.first + i, lanes);
      };
      Value score = kb.load_vector(scores + i, width_) * scale;
      if (a_.gate) score = select(equal(mask(*a_.gate), 0), 0, score);
      if (a_.bias) score = score + mask(*a_.bias);
      if (const auto active = kb.mask(lanes)) score = select(~*active, -math::kInfinity, score);
      kb.store_vector(scores + i, score);
      kb.set(highest, higher(kb.get(highest), score));
    });
    const Value peak = fold_lanes(kb.get(highest), higher);
    const auto total = kb.variable(zeros(kb));
    kb.loop(keys.pieces(width_), [&](Expr vector) {
      const Pointer place = scores + vector * width_;
      const Value weights = math::exp(kb.load_vector(place, width_) - shift_for(peak));
      kb.store_vector(place, weights);
      kb.set(total, kb.get(total) + weights);
    });
    kb.store(statistics, peak);
    kb.store(statistics + 1, fold_lanes(kb.get(total), [](Value a, Value b) { return a + b; }));
  }

  void add_values(Emitter& kb, const Point& group, const Span& keys, const Pointer& weights,
                  const Pointer& sums) const {
    const auto add = [&](Expr first, const Lanes& lanes) {
      const auto sum = kb.variable(kb.load_vector(sums + first, lanes.width));
      kb.loop(keys.count, [&](Expr key) {
        const Point point = group.with(keys.axis, keys.first + key);
        const Value x = read(kb, a_.v, point, a_.outputs, first, lanes);
        kb.set(sum, mul_add(x, kb.load(weights + key), kb.get(sum)));
      });
      kb.store_vector(sums + first, kb.get(sum));
    };
    // Many sums at a time hide the latency of each.
    Expr done = 0;
    for (const int wide : {kMostSums * width_, kMostSums / 2 * width_}) {
      const Expr count = (a_.outputs.extent - done) / wide;
      kb.loop(count, [&](Expr i) { add(done + i * wide, {wide}); });
      done = done + count * wide;
    }
    for_vectors(kb, a_.outputs.extent - done, width_,
                [&](Expr i, const Lanes& lanes) { add(done + i, lanes); });
  }

  void emit_results(Emitter& kb) const {
    const Task task = batched_task(kb, groups_, {});
    const Pointer factors = kb.scratch(a_.dtype, parts_);
    kb.loop(rows_, [&](Expr row) {
      const auto statistic = [&](Expr part, int which) {
        return kb.load(partials(kb, task, part).at(row, statistics_ + which));
      };
      const auto highest = kb.variable(kb.constant(a_.dtype, -math::kInfinity));
      kb.loop(parts_,
              [&](Expr part) { kb.set(highest, higher(kb.get(highest), statistic(part, 0))); });
      const Value shift = shift_for(kb.get(highest));
      const auto total = kb.variable(kb.constant(a_.dtype, 0));
      kb.loop(parts_, [&](Expr part) {
        const Value factor = math::exp(statistic(part, 0) - shift);
        kb.store(factors + part, factor);
        kb.set(total, mul_add(statistic(part, 1), factor, kb.get(total)));
      });
      const Value normalizer = a_.normalizer(kb, kb.get(total));

      for_vectors(kb, a_.outputs.extent, width_, [&](Expr i, const Lanes& lanes) {
        const auto sum = kb.variable(zeros(kb));
        kb.loop(parts_, [&](Expr part) {
          const Value own = kb.load_vector(partials(kb, task, part).at(row, i), width_);
          kb.set(sum, mul_add(own, kb.load(factors + part), kb.get(sum)));
        });
        Point place = row_of(task, row).along(a_.outputs.index, i, lanes);
        place.values.emplace(a_.anchor, kb.get(sum) * normalizer);
        for (const Store& store : job_.scalars.stores()) kb.write(store, place);
      });
    });
  }

  Job& job_;
  const Attention& a_;
  int width_;
  std::vector<Axis> groups_;  // the batch, whose last axis counts groups of heads
  Axis heads_{0, 1};
  int64_t group_size_ = 1;
  Expr rows_;
  Expr parts_;
  Expr statistics_;
  fusion::BufferId partials_ = 0;
};

}  // namespace

void schedule_flash_decoding(Job& job, const Attention& attention) {
  FlashDecoding(job, attention).schedule();
}

}  // namespace fw::lower::cpu
