#include "interp/interpreter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "interp/contraction.h"
#include "interp/elementwise.h"
#include "interp/irregular.h"
#include "interp/language.h"
#include "interp/movement.h"
#include "interp/shapes.h"

namespace fw::interp {
namespace {

using graph::Node;
using graph::Op;

std::string blame(const Node& node, std::string_view message) {
  return fmt::format("{}: {}{}", blame(node), message, at_line(node.location));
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

void fill(Tensor& result, const Node& node, Operands x, const Symbols& symbols) {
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
    case Op::Windows: windows(result, *x[0], a.axes[0], sizes[0], sizes[1]); break;
    case Op::Concat: concat(result, x, a.axes[0]); break;
    case Op::Gather: gather(result, *x[0], x.subspan(1), a); break;
    case Op::Sum:
    case Op::Prod:
    case Op::ReduceMax:
    case Op::ReduceMin: reduce_axes(result, *x[0], a.axes, node.op); break;
    case Op::Scan: scan(result, *x[0], a.axes[0], a.combine.value()); break;
    case Op::Convolve: convolve(result, *x[0], *x[1], sizes); break;
    case Op::Winograd: winograd(result, *x[0], *x[2]); break;
    case Op::Hadamard: hadamard(result, *x[0], a.number); break;
    case Op::Matmul: matmul(result, *x[0], *x[1]); break;
    case Op::PackedMatmul: packed_matmul(result, x, a.number == 1); break;
    case Op::PagedAttention: paged_attention(result, x, a.number); break;
    case Op::Attention: attention(result, x, a); break;
    case Op::Scatter: scatter(result, *x[0], *x[1], x.subspan(2), a); break;
    case Op::Repeat: repeat(result, *x[0]); break;
    case Op::Argsort: argsort(result, *x[0], sizes.empty() ? 0 : sizes[0]); break;
    case Op::AttentionGradient: attention_gradient(result, x, a.causal); break;
    // A new op cannot hide here: the switch in apply() lists every one.
    default: map(result, node.op, x);
  }
}

void check_bounds(const Node& node, sym::Expr symbol, int64_t value) {
  if (bounds(symbol).contains(value)) return;
  throw InvalidInput(
      blame(node, fmt::format("expected {}, but {} is {}", to_string(bounds(symbol), symbol.name()),
                              symbol, value)));
}

Symbols symbols_of(const graph::Graph& region, std::span<const int64_t> sizes) {
  Symbols symbols;
  for (size_t i = 0; i < sizes.size(); ++i) symbols.emplace(region.size_inputs[i], sizes[i]);
  return symbols;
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
    fill(result, node, operands, symbols);
    return result;
  } catch (const IndexError& error) {
    throw IndexError(blame(node, error.what()));
  } catch (const InvalidInput& error) {
    throw InvalidInput(blame(node, error.what()));
  }
}

Interpreter::Interpreter(const graph::Graph& graph, std::vector<Tensor> inputs, Symbols symbols,
                         Host host)
    : Walk(graph), symbols_(std::move(symbols)), host_(std::move(host)) {
  set_inputs(std::move(inputs));
}

Tensor Interpreter::compute(graph::Value value) {
  const Node& node = graph()[value];
  std::vector<const Tensor*> operands;
  operands.reserve(node.operands.size());
  for (const graph::Value operand : node.operands) operands.push_back(&(*this)[operand]);

  if (node.op == Op::Check) {
    require(node, node.attributes.condition);
  } else if (node.op == Op::Bind) {
    bind(node, {{(*operands[0])[0].integer()}});
  } else if (kind(node.op) == graph::OpKind::Call) {
    HostResults results = call(node, operands);
    bind(node, results.binds);
    returned_[value] = std::move(results.tensors);
  } else if (node.op == Op::Result) {
    const std::vector<Tensor>& tensors = returned_[node.operands[0]];
    if (std::cmp_less_equal(tensors.size(), node.attributes.number)) {
      throw InvalidInput(blame(node, "its call has not returned it"));
    }
    admit(value, tensors[node.attributes.number]);
    return tensors[node.attributes.number];
  } else {
    return evaluate(node, operands, symbols_);
  }
  return {};
}

void Interpreter::admit(graph::Value value, const Tensor& given) {
  const Node& node = graph()[value];
  if (node.type.dtype == DType::Opaque) return;
  Assignment shown;
  read_symbols(node.type.shape, {given.shape.begin(), given.shape.end()}, shown);
  Symbols learned = symbols_;
  for (const auto& [symbol, size] : shown) learned.emplace(symbol, size.constant().value());

  const Shape shape = evaluate(node.type.shape, learned);
  if (given.dtype != node.type.dtype || given.shape != shape) {
    throw InvalidInput(blame(node, fmt::format("got {}{}, expected {}{}", given.dtype, given.shape,
                                               node.type.dtype, shape)));
  }
  for (const auto& [symbol, size] : shown) check_bounds(node, symbol, learned.at(symbol));
  symbols_ = std::move(learned);
}

void Interpreter::require(const Node& node, sym::Condition condition) const {
  if (sym::evaluate(condition, symbols_)) return;
  std::string message = expectation(node, to_string(condition));
  const char* lead = ", but ";
  for (const sym::Expr symbol : sym::symbols(condition)) {
    message += fmt::format("{}{} is {}", std::exchange(lead, " and "), symbol, symbols_.at(symbol));
  }
  raise(node.attributes.failure, message + at_line(node.location));
}

// A symbol keeps the value that the caller gave it, directly or through a tensor's shape.
void Interpreter::bind(const Node& node, std::span<const int64_t> values) {
  for (size_t i = 0; i < node.attributes.binds.size(); ++i) {
    check_bounds(node, node.attributes.binds[i], values[i]);
    symbols_.emplace(node.attributes.binds[i], values[i]);
  }
}

HostResults Interpreter::call(const Node& node, Operands operands) const {
  const graph::Attributes& a = node.attributes;
  const std::vector<int64_t> sizes = evaluate(a.sizes, symbols_);
  if (node.op == Op::HostCall) {
    if (!host_) throw Unsupported(blame(node, "there is no host to call"));
    return host_(a.number, operands, sizes);
  }

  std::vector<Tensor> inputs;
  for (const Tensor* operand : operands) inputs.push_back(*operand);
  const auto enter = [&](size_t number) {
    const graph::Graph& region = *a.regions[number];
    return interp::run(region, inputs, symbols_of(region, sizes), host_);
  };
  if (node.op == Op::Branch) {
    Results results = enter(sym::evaluate(a.condition, symbols_) ? 0 : 1);
    return {std::move(results.outputs), std::move(results.size_outputs)};
  }
  while (enter(0).size_outputs[0] != 0) std::ranges::move(enter(1).outputs, inputs.begin());
  return {std::move(inputs)};
}

Results Interpreter::finish() {
  run();
  const graph::Graph& g = graph();
  Results results{.size_outputs = evaluate(g.size_outputs, symbols_)};
  for (const graph::Output& output : g.outputs) results.outputs.push_back((*this)[output.value]);
  for (const graph::Value input : g.inputs) {
    const auto write = std::ranges::find(g.writes, input, &graph::Write::input);
    results.inputs.push_back((*this)[write == g.writes.end() ? input : write->value]);
  }
  return results;
}

Results run(const graph::Graph& graph, std::vector<Tensor> inputs, Symbols symbols,
            const Host& host) {
  return Interpreter(graph, std::move(inputs), std::move(symbols), host).finish();
}

}  // namespace fw::interp
