#include "graph/graph.h"

#include <algorithm>

#include "base/format.h"

namespace fw::graph {
namespace {

void for_each_list(auto& node, const auto& visit) {
  visit(node.type.shape);
  visit(node.attributes.sizes);
  visit(node.attributes.strides);
  for (auto& strides : node.attributes.operand_strides) visit(strides);
}

}  // namespace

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
  for_each_list(node, [&](const Shape& sizes) { std::ranges::for_each(sizes, visit); });
  for (const sym::Expr symbol : symbols(node.attributes.condition)) visit(symbol);
}

void replace_sizes(Node& node, const std::function<sym::Expr(sym::Expr)>& replace) {
  for_each_list(node, [&](Shape& sizes) { std::ranges::transform(sizes, sizes.begin(), replace); });
  node.attributes.condition = map_subjects(node.attributes.condition, replace);
}

void replace_output_sizes(Graph& graph, const std::function<sym::Expr(sym::Expr)>& replace) {
  for (sym::Expr& size : graph.size_outputs) size = replace(size);
  for (Output& output : graph.outputs) {
    for (sym::Expr& stride : output.strides) stride = replace(stride);
  }
}

std::vector<Sliding> slidings_of(const Attributes& attributes) {
  const std::vector<sym::Expr>& sizes = attributes.sizes;
  std::vector<Sliding> slidings;
  for (size_t i = 0; i + 1 < sizes.size(); i += 3) {
    slidings.push_back({sizes[i], sizes[i + 1], i + 2 < sizes.size() ? sizes[i + 2] : 0});
  }
  return slidings;
}

sym::Expr first_rank(const Node& argsort) {
  return argsort.attributes.sizes.empty() ? 0 : argsort.attributes.sizes.front();
}

bool is_kept(const Node& node) { return node.op == Op::Copy && node.attributes.text == kKept; }

size_t count_masks(const Node& attention) {
  return attention.operands.size() - kBias - (attention.attributes.ragged ? 1 : 0);
}

bool share_an_operand(const Node& a, const Node& b) {
  return a.operands[0] == b.operands[0] || a.operands[1] == b.operands[1];
}

std::string blame(const Node& node) {
  const bool named = node.location && !node.location->op.empty();
  return named ? node.location->op : std::string(to_string(node.op));
}

std::string expectation(const Node& node, const std::string& wanted) {
  const std::string& reason = node.attributes.text;
  return fmt::format("{}: {}{}expected {}", blame(node), reason, reason.empty() ? "" : ": ",
                     wanted);
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const Value operand : node.operands) ++uses[operand];
  }
  for (const Output& output : graph.outputs) ++uses[output.value];
  for (const Write& write : graph.writes) ++uses[write.value];
  return uses;
}

std::vector<sym::Expr> backed_symbols(const Graph& graph) {
  std::vector<sym::Expr> found;
  const auto note = [&](sym::Expr e) {
    if (e.kind() == sym::Kind::Symbol && std::ranges::count(found, e) == 0) found.push_back(e);
  };
  std::ranges::for_each(graph.size_inputs, note);
  for (const Value input : graph.inputs) {
    for (const sym::Expr size : graph[input].type.shape) {
      if (const auto affine = as_affine(size)) note(affine->symbol);
    }
    std::ranges::for_each(graph[input].attributes.strides, note);
  }
  return found;
}

std::vector<sym::Expr> unbacked_symbols(const Graph& graph) {
  std::vector<sym::Expr> found;
  for (const Node& node : graph.nodes) {
    found.insert(found.end(), node.attributes.binds.begin(), node.attributes.binds.end());
  }
  return found;
}

}  // namespace fw::graph
