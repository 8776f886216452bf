#include "passes/fold_padding.h"

#include <algorithm>
#include <optional>
#include <span>

#include "passes/inspect.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

struct Padded {
  Value inside = 0;
  size_t axis = 0;  // among the spatial ones
  sym::Expr before;
};

// Null unless the image is one piece between zeros, along one of its `spatial` last axes.
std::optional<Padded> as_padded(const Graph& graph, Value image, size_t spatial) {
  const Node& concat = graph[under_reshapes(graph, image)];
  if (concat.op != Op::Concat || concat.type.rank() < spatial) return std::nullopt;
  const auto pixels = [&](const Node& x) { return std::span(x.type.shape).last(spatial); };
  const auto axis = static_cast<size_t>(concat.attributes.axes.front());
  if (axis + spatial < concat.type.rank() ||
      !std::ranges::equal(pixels(concat), pixels(graph[image])))
    return std::nullopt;

  const auto is_content = [&](Value piece) {
    return splat_of(graph, piece) != graph::Scalar::from_bits(concat.type.dtype, 0);
  };
  if (std::ranges::count_if(concat.operands, is_content) != 1) return std::nullopt;
  Padded padded{.axis = axis + spatial - concat.type.rank()};
  for (const Value piece : concat.operands) {
    padded.inside = piece;
    if (is_content(piece)) break;
    padded.before = padded.before + graph[piece].type.shape[axis];
  }
  return padded.before.constant() ? std::optional(padded) : std::nullopt;
}

}  // namespace

void fold_padding(Graph& graph, Journal& journal) {
  if (std::ranges::count(graph.nodes, Op::Convolve, &Node::op) == 0) return;
  Rewriter out(graph);
  out.run([&](Value /*original*/, const Node& node) -> std::optional<Value> {
    if (node.op != Op::Convolve) return std::nullopt;
    std::vector<graph::Sliding> slidings = slidings_of(node.attributes);
    Value x = node.operands[0];
    while (const auto padded = as_padded(out.graph(), x, slidings.size())) {
      slidings[padded->axis].padding = slidings[padded->axis].padding + padded->before;
      graph::Shape shape = out.type(x).shape;
      const graph::Shape& inside = out.type(padded->inside).shape;
      std::ranges::copy(std::span(inside).last(slidings.size()),
                        shape.begin() + graph::kFirstSpatialAxis);
      x = out.reshape(padded->inside, shape);
    }
    if (x == node.operands[0]) return std::nullopt;
    journal.note(kFoldPadding, node);
    return out.convolve(
        x, node.operands[1], slidings,
        {node.type.shape.begin() + graph::kFirstSpatialAxis, node.type.shape.end()});
  });
}

}  // namespace fw::passes
