#include "planted_fault.h"

#include <mutex>
#include <optional>
#include <utility>

#include "passes/rewriter.h"

namespace fw::test {
namespace {

std::mutex mutex;
std::string faulty_stage;
std::optional<graph::Op> faulty_op;

}  // namespace

void plant_fault(std::string stage, std::string_view op) {
  const std::scoped_lock lock(mutex);
  faulty_stage = std::move(stage);
  faulty_op = graph::parse_op(op);
}

void apply_planted_fault(graph::Graph& graph, std::string_view stage) {
  const std::scoped_lock lock(mutex);
  if (!faulty_op || faulty_stage != stage) return;
  passes::Rewriter out(graph);
  out.run([&](graph::Value /*original*/, const graph::Node& node) -> std::optional<graph::Value> {
    if (node.op != faulty_op) return std::nullopt;
    return out.elementwise(graph::Op::Neg, {out.add(node)});
  });
}

}  // namespace fw::test
