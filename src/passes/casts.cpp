#include "passes/casts.h"

namespace fw::passes {
namespace {

using graph::Op;
using graph::OpKind;

// The bits of a float's significand, or of an integer dtype's largest value.
int precision(DType dtype) {
  if (dtype == DType::Bool) return 1;
  if (is_integer(dtype)) return static_cast<int>(size_of(dtype)) * 8 - (is_signed(dtype) ? 1 : 0);
  if (size_of(dtype) == 2) return dtype == DType::F16 ? 11 : 8;
  return dtype == DType::F32 ? 24 : 53;
}

bool is_lossless(DType from, DType to) {
  if (is_float8(from) || is_float8(to)) return false;  // no float tells all their NaNs apart
  if (is_float(from)) return is_float(to) && size_of(from) < size_of(to);
  return precision(from) <= precision(to) && (!is_signed(from) || is_signed(to) || is_float(to));
}

}  // namespace

bool is_rounded(const graph::Graph& graph, graph::Value value) {
  if (compute_type(graph[value].type.dtype) == graph[value].type.dtype) return true;
  while (kind(graph[value].op) == OpKind::View || graph[value].op == Op::Gather) {
    value = graph[value].operands[0];
  }
  const Op op = graph[value].op;
  return kind(op) == OpKind::Source || kind(op) == OpKind::Irregular || op == Op::Result ||
         op == Op::Cast || op == Op::Bitcast;
}

bool may_skip_inner_cast(const Match& match) {
  const graph::Node& inner = match.graph()[match.root().operands[0]];
  const DType from = match.graph()[inner.operands[0]].type.dtype;
  const DType via = inner.type.dtype;
  const DType to = match.root().type.dtype;
  if (!is_lossless(from, via)) return false;
  // An integer that does not fit wraps, whereas a float saturates or is undefined.
  return !is_float(via) || !is_integer(to) || (!is_float(from) && is_lossless(from, to));
}

}  // namespace fw::passes
