#include "passes/rules.h"

#include <algorithm>

#include "passes/casts.h"
#include "passes/concats.h"
#include "passes/inspect.h"
#include "passes/iotas.h"
#include "passes/views.h"

namespace fw::passes {
namespace {

using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;

// clang-format off
Pattern copy(const Pattern& x)      { return apply(Op::Copy, {x}); }
Pattern cast(const Pattern& x)      { return apply(Op::Cast, {x}); }
Pattern reshape(const Pattern& x)   { return apply(Op::Reshape, {x}); }
Pattern broadcast(const Pattern& x) { return apply(Op::Broadcast, {x}); }
Pattern permute(const Pattern& x)   { return apply(Op::Permute, {x}); }
Pattern slice(const Pattern& x)     { return apply(Op::Slice, {x}); }
Pattern sum(const Pattern& x)       { return apply(Op::Sum, {x}); }
Pattern concat(const Pattern& some) { return with_some(Op::Concat, some); }
Pattern where(const Pattern& c, const Pattern& a, const Pattern& b) { return apply(Op::Where, {c, a, b}); }
// clang-format on

Guard both(Guard a, Guard b) {
  return [a = std::move(a), b = std::move(b)](const Match& m) { return a(m) && b(m); };
}

// A guard that asks a question of what one term has matched.
Guard ask(bool (*question)(const graph::Graph&, Value), const Pattern& x) {
  return [=](const Match& m) { return question(m.graph(), m[x]); };
}

Guard asked_by(std::string_view reason) {
  return [=](const Match& m) { return m.root().attributes.text == reason; };
}

const graph::Type& operand_type(const Match& m) { return m.graph()[m.root().operands[0]].type; }
bool keeps_type(const Match& m) { return m.root().type == operand_type(m); }
bool is_no_sum(const Match& m) { return m.root().op != Op::Sum; }
bool is_bool(const Match& m) { return m.root().type.dtype == DType::Bool; }

bool reduces_only_ones(const Match& m) {
  return std::ranges::all_of(m.root().attributes.axes,
                             [&](int64_t axis) { return operand_type(m).shape[axis] == 1; });
}

// Whether a comparison of integers is sure to come out so.
Guard is_always(bool outcome) {
  return [=](const Match& m) { return settle_comparison(m.graph(), m.root()) == outcome; };
}

std::vector<Rule> list_rules() {
  // x, y and z match anything, and c0 and c1 any constant that has one element throughout. -0.0 is
  // 0 to an integer; float x + 0.0 is not x, since it turns -0.0 into 0.0.
  const Pattern x = variable();
  const Pattern y = variable();
  const Pattern z = variable();
  const Pattern c0 = any_splat();
  const Pattern c1 = any_splat();
  const Pattern iota = apply(Op::Iota, {});
  const Pattern gather = with_some(Op::Gather, x);
  const Pattern reduce = with_some(OpKind::Reduction, x);
  const Guard counts = ask(counts_up, x);

  // clang-format off
  return {
      {"cast_standard",  cast(x),                 x,                  both(keeps_type, ask(is_rounded, x))},
      {"cast_standard",  cast(cast(x)),           cast(x),            may_skip_inner_cast},
      {"fold_to_copy",   copy(x),                 x,                  asked_by("to_copy")},
      {"fold_clone",     copy(x),                 x,                  asked_by("clone")},
      {"fold_detach",    copy(x),                 x,                  asked_by("detach")},

      {"fold_add",       x + -0.0,                x},
      {"fold_add",       x | 0,                   x,                  is_bool},
      {"fold_sub",       x - 0.0,                 x},
      {"fold_mul",       x * 1,                   x},
      {"fold_mul",       x & 1,                   x,                  is_bool},
      {"fold_div",       x / 1,                   x},
      {"fold_where",     where(z, x, x),          x},
      {"fold_where",     where(1, x, y),          x},
      {"fold_where",     where(0, x, y),          y},
      {"fold_reduce",    sum(x),                  reshape(x) + 0.0,   reduces_only_ones},
      {"fold_reduce",    reduce,                  reshape(x),         both(reduces_only_ones, is_no_sum)},

      {"fold_view",      reshape(x),              x,                  keeps_type},
      {"fold_view",      reshape(reshape(x)),     reshape(x)},
      {"fold_view",      permute(permute(x)),     join_permutes},
      {"fold_view",      permute(x),              reshape(x),         moves_only_ones},
      {"fold_view",      permute(reshape(x)),     permute_first},
      {"fold_expand",    broadcast(x),            x,                  keeps_type},
      {"fold_expand",    broadcast(broadcast(x)), join_broadcasts},
      {"fold_expand",    reshape(broadcast(x)),   broadcast_last},
      {"fold_slice",     slice(x),                x,                  both(keeps_type, takes_all)},
      {"fold_slice",     slice(slice(x)),         join_slices},
      {"fold_sink_view", with_some(OpKind::Elementwise, reshape(x)),  reshape_last},
      {"fold_sink_view", with_some(OpKind::Math, reshape(x)),         reshape_last},

      {"fold_cat",       concat(x),               drop_empty_pieces},
      {"fold_cat",       concat(concat(x)),       flatten_pieces},
      {"cat_slice_cat",  concat(slice(x)),        join_adjacent_slices},
      {"cat_slice_cat",  slice(concat(x)),        slice_pieces},
      {"pad_slice",      slice(concat(c0)),       slice_off_padding},
      {"fold_stack_sum", sum(concat(x)),          add_pieces},
      {"fold_stack_sum", sum(cast(concat(x))),    add_pieces},

      {"fold_iota",      (x + c0) + c1,           x + (c0 + c1),      counts},
      {"fold_iota",      (x + c0) - c1,           x + (c0 - c1),      counts},
      {"fold_iota",      (x * c0) * c1,           x * (c0 * c1),      counts},
      {"fold_iota",      (x + c0) * c1,           x * c1 + c0 * c1,   counts},
      {"fold_iota",      x < y,                   Pattern(1),         is_always(true)},
      {"fold_iota",      x < y,                   Pattern(0.0),       is_always(false)},
      {"fold_iota",      x <= y,                  Pattern(1),         is_always(true)},
      {"fold_iota",      x <= y,                  Pattern(0.0),       is_always(false)},
      {"fold_iota",      slice(iota),             count_from_start},
      {"fold_iota",      gather,                  read_in_order},
  };
  // clang-format on
}

Value instantiate(const Pattern& pattern, const Match& match, Rewriter& out) {
  if (const auto value = match.find(pattern)) return *value;
  const graph::Type& type = match.root().type;
  if (pattern->number)
    return splat(out, element_for(*pattern->number, type.dtype).value(), type.shape);

  std::vector<Value> operands;
  for (const Pattern& operand : pattern->operands)
    operands.push_back(instantiate(operand, match, out));
  if (pattern->op == Op::Cast) return out.cast(operands[0], type.dtype);
  if (pattern->op == Op::Reshape) return out.reshape(operands[0], type.shape);
  return out.elementwise(pattern->op.value(), std::move(operands));
}

}  // namespace

const std::vector<Rule>& built_in_rules() {
  static const auto* const rules = new std::vector(list_rules());  // a thread may outlive main
  return *rules;
}

std::optional<Value> try_rule(const Rule& rule, const Node& node, Rewriter& out) {
  Match match(out.graph(), node);
  if (!match.search(rule.before, rule.guard)) return std::nullopt;
  if (const auto* build = std::get_if<Build>(&rule.after)) return (*build)(node, out);
  return instantiate(std::get<Pattern>(rule.after), match, out);
}

}  // namespace fw::passes
