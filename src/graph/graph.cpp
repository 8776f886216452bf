#include "graph/graph.h"

#include <algorithm>

#include "base/format.h"

namespace fw::graph {

Strides contiguous_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

bool Type::is_static() const {
  return std::ranges::all_of(shape, [](sym::Expr size) { return size.constant().has_value(); });
}

std::string to_string(const Type& type) {
  if (type == Type{}) return "opaque";
  return fmt::format("{}[{}]", type.dtype, fmt::join(type.shape, ", "));
}

void for_each_size(const Node& node, const std::function<void(sym::Expr)>& visit) {
  const auto visit_all = [&](const std::vector<sym::Expr>& sizes) {
    for (const sym::Expr size : sizes) visit(size);
  };
  visit_all(node.type.shape);
  visit_all(node.attributes.sizes);
  visit_all(node.attributes.strides);
  for (const Strides& strides : node.attributes.operand_strides) visit_all(strides);
}

}  // namespace fw::graph
