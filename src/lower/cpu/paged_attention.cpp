// Attention over a paged KV cache (graph/paged_attention.h). A page of keys and a page of values
// are both panels for the microkernel as they lie, so nothing is packed, and 16-bit ones are
// widened in registers. The microkernel's *rows* are the heads of a group, for one token after
// another.
//
// The positions are cut into *parts* of a few pages. Each part has a softmax of its own, and the
// parts are merged in order:
//
//   a sequence with a few tokens    one launch has a task for each part, and the next merges them
//   any other                       a task takes some tokens through all the parts
//
// Both do the same arithmetic, so a token's result does not depend on what it is computed with.
#include "graph/paged_attention.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/arithmetic.h"
#include "lower/cpu/job.h"
#include "lower/cpu/microkernel.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/scores.h"
#include "lower/math/exponentials.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

constexpr int64_t kPagesPerPart = 4;
constexpr int64_t kPartLength = kPagesPerPart * kPageLength;
constexpr int64_t kFewTokens = 8;
constexpr int64_t kRowsPerTask = 24;  // whose scores for a part stay in L1
constexpr int kMostVectors = 4;
// From so many on, beams that share a source are quicker in one tile than a row at a time. It
// is the broad one, whose few rows they nearly fill.
constexpr int64_t kBeamsForFullTile = 3;

class PagedAttention {
 public:
  explicit PagedAttention(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        heads_(job.group.axes[0]),
        tokens_(job.group.axes[1]),
        group_(job.group.axes[2]),
        outputs_(job.group.axes[3]),
        features_(fusion::make_axis("feature", shape_of(0).back())),
        pages_(fusion::make_axis("page", shape_of(1)[1])),
        keys_(fusion::make_axis("key", kPageLength)),
        sequences_(fusion::make_axis("sequence", shape_of(graph::kPageTable)[0])),
        entries_(fusion::make_axis("entry", shape_of(graph::kPageTable)[1])),
        positions_(fusion::make_axis("position", entries_.extent * kPageLength)),
        q_(element(0, {heads_.index, tokens_.index, group_.index, features_.index})),
        k_(element(1, {heads_.index, pages_.index, features_.index, keys_.index})),
        v_(element(2, {heads_.index, pages_.index, keys_.index, outputs_.index})),
        scale_(element(3, {})),
        start_(element(graph::kSequenceStarts, {sequences_.index})),
        end_(element(graph::kSequenceStarts, {sequences_.index + 1})),
        length_(element(graph::kSequenceLengths, {sequences_.index})),
        page_(element(graph::kPageTable, {sequences_.index, entries_.index})),
        anchor_(job.scalars.element(job.group.anchor.value(), {})),
        width_(job.target.lanes(F32)) {
    if (node_.operands.size() > graph::kPagedBias)
      bias_ =
          element(graph::kPagedBias, {heads_.index, tokens_.index, group_.index, positions_.index});
  }

  void schedule() {
    const Expr few = sym::min(tokens_.extent, kFewTokens);
    job_.only_if(less(0, sym::min(pages_.extent, entries_.extent)), [&] {
      partials_ = job_.add_workspace(
          F32, sequences_.extent * heads_.extent * parts() * rows_for(few) * pitch());
      job_.add_launch([&](Emitter& kb) { emit_part(kb, few); });
      job_.add_launch([&](Emitter& kb) { emit_merging(kb, few); });
      job_.only_if(less(kFewTokens, tokens_.extent),
                   [&] { job_.add_launch([&](Emitter& kb) { emit_many_tokens(kb); }); });
    });
  }

 private:
  // Consecutive tokens of one sequence, for one head of keys.
  struct Queries {
    Point point;
    Span tokens;
    Expr position;  // of the first; in cross-attention, the last that each sees
  };

  [[nodiscard]] const graph::Shape& shape_of(size_t operand) const {
    return job_.graph[node_.operands[operand]].type.shape;
  }
  [[nodiscard]] ScalarId element(size_t operand, const fusion::Index& index) const {
    return job_.scalars.element(node_.operands[operand], index);
  }
  [[nodiscard]] Expr parts() const { return sym::ceil_div(entries_.extent, kPagesPerPart); }
  [[nodiscard]] int group_size() const {
    return static_cast<int>(group_.extent.constant().value());
  }
  // With room for the rows that fill a tile.
  [[nodiscard]] Expr rows_for(Expr tokens) const {
    return tokens * group_.extent + job_.target.tile().rows;
  }
  // A row of results holds the weighted sum, and then the highest score and the weights' total.
  [[nodiscard]] Expr statistics() const { return sym::round_up(outputs_.extent, width_); }
  [[nodiscard]] Expr pitch() const { return statistics() + width_; }

  [[nodiscard]] bool is_cross() const { return node_.attributes.number == graph::kCrossAttention; }
  // The last position that this one of the tokens sees.
  [[nodiscard]] Expr position_of(const Queries& queries, Expr token) const {
    return is_cross() ? queries.position : queries.position + token;
  }
  [[nodiscard]] Expr end_seen(const Queries& queries) const {
    return position_of(queries, queries.tokens.count - 1) + 1;
  }
  [[nodiscard]] Expr first_seen(Expr position) const {
    const int64_t window = node_.attributes.number;
    return window <= 0 ? 0 : sym::max(position + 1 - window, 0);
  }
  [[nodiscard]] Span parts_seen(const Queries& queries) const {
    const Expr first = first_seen(queries.position) / kPartLength;
    const Expr end = sym::ceil_div(end_seen(queries), kPartLength);
    return {0, first, end - first, parts()};
  }

  // For the few rows of a decoded token, which should fill their tiles.
  [[nodiscard]] target::Tile narrow_tile() const {
    const int rows = group_size() / ((group_size() - 1) / job_.target.tile().rows + 1);
    const auto fitting = static_cast<unsigned>((job_.target.vector_registers - 2) / (rows + 1));
    return {rows, std::clamp(static_cast<int>(std::bit_floor(fitting)), 1, kMostVectors)};
  }

  Queries sequence_at(Emitter& kb, const Point& point) const {
    const Expr capacity = entries_.extent * kPageLength;
    const Expr first = clamped(kb, start_, point, 0, tokens_.extent);
    const Expr most = is_cross() ? tokens_.extent : sym::min(tokens_.extent, first + capacity);
    const Expr end = clamped(kb, end_, point, first, most);
    const Expr count = kb.bind(kb.index(end - first), tokens_.extent + 1);
    const Expr own = is_cross() ? 1 : count;
    const Expr position = clamped(kb, length_, point, own, capacity) - own;
    return {point,
            {tokens_.index, first, count, tokens_.extent},
            kb.bind(kb.index(position), capacity + 1)};
  }

  Block partials(Emitter& kb, const Task& task, Expr part, Expr few) const {
    return {kb.buffer(partials_, F32) + (task.batch * parts() + part) * rows_for(few) * pitch(),
            pitch()};
  }

  void if_few(Emitter& kb, const Task& task,
              const std::function<void(const Queries&)>& body) const {
    Queries queries = sequence_at(kb, task.point);
    queries.tokens.capacity = kFewTokens;
    const Value count = kb.index(queries.tokens.count);
    kb.when((count > 0) & (count <= kFewTokens), [&] { body(queries); });
  }

  void emit_part(Emitter& kb, Expr few) const {
    const Task task = batched_task(kb, {{sequences_, heads_}}, {parts()});
    const Expr part = task.place[0];
    if_few(kb, task, [&](const Queries& queries) {
      const Span seen = parts_seen(queries);
      const Value number = kb.index(part - seen.first);
      kb.when((number >= 0) & (number < kb.index(seen.count)), [&] {
        const Block q = pack_queries(kb, queries);
        const auto with = [&](target::Tile tile) {
          attend(kb, queries, q, part, partials(kb, task, part, few), tile, true);
        };
        if (!is_cross()) return with(narrow_tile());
        kb.when_less(queries.tokens.count, kBeamsForFullTile, [&] { with(narrow_tile()); });
        kb.when_less(kBeamsForFullTile - 1, queries.tokens.count,
                     [&] { with(job_.target.broad_tile()); });
      });
    });
  }

  void emit_merging(Emitter& kb, Expr few) const {
    const Task task = batched_task(kb, {{sequences_, heads_}}, {});
    if_few(kb, task, [&](const Queries& queries) {
      merge_parts(kb, queries, [&](Expr part) { return partials(kb, task, part, few); });
    });
  }

  void emit_many_tokens(Emitter& kb) const {
    const int64_t length = std::max<int64_t>(kRowsPerTask / group_size(), 1);
    const Task task =
        batched_task(kb, {{sequences_, heads_}}, {sym::ceil_div(tokens_.extent, length)});
    const Queries all = sequence_at(kb, task.point);
    const Expr skipped = task.place[0] * length;
    kb.when_less(sym::max(skipped, kFewTokens), all.tokens.count, [&] {
      Queries own{all.point, all.tokens.piece(task.place[0], length), position_of(all, skipped)};
      own.tokens.capacity = length;
      const Block q = pack_queries(kb, own);
      const Block partial = scratch_block(kb, F32, rows_for(length), pitch(), width_);
      merge_parts(kb, own, [&](Expr part) {
        attend(kb, own, q, part, partial, job_.target.tile(), false);
        return partial;
      });
    });
  }

  Block pack_queries(Emitter& kb, const Queries& queries) const {
    const Span& tokens = queries.tokens;
    const Block q =
        scratch_block(kb, F32, tokens.capacity * group_.extent + width_, features_.extent, width_);
    kb.loop(tokens.count, [&](Expr i) {
      pack(kb, {q_}, queries.point.with(tokens.axis, tokens.first + i), Span::whole(group_),
           Span::whole(features_), {q.at(i * group_.extent, 0), q.pitch}, width_);
    });
    return q;
  }

  Point at_page(Emitter& kb, const Point& point, Expr entry) const {
    const Point place = point.with(entries_.index, sym::min(entry, entries_.extent - 1));
    return point.with(pages_.index, clamped(kb, page_, place, 0, pages_.extent - 1));
  }

  // The results of the rows over one part. A part that `streams` comes from memory, so each page of
  // keys fetches its values, and each page of values the next part's keys.
  void attend(Emitter& kb, const Queries& queries, const Block& q, Expr part, const Block& results,
              target::Tile tile, bool streams) const {
    const Expr rows = queries.tokens.count * group_.extent;
    const Expr origin = part * kPartLength;
    const auto within = [&](Expr position) {
      return kb.bind(kb.index(sym::min(sym::max(position - origin, 0), kPartLength)),
                     kPartLength + 1);
    };
    const Expr low = within(first_seen(queries.position));
    const Expr high = within(end_seen(queries));
    const Span pages{0, low / kPageLength, sym::ceil_div(high, kPageLength) - low / kPageLength};
    const auto page = [&](Expr i) { return at_page(kb, queries.point, part * kPagesPerPart + i); };
    const Block scores =
        scratch_block(kb, F32, rows_for(queries.tokens.capacity), kPartLength + width_, width_);

    kb.loop(pages.count, [&](Expr i) {
      const Expr first = (pages.first + i) * kPageLength;
      const Point own = page(pages.first + i);
      Product product{[&](Expr row, Expr k) { return kb.load(q.at(row, k)); }, rows};
      const Fetcher fetch = [&](Share share) {  // a last page is seldom full
        kb.when_less(share.number * kPageLength, share.count * (high - first),
                     [&] { fetcher(kb, v_, own, keys_, outputs_)(share); });
      };
      multiply_page(kb, product, {k_, own, Span::whole(features_), keys_}, tile,
                    streams ? fetch : nullptr, [&](Expr row, Expr column, Value dots) {
                      kb.store_vector(scores.at(row, first + column), dots);
                    });
    });
    clear(kb, results, sym::round_up(rows, tile.rows), width_);
    Point head = queries.point;
    const Value scale = kb.value(scale_, head);
    kb.loop(rows, [&](Expr row) {
      const Expr token = row / group_.extent;
      const Expr position = position_of(queries, token);
      const auto score_of = [&](Value products, Expr key) {
        if (!bias_) return products * scale;
        Point place = queries.point.with(tokens_.index, queries.tokens.first + token)
                          .with(group_.index, row % group_.extent)
                          .along(positions_.index, origin + key, {width_, width_});
        return products * scale + splat(kb.value(*bias_, place), width_);
      };
      weigh(kb, scores.at(row, 0), score_of,
            {0, low / width_, sym::ceil_div(high, width_) - low / width_},
            within(first_seen(position)), within(position + 1), results.at(row, statistics()));
    });
    kb.loop(pages.count, [&](Expr i) {
      const Expr start = (pages.first + i) * kPageLength;
      const Expr first = kb.bind(kb.index(sym::max(low - start, 0)), kPageLength);
      const Expr count =
          kb.bind(kb.index(sym::min(high - start, kPageLength) - first), kPageLength + 1);
      Product product{[&](Expr row, Expr k) { return kb.load(scores.at(row, start + first + k)); },
                      rows};
      const Fetcher fetch =
          streams ? fetcher(kb, k_, page(pages.first + i + kPagesPerPart), features_, keys_)
                  : nullptr;
      multiply_page(kb, product,
                    {v_, page(pages.first + i), {keys_.index, first, count, kPageLength}, outputs_},
                    tile, fetch, [&](Expr row, Expr column, Value sums) {
                      const Pointer place = results.at(row, column);
                      kb.store_vector(place, kb.load_vector(place, width_) + sums);
                    });
    });
  }

  using Fetcher = std::function<void(Share)>;

  Fetcher fetcher(Emitter& kb, ScalarId source, const Point& page, const Axis& lines,
                  const Axis& columns) const {
    return [=, this, &kb](Share share) {
      prefetch(kb, Traffic(job_.scalars, {source}), page, Span::whole(columns), Span::whole(lines),
               share, job_.target.cache_line_bytes);
    };
  }

  struct Page {
    ScalarId element = 0;
    Point point;
    Span depth;
    Axis columns;
  };

  void multiply_page(Emitter& kb, Product& product, const Page& page, target::Tile tile,
                     const Fetcher& fetch,
                     const std::function<void(Expr, Expr, Value)>& deliver) const {
    const auto columns = static_cast<int>(page.columns.extent.constant().value());
    const int length = tile.vectors * width_;
    const Expr chunks = sym::ceil_div(page.depth.capacity, kStepsPerChunk);
    const auto panel = [&](Expr number, int count) {
      product.depth = page.depth.count;
      product.read_panel = [&](Expr k, int column) {
        Point place = page.point.with(page.depth.axis, page.depth.first + k)
                          .along(page.columns.index, number * length + column,
                                 {width_, std::min(count - column, width_)});
        return splat(kb.value(page.element, place), width_);
      };
      product.deliver = [&](Expr row, int column, Value sums) {
        deliver(row, number * length + column, sums);
      };
      product.before_chunk = [&](Expr /*tile*/, Expr step) {
        if (fetch)
          fetch({number * chunks + step / kStepsPerChunk, ceil_div(columns, length) * chunks});
      };
      multiply(kb, product, {tile.rows, static_cast<int>(ceil_div(count, width_))}, width_);
    };
    kb.loop(columns / length, [&](Expr number) { panel(number, length); });
    if (columns % length != 0) panel(columns / length, columns % length);
  }

  // Turns a row's products into weights, which are 0 outside [first, end).
  void weigh(Emitter& kb, const Pointer& scores,
             const std::function<Value(Value, Expr key)>& score_of, const Span& vectors, Expr first,
             Expr end, const Pointer& statistics) const {
    const auto highest = kb.variable(splat(kb.constant(F32, -math::kInfinity), width_));
    kb.loop(vectors.count, [&](Expr i) {
      const Expr key = (vectors.first + i) * width_;
      const Value place = kb.lane_numbers(width_) + convert(kb.index(key - first), I32);
      const Value is_hidden = bitcast(place, U32) >= convert(kb.index(end - first), U32);
      const Value score =
          select(is_hidden, -math::kInfinity, score_of(kb.load_vector(scores + key, width_), key));
      kb.store_vector(scores + key, score);
      kb.set(highest, higher(kb.get(highest), score));
    });
    const Value peak = fold_lanes(kb.get(highest), higher);
    const auto total = kb.variable(splat(kb.constant(F32, 0), width_));
    kb.loop(vectors.count, [&](Expr i) {
      const Pointer place = scores + (vectors.first + i) * width_;
      const Value weights = math::exp(kb.load_vector(place, width_) - shift_for(peak));
      kb.store_vector(place, weights);
      kb.set(total, kb.get(total) + weights);
    });
    kb.store(statistics, peak);
    kb.store(statistics + 1, fold_lanes(kb.get(total), [](Value a, Value b) { return a + b; }));
  }

  void merge_parts(Emitter& kb, const Queries& queries,
                   const std::function<Block(Expr part)>& results_of) const {
    const Span& tokens = queries.tokens;
    const Expr rows = tokens.count * group_.extent;
    const Block merged =
        scratch_block(kb, F32, tokens.capacity * group_.extent + width_, pitch(), width_);
    const auto for_sums = [&](Expr row, const std::function<Value(Value, Expr)>& change) {
      kb.loop(statistics() / width_, [&](Expr j) {
        const Pointer place = merged.at(row, j * width_);
        kb.store_vector(place, change(kb.load_vector(place, width_), j * width_));
      });
    };
    const auto statistic = [&](const Block& of, Expr row, int which) {
      return of.at(row, statistics() + which);
    };
    clear(kb, merged, rows, width_);
    kb.loop(rows, [&](Expr row) {
      kb.store(statistic(merged, row, 0), kb.constant(F32, -math::kInfinity));
    });

    const Span seen = parts_seen(queries);
    kb.loop(seen.count, [&](Expr i) {
      const Block part = results_of(seen.first + i);
      kb.loop(rows, [&](Expr row) {
        const Value before = kb.load(statistic(merged, row, 0));
        const Value own = kb.load(statistic(part, row, 0));
        const Value shift = shift_for(higher(before, own));
        const Value decay = math::exp(before - shift);
        const Value factor = math::exp(own - shift);
        kb.store(statistic(merged, row, 0), higher(before, own));
        kb.store(statistic(merged, row, 1), mul_add(kb.load(statistic(part, row, 1)), factor,
                                                    kb.load(statistic(merged, row, 1)) * decay));
        for_sums(row, [&](Value sums, Expr j) {
          return mul_add(kb.load_vector(part.at(row, j), width_), factor, sums * decay);
        });
      });
    });

    kb.loop(rows, [&](Expr row) {
      const Value factor = kb.constant(F32, 1) / kb.load(statistic(merged, row, 1));
      for_sums(row, [&](Value sums, Expr /*column*/) { return sums * factor; });
    });
    kb.loop(tokens.count, [&](Expr i) {
      run_epilogue(kb, anchor_, queries.point.with(tokens.axis, tokens.first + i),
                   Span::whole(group_), Span::whole(outputs_),
                   {merged.at(i * group_.extent, 0), merged.pitch}, width_);
    });
  }

  Job& job_;
  const graph::Node& node_;
  Axis heads_;
  Axis tokens_;
  Axis group_;
  Axis outputs_;
  Axis features_;
  Axis pages_;
  Axis keys_;  // of a page
  Axis sequences_;
  Axis entries_;  // of a sequence's row of the table
  Axis positions_;
  ScalarId q_;
  ScalarId k_;
  ScalarId v_;
  ScalarId scale_;
  ScalarId start_;
  ScalarId end_;
  ScalarId length_;
  ScalarId page_;
  ScalarId anchor_;
  std::optional<ScalarId> bias_;
  int width_;
  fusion::BufferId partials_ = 0;
};

}  // namespace

void schedule_paged_attention(Job& job) { PagedAttention(job).schedule(); }

}  // namespace fw::lower::cpu
