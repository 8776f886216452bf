#include "passes/concats.h"

#include <algorithm>
#include <utility>

#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Node;
using graph::Op;
using graph::Value;
using sym::Expr;

// A chain of concatenations would otherwise take quadratic time to flatten.
constexpr size_t kMostPieces = 256;
// More addends than this make a long kernel, and a reduction is as good.
constexpr size_t kMostAddends = 32;

Value join(Rewriter& out, std::vector<Value> pieces, int64_t axis) {
  return pieces.size() == 1 ? pieces[0] : out.concat(std::move(pieces), axis);
}

bool continues(const Node& first, const Node& second, int64_t axis) {
  if (first.op != Op::Slice || second.op != Op::Slice || first.operands != second.operands)
    return false;
  graph::Attributes next = first.attributes;
  next.sizes[axis] = next.sizes[axis] + first.type.shape[axis] * next.steps[axis];
  return next == second.attributes;
}

// The part of one piece that a slice reads.
struct Part {
  Value piece;
  Expr start;
  Expr length;
};

// The pieces that a slice reads. Null if the sizes do not settle where its ends fall.
std::optional<std::vector<Part>> parts_read(const Node& slice, const Rewriter& out) {
  const Node& whole = out[slice.operands[0]];
  const int64_t axis = whole.attributes.axes[0];
  if (slice.attributes.steps[axis] != 1) return std::nullopt;
  const Expr begin = slice.attributes.sizes[axis];
  const Expr end = begin + slice.type.shape[axis];

  std::vector<Part> parts;
  Expr covered = 0;
  Expr high = 0;
  for (const Value piece : whole.operands) {
    const Expr low = std::exchange(high, high + out.type(piece).shape[axis]);
    if (sym::proves_le(end, low) || sym::proves_le(high, begin)) continue;
    const Expr first = sym::max(begin, low);
    const Expr last = sym::min(end, high);
    if (!sym::proves_le(first, last)) return std::nullopt;
    parts.push_back({piece, first - low, last - first});
    covered = covered + last - first;
  }
  return !parts.empty() && covered == end - begin ? std::optional(parts) : std::nullopt;
}

std::optional<Value> narrow(const Node& slice, Rewriter& out, bool drops_padding) {
  const Node whole = out[slice.operands[0]];
  const auto parts = parts_read(slice, out);
  if (!parts || parts->size() == whole.operands.size()) return std::nullopt;
  if (parts->size() > 1 && out.is_shared(slice.operands[0])) return std::nullopt;
  const auto is_kept_or_padding = [&](Value piece) {
    return std::ranges::count(*parts, piece, &Part::piece) > 0 || splat_of(out.graph(), piece);
  };
  if (std::ranges::all_of(whole.operands, is_kept_or_padding) != drops_padding) return std::nullopt;

  const int64_t axis = whole.attributes.axes[0];
  std::vector<Value> pieces;
  for (const auto& [piece, start, length] : *parts) {
    Node part = slice;
    part.operands = {piece};
    part.attributes.sizes[axis] = start;
    part.type.shape[axis] = length;
    pieces.push_back(out.add(std::move(part)));
  }
  return join(out, std::move(pieces), axis);
}

}  // namespace

std::optional<Value> drop_empty_pieces(const Node& root, Rewriter& out) {
  const int64_t axis = root.attributes.axes[0];
  std::vector<Value> pieces = root.operands;
  std::erase_if(pieces, [&](Value piece) { return out.type(piece).shape[axis] == 0; });
  if (pieces.empty()) return root.operands[0];
  if (pieces.size() > 1 && pieces == root.operands) return std::nullopt;
  return join(out, std::move(pieces), axis);
}

std::optional<Value> flatten_pieces(const Node& root, Rewriter& out) {
  std::vector<Value> pieces;
  for (const Value piece : root.operands) {
    const Node& inner = out[piece];
    if (inner.op == Op::Concat && inner.attributes == root.attributes && !out.is_shared(piece) &&
        inner.operands.size() < kMostPieces) {
      pieces.insert(pieces.end(), inner.operands.begin(), inner.operands.end());
    } else {
      pieces.push_back(piece);
    }
  }
  if (pieces == root.operands) return std::nullopt;
  return out.concat(std::move(pieces), root.attributes.axes[0]);
}

std::optional<Value> join_adjacent_slices(const Node& root, Rewriter& out) {
  const int64_t axis = root.attributes.axes[0];
  std::vector<Value> pieces;
  for (const Value piece : root.operands) {
    if (pieces.empty() || !continues(out[pieces.back()], out[piece], axis)) {
      pieces.push_back(piece);
      continue;
    }
    Node joined = out[pieces.back()];
    joined.type.shape[axis] = joined.type.shape[axis] + out.type(piece).shape[axis];
    pieces.back() = out.add(std::move(joined));
  }
  if (pieces == root.operands) return std::nullopt;
  return join(out, std::move(pieces), axis);
}

std::optional<Value> slice_off_padding(const Node& root, Rewriter& out) {
  return narrow(root, out, true);
}

std::optional<Value> slice_pieces(const Node& root, Rewriter& out) {
  return narrow(root, out, false);
}

std::optional<Value> add_pieces(const Node& root, Rewriter& out) {
  const bool casts = out[root.operands[0]].op == Op::Cast;
  const Node stack = out[casts ? out[root.operands[0]].operands[0] : root.operands[0]];
  const DType dtype = root.type.dtype;
  const auto is_layer = [&](Value piece) {
    return out.type(piece).shape[stack.attributes.axes[0]] == 1;
  };
  if (root.attributes.axes != stack.attributes.axes || compute_type(dtype) != dtype ||
      stack.operands.size() > kMostAddends || !std::ranges::all_of(stack.operands, is_layer)) {
    return std::nullopt;
  }
  Value total = splat(out, element_for(0, dtype).value(), root.type.shape);
  for (const Value piece : stack.operands) {
    const Value addend = out.reshape(piece, root.type.shape);
    total = out.elementwise(Op::Add, {total, casts ? out.cast(addend, dtype) : addend});
  }
  return total;
}

}  // namespace fw::passes
