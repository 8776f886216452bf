#include "interp/interpreter.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "interp/contraction.h"
#include "interp/elementwise.h"
#include "interp/movement.h"

namespace fw::interp {
namespace {

using graph::Node;
using graph::Op;

std::string blame(const Node& node, std::string_view message) {
  const bool named = node.location && !node.location->op.empty();
  return fmt::format("{}: {}{}", named ? node.location->op : to_string(node.op), message,
                     at_line(node.location));
}

void map(Tensor& result, Op op, Operands operands) {
  std::vector<Scalar> elements;
  const int64_t size = result.size();
  for (int64_t i = 0; i < size; ++i) {
    elements.clear();
    for (const Tensor* operand : operands) elements.push_back((*operand)[i]);
    result.set(i, apply(op, result.dtype, elements));
  }
}

void iota(Tensor& result) {
  for (int64_t i = 0; i < result.shape[0]; ++i) result.set(i, Scalar::from_bits(DType::I64, i));
}

void compute(Tensor& result, const Node& node, Operands x, const Symbols& symbols) {
  const graph::Attributes& a = node.attributes;
  const std::vector<int64_t> sizes = evaluate(a.sizes, symbols);
  switch (node.op) {
    case Op::Constant: result.data = a.data; break;
    case Op::Size: result.set(0, Scalar::from_bits(DType::I64, sizes[0])); break;
    case Op::Iota: iota(result); break;
    case Op::Reshape: reshape(result, *x[0]); break;
    case Op::Broadcast: broadcast(result, *x[0]); break;
    case Op::Permute: permute(result, *x[0], a.axes); break;
    case Op::Slice: slice(result, *x[0], sizes, a.steps); break;
    case Op::Concat: concat(result, x, a.axes[0]); break;
    case Op::Gather: gather(result, *x[0], x.subspan(1), a); break;
    case Op::Sum: reduce(result, *x[0], a.axes, Op::Add); break;
    case Op::Prod: reduce(result, *x[0], a.axes, Op::Mul); break;
    case Op::ReduceMax: reduce(result, *x[0], a.axes, Op::Max); break;
    case Op::ReduceMin: reduce(result, *x[0], a.axes, Op::Min); break;
    case Op::Matmul: matmul(result, *x[0], *x[1]); break;
    case Op::Attention: attention(result, x, a.causal); break;
    case Op::Input:
    case Op::HostCall:
    case Op::Result: throw InternalError(blame(node, "only the host knows its value"));
    // A new op cannot hide here: the switch in apply() lists every one.
    default: map(result, node.op, x);
  }
}

// A tensor from outside, once it is known to have the node's type.
Tensor admit(Tensor tensor, const Node& node, const Symbols& symbols) {
  const Shape shape = evaluate(node.type.shape, symbols);
  if (node.type.dtype != DType::Opaque &&
      (tensor.dtype != node.type.dtype || tensor.shape != shape)) {
    throw InvalidInput(blame(node, fmt::format("got {}{}, expected {}{}", tensor.dtype,
                                               tensor.shape, node.type.dtype, shape)));
  }
  return tensor;
}

std::vector<Tensor> call_host(const Host& host, const Node& node, Operands operands,
                              Symbols& symbols) {
  if (!host) throw Unsupported(blame(node, "there is no host to call"));
  const graph::Attributes& a = node.attributes;
  HostResults results = host(a.number, operands, evaluate(a.sizes, symbols));
  for (size_t i = 0; i < a.binds.size(); ++i) symbols.emplace(a.binds[i], results.binds.at(i));
  return std::move(results.tensors);
}

}  // namespace

std::vector<int64_t> evaluate(std::span<const sym::Expr> sizes, const Symbols& symbols) {
  std::vector<int64_t> values;
  for (const sym::Expr size : sizes) values.push_back(sym::evaluate(size, symbols));
  return values;
}

Tensor evaluate(const Node& node, Operands operands, const Symbols& symbols) {
  try {
    Tensor result = Tensor::zeros(node.type.dtype, evaluate(node.type.shape, symbols));
    compute(result, node, operands, symbols);
    return result;
  } catch (const IndexError& error) {
    throw IndexError(blame(node, error.what()));
  } catch (const InvalidInput& error) {
    throw InvalidInput(blame(node, error.what()));
  }
}

Results run(const graph::Graph& graph, std::vector<Tensor> inputs, Symbols symbols,
            const Host& host) {
  if (inputs.size() != graph.inputs.size()) {
    throw InvalidInput(
        fmt::format("got {} inputs, expected {}", inputs.size(), graph.inputs.size()));
  }
  std::vector<Tensor> values(graph.nodes.size());
  std::unordered_map<graph::Value, std::vector<Tensor>> returned;
  auto next_input = inputs.begin();
  for (graph::Value value = 0; value < values.size(); ++value) {
    const Node& node = graph[value];
    std::vector<const Tensor*> operands;
    operands.reserve(node.operands.size());
    for (const graph::Value operand : node.operands) operands.push_back(&values[operand]);

    if (node.op == Op::Input) {
      values[value] = admit(std::move(*next_input++), node, symbols);
    } else if (node.op == Op::HostCall) {
      returned[value] = call_host(host, node, operands, symbols);
    } else if (node.op == Op::Result) {
      values[value] = admit(returned[node.operands[0]].at(node.attributes.number), node, symbols);
    } else {
      values[value] = evaluate(node, operands, symbols);
    }
  }

  Results results{.size_outputs = evaluate(graph.size_outputs, symbols)};
  for (const graph::Output& output : graph.outputs) results.outputs.push_back(values[output.value]);
  for (const graph::Value input : graph.inputs) {
    const auto write = std::ranges::find(graph.writes, input, &graph::Write::input);
    results.inputs.push_back(values[write == graph.writes.end() ? input : write->value]);
  }
  return results;
}

}  // namespace fw::interp
