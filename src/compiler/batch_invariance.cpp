#include "compiler/batch_invariance.h"

#include <algorithm>

namespace fw::compiler {

// A float decoder keeps its matrix unit, which reads a prompt several times as fast and changes
// only the last bits. Where activations are rounded to integers, a last bit can change a code.
bool is_batch_invariant(const graph::Graph& graph, const target::Target& target) {
  using enum graph::Op;
  const auto attends_to_slots = [](const graph::Node& node) { return node.op == PagedAttention; };
  const auto multiplies_codes = [](const graph::Node& node) {
    return node.op == PackedMatmul || (node.op == Matmul && is_integer(node.type.dtype));
  };
  return std::ranges::any_of(graph.nodes, attends_to_slots) &&
         (!target.has_matrix_unit || std::ranges::any_of(graph.nodes, multiplies_codes));
}

}  // namespace fw::compiler
