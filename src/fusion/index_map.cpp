#include "fusion/index_map.h"

#include <span>
#include <utility>

#include "base/error.h"
#include "base/format.h"

namespace fw::fusion {
namespace {

using sym::Expr;
using Sizes = std::span<const Expr>;

// The fewest leading axes of each shape that hold the same number of elements. A reshape moves
// elements only within such runs, and treating them apart keeps the other axes free of divisions.
std::pair<size_t, size_t> matching_runs(Sizes from, Sizes to) {
  if (!from.empty() && from.front() == 1) return {1, 0};
  if (!to.empty() && to.front() == 1) return {0, 1};
  for (size_t i = 1; i <= from.size(); ++i) {
    const Expr elements = sym::product(from.first(i));
    for (size_t j = 1; j <= to.size(); ++j) {
      if (elements == sym::product(to.first(j))) return {i, j};
    }
  }
  return {from.size(), to.size()};
}

}  // namespace

Index reshape_index(const Index& index, const graph::Shape& from, const graph::Shape& to) {
  Index result(to.size());
  for (size_t source = 0, target = 0; source < from.size() || target < to.size();) {
    const auto [taken, given] =
        matching_runs(Sizes(from).subspan(source), Sizes(to).subspan(target));
    Expr flat = 0;
    for (size_t axis = source; axis < source + taken; ++axis) {
      flat = flat * from[axis] + (from[axis] == 1 ? 0 : index[axis]);
    }
    flat = sym::join_digits(flat);
    for (size_t axis = target + given; axis-- > target;) {
      result[axis] = axis == target ? flat : flat % to[axis];
      flat = flat / to[axis];
    }
    source += taken;
    target += given;
  }
  return result;
}

Index operand_index(const graph::Graph& graph, const graph::Node& view, const Index& index) {
  const graph::Shape& shape = graph[view.operands.front()].type.shape;
  if (view.op == graph::Op::Reshape) return reshape_index(index, view.type.shape, shape);

  const graph::Attributes& attributes = view.attributes;
  Index result(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (view.op == graph::Op::Broadcast) {
      result[axis] = shape[axis] == 1 ? 0 : index[axis];
    } else if (view.op == graph::Op::Permute) {
      result[attributes.axes[axis]] = index[axis];
    } else if (view.op == graph::Op::Slice) {
      result[axis] = attributes.sizes[axis] + index[axis] * attributes.steps[axis];
    } else if (view.op == graph::Op::Windows) {
      result[axis] = std::cmp_equal(axis, attributes.axes[0])
                         ? slidings_of(attributes)[0].position(index[axis], index.back())
                         : index[axis];
    } else {
      throw InternalError(fmt::format("{} has no index map", view.op));
    }
  }
  return result;
}

graph::Strides dense_strides(const graph::Shape& shape, const std::vector<size_t>& order) {
  graph::Strides strides(shape.size());
  sym::Expr stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = stride * shape[order[i]];
  }
  return strides;
}

Expr offset_of(const Index& index, const graph::Strides& strides) {
  Expr offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset = offset + index[axis] * strides[axis];
  return sym::join_digits(offset);
}

}  // namespace fw::fusion
