#include "compiler/short_axes.h"

#include <algorithm>

namespace fw::compiler {
namespace {

// An axis of up to a vector counts only where it is innermost. Further out, it may be the length of
// a short text, which the next call will change.
constexpr int64_t kLongestShortAxis = 4;
constexpr int64_t kLongestInnerAxis = 16;
constexpr int64_t kFewestElements = 16384;

}  // namespace

sym::Map<sym::Expr> find_short_axes(const graph::Graph& graph, const Example& example) {
  sym::Map<sym::Expr> values;
  for (const sym::Expr symbol : backed_symbols(graph)) {
    if (const auto given = example.find(symbol.name()); given != example.end())
      values.emplace(symbol, given->second);
  }
  const auto is_large = [&](const graph::Node& node) {
    return sym::proves_le(kFewestElements, sym::substitute(node.type.elements(), values));
  };
  sym::Map<sym::Expr> found;
  const auto look_at = [&](const graph::Type& type, const graph::Strides& strides) {
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const auto value = values.find(type.shape[axis]);
      if (strides[axis] == 1 && value != values.end() && sym::proves_le(2, value->second) &&
          sym::proves_le(value->second, kLongestInnerAxis)) {
        found.insert(*value);
      }
    }
  };
  for (const graph::Value input : graph.inputs)
    look_at(graph[input].type, graph[input].attributes.strides);
  for (const graph::Output& output : graph.outputs)
    look_at(graph[output.value].type, output.strides);
  std::erase_if(found, [&](const auto& entry) {
    return std::ranges::none_of(graph.nodes, [&](const graph::Node& node) {
      const graph::Shape& shape = node.type.shape;
      if (shape.size() < 2 || std::ranges::count(shape, entry.first) == 0) return false;
      const bool is_short = sym::proves_le(entry.second, kLongestShortAxis);
      return (is_short || shape.back() == entry.first) && is_large(node);
    });
  });
  return found;
}

}  // namespace fw::compiler
