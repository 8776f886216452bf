// Attention's gradient in tiles. A task takes one head, and goes through its queries in blocks:
//
//   P  = softmax(K Q' * scale + bias)      dV += P dO
//   dS = P * (V dO' - D) * scale           dK += dS Q         dQ = dS' K
//
// where D is each query's sum of P * (V dO'). A block keeps its scores for all the keys, so nothing
// is computed twice, the forward pass saves no logsumexp, and memory is linear in the length. As in
// flash_attention.cpp, queries lie across the lanes. If the products are of bfloat16 pairs, each
// operand is paired along its product's depth.
#include <optional>

#include "lower/convert.h"
#include "lower/cpu/bfloat16_pairs.h"
#include "lower/cpu/scores.h"
#include "lower/math/exponentials.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kQueriesPerBlock = 96;  // a multiple of every panel's width and every tile's rows

class AttentionGradient {
 public:
  explicit AttentionGradient(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        batch_(job.group.axes.begin(), job.group.axes.end() - 2),
        features_(job.group.axes.back()),
        queries_(fusion::make_axis("query", rows_of(0))),
        keys_(fusion::make_axis("key", rows_of(1))),
        q_(job.matrix_operand(0, queries_, features_)),
        k_(job.matrix_operand(1, keys_, features_)),
        v_(job.matrix_operand(2, keys_, features_)),
        scale_(job.scalars.element(node_.operands[3], {})),
        gradient_(job.matrix_operand(node_.operands.size() - 1, queries_, features_)),
        dtype_(compute_type(node_.type.dtype)),
        width_(job.target.lanes(dtype_)),
        tile_(job.target.tile()),
        panel_width_(tile_.vectors * width_),
        has_pairs_(may_multiply_pairs(job)) {
    if (node_.operands.size() > graph::kBias + 1)
      bias_ = job.matrix_operand(graph::kBias, queries_, keys_);
  }

  [[nodiscard]] std::string arithmetic() const { return has_pairs_ ? "bf16 pairs" : ""; }

  void emit(Emitter& kb) const {
    const Point head = batched_task(kb, batch_, {}).point;
    const Span all_keys = Span::whole(keys_);
    const Span all_queries = Span::whole(queries_);
    const Span features = Span::whole(features_);
    const Block plain_k = packed(kb, k_, head, all_keys);
    const Block k_down = down(kb, plain_k, all_keys, features);
    const Block k = across(kb, plain_k, all_keys, features);
    const Block v = across(kb, packed(kb, v_, head, all_keys), all_keys, features);
    const Block for_k = block(kb, keys_.extent, features_.extent);
    const Block for_v = block(kb, keys_.extent, features_.extent);
    for (const Block& sums : {for_k, for_v}) clear(kb, sums, keys_.extent + tile_.rows, width_);

    kb.loop(all_queries.pieces(kQueriesPerBlock), [&](Expr number) {
      const Span queries = all_queries.piece(number, kQueriesPerBlock);
      const Block weights = block(kb, keys_.extent, kQueriesPerBlock + width_);
      const Block slopes = block(kb, keys_.extent, kQueriesPerBlock + width_);
      const Span keys = keys_seen_by(queries);
      kb.loop(queries.pieces(panel_width_), [&](Expr panel) {
        const Span own = queries.piece(panel, panel_width_);
        const Block own_weights{weights.at(0, panel * panel_width_), weights.pitch};
        const Block own_slopes{slopes.at(0, panel * panel_width_), slopes.pitch};
        multiply_by_queries(kb, own_weights, k, keys, q_, head, own);
        multiply_by_queries(kb, own_slopes, v, keys, gradient_, head, own);
        differentiate_softmax(kb, head, keys, own, own_weights, own_slopes);
      });

      const Block for_q = block(kb, kQueriesPerBlock, features_.extent);
      const Block slopes_down = down(kb, slopes, keys, queries);
      multiply_by_features(
          kb, for_q, false,
          [&](Expr query, Expr key) { return kb.load(slopes_down.at(key, query)); }, queries,
          k_down, keys);
      const auto add_to = [&](const Block& sums, const Block& left, ScalarId right) {
        const Broadcaster rows = by_rows(kb, across(kb, left, keys, queries));
        multiply_by_features(kb, sums, true, rows, keys,
                             down(kb, packed(kb, right, head, queries), queries, features),
                             queries);
      };
      add_to(for_v, weights, gradient_);
      add_to(for_k, slopes, q_);
      write(kb, head, for_q, queries.first, queries.count);
    });
    write(kb, head, for_k, queries_.extent, keys_.extent);
    write(kb, head, for_v, queries_.extent + keys_.extent, keys_.extent);
  }

 private:
  [[nodiscard]] Expr rows_of(size_t operand) const {
    const graph::Shape& shape = job_.graph[node_.operands[operand]].type.shape;
    return shape[shape.size() - 2];
  }

  [[nodiscard]] Span keys_seen_by(const Span& queries) const {
    Span keys = Span::whole(keys_);
    // In whole tiles, since a tile that hangs over the end adds to the rows there.
    const Expr seen = sym::round_up(queries.first + queries.count, tile_.rows);
    if (node_.attributes.causal) keys.count = sym::min(keys.count, seen);
    return keys;
  }

  // With room for the rows that a last tile adds.
  Block block(Emitter& kb, Expr rows, Expr columns) const {
    return scratch_block(kb, dtype_, rows + tile_.rows, columns, width_);
  }

  Block packed(Emitter& kb, ScalarId source, const Point& head, const Span& rows) const {
    const Block result = block(kb, rows.capacity, features_.extent);
    pack(kb, {source}, head, rows, Span::whole(features_), result, width_);
    return result;
  }

  // As the operand of a product whose depth runs down its rows.
  Block down(Emitter& kb, const Block& source, const Span& rows, const Span& columns) const {
    if (!has_pairs_) return source;
    const Block words = block(kb, sym::ceil_div(rows.capacity, 2), source.pitch);
    pair_rows(kb, source, rows.count, columns.count, words, width_);
    return words;
  }

  // Likewise across its columns. Pairs take the source's place.
  Block across(Emitter& kb, const Block& source, const Span& rows, const Span& columns) const {
    if (has_pairs_) pair_columns(kb, source, rows.count, columns.count, source, width_);
    return source;
  }

  [[nodiscard]] Product product(const Broadcaster& left, const Span& rows, const Block& right,
                                Expr steps) const {
    return has_pairs_ ? in_pairs({left, rows.count, right, sym::ceil_div(steps, 2)})
                      : Product{left, rows.count, right, steps};
  }

  static Broadcaster by_rows(Emitter& kb, const Block& source) {
    return [&kb, source](Expr row, Expr step) { return kb.load(source.at(row, step)); };
  }

  // result[key, query] = left[key, :] . right[query, :]
  void multiply_by_queries(Emitter& kb, const Block& result, const Block& left, const Span& keys,
                           ScalarId right, const Point& head, const Span& queries) const {
    const Block panel = block(kb, features_.extent, panel_width_);
    pack_panel(kb, right, head, Span::whole(features_), queries, panel, width_);
    if (has_pairs_) pair_rows(kb, panel, features_.extent, panel_width_, panel, width_);
    Product dots = product(by_rows(kb, left), keys, panel, features_.extent);
    dots.deliver = [&](Expr key, int query, Value dot) {
      kb.store_vector(result.at(key, query), dot);
    };
    multiply(kb, dots, tile_, width_);
  }

  // sums[row, :] is, or grows by, the sum of left(row, step) * right[step, :].
  void multiply_by_features(Emitter& kb, const Block& sums, bool adds, const Broadcaster& left,
                            const Span& rows, const Block& right, const Span& steps) const {
    const Span features = Span::whole(features_);
    kb.loop(features.pieces(panel_width_), [&](Expr panel) {
      const Span own = features.piece(panel, panel_width_);
      const Expr vectors = features.count % panel_width_ == 0 ? tile_.vectors : own.pieces(width_);
      multiply_into(kb, {sums.at(0, own.first), sums.pitch}, adds,
                    product(left, rows, {right.at(0, own.first), right.pitch}, steps.count),
                    vectors, tile_, width_);
    });
  }

  // Turns a panel's products K Q' into P, and V dO' into dS. A query that sees no key gets zeros.
  void differentiate_softmax(Emitter& kb, Point head, const Span& keys, const Span& queries,
                             const Block& weights, const Block& slopes) const {
    const auto row = [&](const Block& of, Expr key) {
      return kb.load_vector(of.at(key, 0), panel_width_);
    };
    const auto every_query = [&](double x) {
      return kb.variable(splat(kb.constant(dtype_, x), panel_width_));
    };
    const Scores scores{kb.value(scale_, head), bias_, std::nullopt, node_.attributes.causal};
    const Value highest =
        adjust_scores(kb, scores, head, keys, queries, weights, panel_width_, width_);
    const Value shift = shift_for(highest);

    const auto total = every_query(0);
    const auto weighted = every_query(0);
    kb.loop(keys.count, [&](Expr key) {
      const Value weight = math::exp(row(weights, key) - shift);
      kb.store_vector(weights.at(key, 0), weight);
      kb.set(total, kb.get(total) + weight);
      kb.set(weighted, mul_add(weight, row(slopes, key), kb.get(weighted)));
    });
    const Value factor = select(equal(kb.get(total), 0), 0, kb.constant(dtype_, 1) / kb.get(total));
    const Value expected = kb.get(weighted) * factor;
    kb.loop(keys.count, [&](Expr key) {
      const Value weight = row(weights, key) * factor;
      kb.store_vector(weights.at(key, 0), weight);
      kb.store_vector(slopes.at(key, 0), weight * (row(slopes, key) - expected) * scores.scale);
    });
  }

  void write(Emitter& kb, const Point& head, const Block& source, Expr first, Expr count) const {
    const DType dtype = node_.type.dtype;
    const Access result = access_to(job_.group.result.value(), dtype, job_.group.index());
    const Expr rows = job_.group.axes[batch_.size()].index;
    kb.loop(count, [&](Expr i) {
      for_vectors(kb, features_.extent, width_, [&](Expr j, const Lanes& lanes) {
        const Point point = head.with(rows, first + i).along(features_.index, j, lanes);
        kb.store(kb.locate(result, point),
                 to_storage(kb.load_vector(source.at(i, j), width_), dtype), lanes);
      });
    });
  }

  Job& job_;
  const graph::Node& node_;
  std::vector<Axis> batch_;
  Axis features_;
  Axis queries_;
  Axis keys_;
  ScalarId q_;
  ScalarId k_;
  ScalarId v_;
  ScalarId scale_;
  ScalarId gradient_;
  std::optional<ScalarId> bias_;
  DType dtype_;
  int width_;
  target::Tile tile_;
  int panel_width_;
  bool has_pairs_;
};

}  // namespace

void schedule_attention_gradient(Job& job) {
  const AttentionGradient gradient(job);
  job.add_launch([&](Emitter& kb) { gradient.emit(kb); }, gradient.arithmetic());
}

}  // namespace fw::lower::cpu
