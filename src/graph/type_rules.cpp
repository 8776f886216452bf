#include "graph/type_rules.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "graph/fixed_point.h"
#include "graph/packed_codes.h"
#include "graph/paged_attention.h"
#include "graph/site.h"
#include "graph/winograd.h"

namespace fw::graph {
namespace {

// As many as PyTorch's kernels take.
constexpr size_t kMostAxes = 64;

bool is_axis(int64_t axis, const Type& type) {
  return axis >= 0 && std::cmp_less(axis, type.rank());
}
sym::Expr rows(const Type& matrix) { return matrix.shape[matrix.rank() - 2]; }
sym::Expr columns(const Type& matrix) { return matrix.shape.back(); }

// A matrix with the dtype and batch axes of another.
Type like(Type matrix, sym::Expr height, sym::Expr width) {
  matrix.shape[matrix.rank() - 2] = height;
  matrix.shape.back() = width;
  return matrix;
}

// Nearly every size is a constant or a symbol, and a proof is costly beside the other checks.
bool is_negative(sym::Expr size) {
  if (const auto constant = size.constant()) return *constant < 0;
  return size.kind() != sym::Kind::Symbol && sym::proves_lt(size, 0);
}

const Shape& claimed_shape(const Site& site) {
  for (const sym::Expr size : site.claimed().shape) {
    if (is_negative(size)) site.fail("{} has a negative size", site.claimed());
  }
  return site.claimed().shape;
}

Type constant_type(const Site& site) {
  Type type{site.claimed().dtype, claimed_shape(site)};
  if (!type.is_static()) site.fail("{} has a symbolic size", type);
  const size_t bytes = site.attributes().data.size();
  const sym::Expr wanted = type.elements() * size_of(type.dtype);
  if (wanted != static_cast<int64_t>(bytes)) {
    site.fail("got {} bytes, expected {} for {}", bytes, wanted, type);
  }
  return type;
}

void expect_sizes(const Site& site, size_t wanted) {
  const size_t count = site.attributes().sizes.size();
  if (count != wanted) site.fail("got {} sizes, expected {}", count, wanted);
}

Type size_type(const Site& site) {
  expect_sizes(site, 1);
  return {DType::I64, {}};
}

Type iota_type(const Site& site) {
  if (site.claimed().rank() != 1) site.fail("got {}, expected rank 1", site.claimed());
  return {DType::I64, claimed_shape(site)};
}

Type same_as_inputs(const Site& site) {
  for (size_t i = 1; i < site.count(); ++i) site.expect_type(i, site.type(0), 0);
  return site.type(0);
}

Type bool_of_inputs(const Site& site) { return {DType::Bool, same_as_inputs(site).shape}; }

Type where_type(const Site& site) {
  site.expect_type(0, {DType::Bool, site.type(1).shape}, 1);
  site.expect_type(2, site.type(1), 1);
  return site.type(1);
}

Type cast_type(const Site& site) {
  const DType dtype = site.claimed().dtype;
  if (!accepts(site.op(), dtype)) site.fail("cannot turn {} into {}", site.describe(0), dtype);
  return {dtype, site.type(0).shape};
}

Type bitcast_type(const Site& site) {
  Type type = cast_type(site);
  if (size_of(type.dtype) != size_of(site.type(0).dtype)) {
    site.expected(0, "a dtype as wide as {}", type.dtype);
  }
  return type;
}

Type reshape_type(const Site& site) {
  Type type{site.type(0).dtype, claimed_shape(site)};
  const sym::Expr before = site.type(0).elements();
  const sym::Expr after = type.elements();
  if (before != after && (sym::proves_lt(before, after) || sym::proves_lt(after, before))) {
    site.expected(0, "{} elements to fill {}", after, type);
  }
  return type;
}

Type broadcast_type(const Site& site) {
  Type type{site.type(0).dtype, claimed_shape(site)};
  site.expect_rank(0, type.rank(), "result");
  for (size_t axis = 0; axis < type.rank(); ++axis) {
    const sym::Expr size = site.type(0).shape[axis];
    if (size != type.shape[axis] && size != 1) {
      site.expected(0, "1 or {} along axis {} to grow into {}", type.shape[axis], axis, type);
    }
  }
  return type;
}

Type permute_type(const Site& site) {
  const Type& x = site.type(0);
  const std::vector<int64_t>& axes = site.attributes().axes;
  std::vector<int64_t> all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) {
    site.fail("got axes [{}], expected each axis of {} once", fmt::join(axes, ", "),
              site.describe(0));
  }
  Type type{x.dtype, {}};
  for (const int64_t axis : axes) type.shape.push_back(x.shape[axis]);
  return type;
}

Type slice_type(const Site& site) {
  Type type{site.type(0).dtype, claimed_shape(site)};
  const Attributes& attributes = site.attributes();
  site.expect_rank(0, type.rank(), "result");
  site.expect_rank(0, attributes.sizes.size(), "starts");
  site.expect_rank(0, attributes.steps.size(), "steps");
  for (size_t axis = 0; axis < type.rank(); ++axis) {
    if (attributes.steps[axis] == 0) site.fail("the step along axis {} is 0", axis);
    if (!sym::proves_lt(0, type.shape[axis])) continue;
    const sym::Expr first = attributes.sizes[axis];
    for (const sym::Expr end : {first, first + (type.shape[axis] - 1) * attributes.steps[axis]}) {
      if (sym::proves_lt(end, 0) || sym::proves_le(site.type(0).shape[axis], end)) {
        site.expected(0, "an element {} along axis {}", end, axis);
      }
    }
  }
  return type;
}

int64_t only_axis(const Site& site) {
  const std::vector<int64_t>& axes = site.attributes().axes;
  if (axes.size() != 1 || !is_axis(axes[0], site.type(0))) {
    site.fail("got axes [{}], expected one axis of {}", fmt::join(axes, ", "), site.describe(0));
  }
  return axes[0];
}

Type windows_type(const Site& site) {
  const int64_t axis = only_axis(site);
  expect_sizes(site, 2);
  const Shape& claimed = claimed_shape(site);
  Type type = site.type(0);
  if (claimed.size() != type.rank() + 1) {
    site.fail("got {}, expected one axis more than {}", site.claimed(), site.describe(0));
  }
  type.shape[axis] = claimed[axis];
  type.shape.push_back(claimed.back());
  return type;
}

Type concat_type(const Site& site) {
  site.expect_count(1, kMany);
  const int64_t axis = only_axis(site);
  Type type = site.type(0);
  sym::Expr& length = type.shape[axis];
  sym::Expr total = 0;
  for (size_t i = 0; i < site.count(); ++i) {
    site.expect_rank(i, type.rank(), "first piece");
    length = site.type(i).shape[axis];
    site.expect_type(i, type, 0);
    total = total + length;
  }
  length = total;
  return type;
}

// The operands from `first` on index the table, which is operand 0. Returns their shape.
Shape index_shape(const Site& site, size_t first) {
  site.expect_count(first + 1, kMany);
  const Type index{DType::I64, site.type(first).shape};
  if (site.type(first) != index) site.expected(first, "i64 indices");
  for (size_t i = first; i < site.count(); ++i) site.expect_type(i, index, first);

  const std::vector<int64_t>& axes = site.attributes().axes;
  site.expect_rank(0, axes.size(), "axes");
  if (std::cmp_not_equal(std::ranges::count(axes, kIndexed), site.count() - first)) {
    site.fail("got axes [{}], expected {} of them to be indexed", fmt::join(axes, ", "),
              site.count() - first);
  }
  for (size_t d = 0; d < axes.size(); ++d) {
    if (axes[d] == kIndexed) continue;
    if (!is_axis(axes[d], index)) site.expected(first, "an axis {}", axes[d]);
    if (sym::proves_lt(site.type(0).shape[d], index.shape[axes[d]])) {
      site.expected(0, "{} along axis {} to match {}", index.shape[axes[d]], d,
                    site.describe(first));
    }
  }
  return index.shape;
}

Type gather_type(const Site& site) {
  Shape shape = index_shape(site, 1);
  return {site.type(0).dtype, std::move(shape)};
}

void expect_reduction(const Site& site) {
  const std::optional<Op> combine = site.attributes().combine;
  if (!combine || kind(*combine) != OpKind::Reduction) site.fail("expected a reduction to combine");
  if (!accepts(*combine, site.type(0).dtype)) site.expected(0, "a dtype that has a {}", *combine);
}

Type scan_type(const Site& site) {
  only_axis(site);
  expect_reduction(site);
  return site.type(0);
}

Type hadamard_type(const Site& site) {
  const Type& x = site.type(0);
  const int64_t block = site.attributes().number;
  if (block < 2 || block > 64 || !std::has_single_bit(static_cast<uint64_t>(block)))
    site.fail("expected a block of 2, 4, 8, 16, 32 or 64");
  const int64_t length = x.rank() == 0 ? 0 : x.shape.back().constant().value_or(0);
  if (x.dtype != DType::F32 || length == 0 || length % block != 0)
    site.expected(0, "f32 rows of whole blocks of {}", block);
  return x;
}

Type scatter_type(const Site& site) {
  const Shape shape = index_shape(site, 2);
  site.expect_type(1, {site.type(0).dtype, shape}, 2);
  if (site.attributes().combine) expect_reduction(site);
  return site.type(0);
}

// The one size that the operands leave open.
sym::Expr claimed_length(const Site& site) {
  if (site.claimed().rank() == 0) site.fail("got {}, expected rank 1 or more", site.claimed());
  return claimed_shape(site).back();
}

Type repeat_type(const Site& site) {
  const Type& counts = site.type(0);
  if (counts.rank() != 1 || (counts.dtype != DType::Bool && counts.dtype != DType::I64)) {
    site.expected(0, "a vector of bool or i64");
  }
  return {DType::I64, {claimed_length(site)}};
}

Type argsort_type(const Site& site) {
  const Type& keys = site.type(0);
  if (keys.rank() < 2) site.expected(0, "rank 2 or more");
  if (!site.attributes().sizes.empty()) expect_sizes(site, 1);
  const sym::Expr count = claimed_length(site);
  if (sym::proves_lt(rows(keys), count)) site.expected(0, "{} rows or more", count);
  Type type{DType::I64, {keys.shape.begin(), keys.shape.end() - 1}};
  type.shape.back() = count;
  return type;
}

Type drop_axes(const Site& site) {
  const Type& x = site.type(0);
  const std::vector<int64_t>& axes = site.attributes().axes;
  Type type{x.dtype, {}};
  auto next = axes.begin();
  for (int64_t axis = 0; is_axis(axis, x); ++axis) {
    if (next != axes.end() && *next == axis) {
      ++next;
    } else {
      type.shape.push_back(x.shape[axis]);
    }
  }
  if (next != axes.end()) {
    site.fail("got axes [{}], expected ascending axes of {}", fmt::join(axes, ", "),
              site.describe(0));
  }
  return type;
}

// Operand i is a matrix with the dtype and batch axes of the first.
const Type& matrix(const Site& site, size_t i) {
  const Type& type = site.type(i);
  if (type.rank() < 2) site.expected(i, "rank 2 or more");
  site.expect_type(i, like(site.type(0), rows(type), columns(type)), 0);
  return type;
}

// Operand `codes` and the next, which stand for the `exact` one.
void check_fixed_point(const Site& site, size_t codes, const Type& exact) {
  const Type& given = site.type(codes);
  const Type& steps = site.type(codes + 1);
  if (given.dtype != DType::I16 || given.rank() != exact.rank()) site.expected(codes, "i16 codes");
  if (steps.dtype != DType::F32 || steps.rank() != exact.rank() || rows(steps) != rows(given))
    site.expected(codes + 1, "an f32 step for each group of {}", site.describe(codes));
  if (columns(steps) == 0 || !(columns(given) / columns(steps)).constant() ||
      columns(given) != columns(site.type(kLeftCodes))) {
    site.expected(codes, "whole groups, and as many as the other operand has");
  }
}

Type matmul_type(const Site& site) {
  const bool has_fixed_point = site.count() == kFixedPointOperands;
  if (!has_fixed_point) site.expect_count(2, 2);
  const Type& a = matrix(site, 0);
  const Type& b = matrix(site, 1);
  if (rows(b) != columns(a)) {
    site.expected(1, "{} rows to match the columns of {}", columns(a), site.describe(0));
  }
  if (has_fixed_point) {
    check_fixed_point(site, kLeftCodes, a);
    check_fixed_point(site, kRightCodes, b);
    site.expect_type(kLeastSpikes, site.type(kLeftCodes + 1), kLeftCodes + 1);
  }
  return like(a, rows(a), columns(b));
}

Type packed_matmul_type(const Site& site) {
  site.expect_count(kRowExperts, kRowExperts + 1);
  const bool is_stack = has_experts(site.count());
  site.expect_rank(0, 2, "rows and their steps");
  for (const size_t i : {kCodeWords, kGroupScales})
    site.expect_rank(i, is_stack ? 3 : 2, is_stack ? "stack of experts" : "rows");
  const Type& x = site.type(0);
  const Type& scales = site.type(kGroupScales);
  if (scales.dtype != DType::F32) site.expected(kGroupScales, "f32");
  if (is_stack) {
    site.expect_type(kRowExperts, {DType::I64, {rows(x)}}, 0);
    if (!sym::proves_lt(0, scales.shape[0])) site.expected(kGroupScales, "at least one expert");
  }
  const auto is_one_of = [](sym::Expr a, sym::Expr b, std::initializer_list<int> ratios) {
    return std::ranges::any_of(ratios, [&](int ratio) { return a == b * ratio; });
  };
  if (x.dtype != DType::F32 || columns(x).constant().value_or(0) == 0 ||
      columns(x) % kStepsPerCodeChunk != 0)
    site.expected(0, "f32 rows of whole chunks of {}", kStepsPerCodeChunk);
  if (!is_one_of(columns(x), rows(scales), {16, 32, 64}) || columns(scales) % kPackedWidth != 0)
    site.expected(kGroupScales, "groups of 16, 32 or 64, and whole panels of {}", kPackedWidth);
  site.expect_type(kGroupOffsets, scales, kGroupScales);
  const sym::Expr words = rows(site.type(kCodeWords));
  site.expect_type(kCodeWords, {DType::I32, like(scales, words, columns(scales)).shape},
                   kGroupScales);
  if (!is_one_of(words, columns(x) / kStepsPerCodeChunk, {4, 5, 6, 8}))
    site.expected(kCodeWords, "codes of 4, 5, 6 or 8 bits");
  return like(x, rows(x), columns(scales));
}

Type paged_attention_type(const Site& site) {
  site.expect_count(kPagedBias, kPagedBias + 1);
  for (const size_t i : {0, 1, 2}) site.expect_rank(i, 4, "heads, pages and features");
  site.expect_rank(kPageTable, 2, "sequences and their pages");
  const Shape& q = site.type(0).shape;
  const Shape& v = site.type(2).shape;
  const Shape& table = site.type(kPageTable).shape;
  const auto is_fixed = [](sym::Expr size) { return size.constant().value_or(0) > 0; };
  if (site.type(0).dtype != DType::F32 || !is_fixed(q[2]) || !is_fixed(q[3]) || !is_fixed(v[3]))
    site.expected(0, "f32, with groups and features of fixed sizes");
  if (site.attributes().number < kCrossAttention) site.fail("got a negative window");
  site.expect_type(1, {DType::F32, {q[0], v[1], q[3], kPageLength}}, 0);
  site.expect_type(2, {DType::F32, {q[0], v[1], kPageLength, v[3]}}, 0);
  site.expect_type(3, {DType::F32, {}}, 0);
  site.expect_type(kSequenceStarts, {DType::I64, {table[0] + 1}}, kPageTable);
  site.expect_type(kSequenceLengths, {DType::I64, {table[0]}}, kPageTable);
  site.expect_type(kPageTable, {DType::I64, table}, kSequenceStarts);
  if (site.count() > kPagedBias)
    site.expect_type(kPagedBias, {DType::F32, {q[0], q[1], q[2], table[1] * kPageLength}}, 0);
  return {DType::F32, {q[0], q[1], q[2], v[3]}};
}

Type attention_type(const Site& site) {
  const bool ragged = site.attributes().ragged;
  site.expect_count(ragged ? kBias + 2 : kBias, kBias + (ragged ? 3 : 2));
  const Type& q = matrix(site, 0);
  if (!is_float(q.dtype)) site.expected(0, "floats");
  const Type& k = matrix(site, 1);
  const Type& v = matrix(site, 2);
  site.expect_type(1, like(q, rows(k), columns(q)), 0);
  site.expect_type(2, like(q, rows(k), columns(v)), 1);
  site.expect_type(3, {compute_type(q.dtype), {}}, 0);
  Shape scores = like(q, rows(q), rows(k)).shape;
  if (ragged) {
    site.expect_type(1, q, 0);
    site.expect_rank(kBias, q.rank() + 1, "queries");
    const Type& bias = site.type(kBias);
    scores = like(q, columns(bias), columns(bias)).shape;
    scores.insert(scores.begin(), bias.shape[0]);
    site.expect_type(site.count() - 1, {DType::I64, {scores[0] + 1}}, kBias);
  }
  for (size_t i = kBias; i < site.count() - (ragged ? 1 : 0); ++i)
    site.expect_type(i, {compute_type(q.dtype), scores}, 0);
  return like(q, rows(q), columns(v));
}

Type attention_gradient_type(const Site& site) {
  site.expect_count(kBias + 1, kBias + 2);
  const Type& q = matrix(site, 0);
  const Type& k = matrix(site, 1);
  site.expect_type(1, like(q, rows(k), columns(q)), 0);
  site.expect_type(2, k, 1);
  site.expect_type(3, {compute_type(q.dtype), {}}, 0);
  if (site.count() > kBias + 1)
    site.expect_type(kBias, {compute_type(q.dtype), like(q, rows(q), rows(k)).shape}, 0);
  site.expect_type(site.count() - 1, q, 0);
  return like(q, rows(q) + 2 * rows(k), columns(q));
}

Type convolve_type(const Site& site) {
  const Type& x = site.type(0);
  if (x.rank() <= kFirstSpatialAxis) site.expected(0, "rank {} or more", kFirstSpatialAxis + 1);
  const auto spatial = static_cast<ptrdiff_t>(x.rank() - kFirstSpatialAxis);
  expect_sizes(site, 3 * spatial);
  site.expect_rank(1, x.rank(), "input");
  Type weight{x.dtype, site.type(1).shape};
  weight.shape[0] = x.shape[1];
  weight.shape[2] = x.shape[2];
  site.expect_type(1, weight, 0);

  const Shape& claimed = claimed_shape(site);
  if (std::ssize(claimed) < spatial) site.fail("{} has too few axes", site.claimed());
  Type type{x.dtype, {x.shape[0], x.shape[1], weight.shape[1]}};
  type.shape.insert(type.shape.end(), claimed.end() - spatial, claimed.end());
  return type;
}

Type winograd_type(const Site& site) {
  const Winograd* form = find_winograd(site.attributes().number);
  if (form == nullptr) site.fail("there are no tiles with a side of {}", site.attributes().number);
  const Type& x = site.type(0);
  if (x.rank() != 4) site.expected(0, "rank 4");
  if (site.type(1).rank() != 2) site.expected(1, "rank 2");
  const sym::Expr filters = site.type(1).shape[1];
  site.expect_type(1, {x.dtype, {form->places() * x.shape[3], filters}}, 0);
  site.expect_type(2, {x.dtype, {Winograd::kTaps * Winograd::kTaps * x.shape[3], filters}}, 1);
  const int lost = Winograd::kTaps - 1;
  return {x.dtype, {x.shape[0], x.shape[1] - lost, x.shape[2] - lost, filters}};
}

struct DTypeSet {
  std::string_view description;
  bool (*contains)(DType);
};

constexpr DTypeSet kAny{"any dtype", [](DType) { return true; }};
constexpr DTypeSet kKnown{"a known dtype", [](DType t) { return t != DType::Opaque; }};
constexpr DTypeSet kOrdered{"numbers or bool",
                            [](DType t) { return t != DType::Opaque && !is_float8(t); }};
constexpr DTypeSet kCodes{"numbers or 8-bit floats",
                          [](DType t) { return t != DType::Opaque && t != DType::Bool; }};
constexpr DTypeSet kNumbers{"numbers", [](DType t) { return is_integer(t) || is_float(t); }};
constexpr DTypeSet kBits{"integers or bool",
                         [](DType t) { return is_integer(t) || t == DType::Bool; }};
constexpr DTypeSet kIntegers{"integers", is_integer};
constexpr DTypeSet kLongs{"i64", [](DType t) { return t == DType::I64; }};
constexpr DTypeSet kFloats{"floats", is_float};

struct Signature {
  size_t inputs;
  Type (*rule)(const Site&);
  DTypeSet dtypes;
};

constexpr auto kSignatures = std::to_array<Signature>({
#define FW_OP(name, text, inputs, op_kind, rule, dtypes) {inputs, rule, k##dtypes},
#include "graph/ops.inc"
#undef FW_OP
});

const Signature& signature(Op op) { return kSignatures.at(static_cast<size_t>(op)); }

}  // namespace

Type laid_out_type(const Site& site) {
  const Type& type = site.claimed();
  const Strides& strides = site.attributes().strides;
  if (type.dtype == DType::Opaque && type.rank() != 0) site.fail("an opaque value has no shape");
  if (strides.size() != type.rank()) {
    site.fail("got strides [{}], expected one for each axis of {}", fmt::join(strides, ", "), type);
  }
  return {type.dtype, claimed_shape(site)};
}

bool accepts(Op op, DType dtype) { return signature(op).dtypes.contains(dtype); }

Type infer_type(const Graph& graph, const Node& node) {
  const Site site(graph, node);
  const auto& [inputs, rule, dtypes] = signature(node.op);
  if (inputs != kMany && site.count() != inputs) {
    site.fail("got {} operands, expected {}", site.count(), inputs);
  }
  for (const Value operand : node.operands) {
    if (operand >= graph.nodes.size()) site.fail("%{} is not defined", operand);
  }
  for (size_t i = 0; i < site.count(); ++i) {
    if (is_statement(site.operand(i).op) && node.op != Op::Result) site.expected(i, "a tensor");
    if (!dtypes.contains(site.type(i).dtype)) site.expected(i, "{}", dtypes.description);
  }
  Type type = rule(site);
  if (type.rank() > kMostAxes)
    site.fail("got {} axes, expected at most {}", type.rank(), kMostAxes);
  if (!dtypes.contains(type.dtype)) site.fail("got {}, expected {}", type, dtypes.description);
  return type;
}

void check_type(const Graph& graph, const Node& node) {
  const Type type = infer_type(graph, node);
  if (type != node.type) Site(graph, node).fail("the result is {}, not {}", type, node.type);
}

}  // namespace fw::graph
