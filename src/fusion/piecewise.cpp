#include "fusion/piecewise.h"

#include <algorithm>
#include <span>

namespace fw::fusion {
namespace {

using graph::Node;
using graph::Op;
using graph::Value;

// Each piece is a branch in the kernel.
constexpr size_t kMostPieces = 4;
constexpr int64_t kThin = 3;

// Some piece is only a few elements of each row, as in a padding or in pairs of real and imaginary
// parts. A kernel of its own would scatter them over every cache line of the result.
bool has_thin_piece(const graph::Graph& graph, const Node& concat) {
  return std::ranges::any_of(concat.operands, [&](Value piece) {
    const std::span shape(graph[piece].type.shape);
    const auto axis = concat.attributes.axes.front();
    return sym::proves_le(sym::product(shape.subspan(axis)), kThin) &&
           sym::product(shape.first(axis)) != 1;
  });
}

bool is_one_to_one_view(Op op) { return op == Op::Slice || op == Op::Permute || op == Op::Reshape; }

}  // namespace

std::vector<bool> find_piecewise(const graph::Graph& graph) {
  const size_t count = graph.nodes.size();
  std::vector<bool> piecewise(count);
  std::vector<bool> needs_memory(count);
  std::vector<bool> is_updated(count);  // in place, where unchanged pieces cost nothing
  for (const graph::Output& output : graph.outputs)
    needs_memory[output.value] = graph[output.value].op != Op::Slice;
  for (const graph::Write& write : graph.writes) is_updated[write.value] = true;

  for (Value value = count; value-- > 0;) {
    const Node& node = graph[value];
    const bool is_concat = node.op == Op::Concat;
    piecewise[value] = is_concat && node.operands.size() <= kMostPieces && !is_updated[value] &&
                       (!needs_memory[value] || has_thin_piece(graph, node));
    if (node.op == Op::Scatter) is_updated[node.operands.front()] = true;
    for (const Value operand : node.operands) {
      const bool passes_on = is_concat || is_one_to_one_view(node.op);
      if (passes_on && is_updated[value]) is_updated[operand] = true;
      const bool streams = is_concat
                               ? piecewise[value] || graph[operand].op == Op::Slice
                               : is_elementwise(node.op) || (passes_on && !needs_memory[value]);
      if (!streams) needs_memory[operand] = true;
    }
  }
  return piecewise;
}

}  // namespace fw::fusion
