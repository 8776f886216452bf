#include "lower/cpu/paired_attention.h"

#include "lower/cpu/bfloat16_pairs.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

constexpr int64_t kKeysPerTask = 64;
// With fewer queries, the conversion costs more than the products save.
constexpr int64_t kFewestQueries = 16;

}  // namespace

bool PairedAttention::suits(const Job& job, const Attention& attention) {
  return may_multiply_pairs(job) && attention.features.extent % 2 == 0 &&
         !sym::proves_lt(attention.queries.extent, kFewestQueries);
}

PairedAttention::PairedAttention(Job& job, const Attention& attention)
    : a_(attention),
      half_(a_.features.extent / 2),
      first_value_(sym::round_up(half_, a_.width)),
      pitch_(first_value_ + sym::round_up(a_.outputs.extent, a_.width)),
      workspace_(
          job.add_workspace(F32, sym::product(extents_of(a_.batch)) * a_.keys.extent * pitch_)) {
  job.add_launch([&](Emitter& kb) { convert(kb); }, "bf16 pairs");
}

Block PairedAttention::words(Emitter& kb, Expr batch) const {
  return {kb.buffer(workspace_, F32) + batch * a_.keys.extent * pitch_, pitch_};
}

void PairedAttention::convert(Emitter& kb) const {
  const Span all = Span::whole(a_.keys);
  const Task task = batched_task(kb, a_.batch, {all.pieces(kKeysPerTask)});
  const Span keys = all.piece(task.place[0], kKeysPerTask);
  kb.loop(keys.count, [&](Expr i) {
    const Expr key = keys.first + i;
    const auto read = [&](ScalarId id, Expr of_key, const Axis& axis, Expr j, const Lanes& lanes) {
      Point place = task.point.with(keys.axis, of_key).along(axis.index, j, lanes);
      return splat(kb.value(id, place), a_.width);
    };
    for_vectors(kb, half_, a_.width, [&](Expr j, const Lanes& lanes) {
      kb.store_vector(words(kb, task.batch).at(key, j),
                      paired(read(a_.k, key, a_.features, j, lanes),
                             read(a_.k, key, a_.features, half_ + j, lanes)));
    });
    for_vectors(kb, a_.outputs.extent, a_.width, [&](Expr j, const Lanes& lanes) {
      kb.store_vector(words(kb, task.batch).at(key, first_value_ + j),
                      paired(read(a_.v, key, a_.outputs, j, lanes),
                             read(a_.v, sym::min(key + 1, all.count - 1), a_.outputs, j, lanes)));
    });
  });
}

void PairedAttention::pair_queries(Emitter& kb, const Block& queries) const {
  const auto width = static_cast<int>(queries.pitch.constant().value());
  kb.loop(half_, [&](Expr i) {
    kb.store_vector(queries.at(i, 0), paired(kb.load_vector(queries.at(i, 0), width),
                                             kb.load_vector(queries.at(half_ + i, 0), width)));
  });
}

Product PairedAttention::scores(Emitter& kb, Expr batch, const Span& keys,
                                const Block& queries) const {
  const Block all = words(kb, batch);
  const auto word = [=, &kb](Expr key, Expr k) { return kb.load(all.at(keys.first + key, k)); };
  return in_pairs({word, keys.count, queries, half_});
}

Product PairedAttention::sums(Emitter& kb, Expr batch, const Span& keys,
                              const Block& weights) const {
  pair_rows(kb, weights, keys.count / 2 * 2, weights.pitch, weights, a_.width);
  const Block values{words(kb, batch).at(keys.first, first_value_), pitch_};
  const auto word = [=, &kb](Expr output, Expr k) { return kb.load(values.at(2 * k, output)); };
  return in_pairs({word, a_.outputs.extent, weights, keys.count / 2});
}

// Its partner in the word may be another sequence's, and NaN.
void PairedAttention::add_last_key(Emitter& kb, Expr batch, const Span& keys, const Block& weights,
                                   const Block& sums) const {
  const auto width = static_cast<int>(sums.pitch.constant().value());
  kb.loop(keys.count % 2 * a_.outputs.extent, [&](Expr output) {
    const Pointer word = words(kb, batch).at(keys.first + keys.count - 1, first_value_ + output);
    const Value value = bitcast(bitcast(kb.load(word), U32) << 16, F32);
    kb.store_vector(sums.at(output, 0),
                    mul_add(kb.load_vector(weights.at(keys.count - 1, 0), width), value,
                            kb.load_vector(sums.at(output, 0), width)));
  });
}

}  // namespace fw::lower::cpu
