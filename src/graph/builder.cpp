#include "graph/builder.h"

#include <numeric>
#include "base/error.h"
#include "base/format.h"
#include "graph/type_rules.h"

namespace fw::graph {

Value Builder::push(Node node) {
  constexpr Value kMostNodes = 1'000'000;  // a transformer's layer has about 300
  const Value value = graph_->nodes.size();
  if (value == kMostNodes) {
    throw Unsupported(
        fmt::format("a graph may have at most {} nodes{}", kMostNodes, at_line(node.location)));
  }
  if (node.op == Op::Input) graph_->inputs.push_back(value);
  graph_->nodes.push_back(std::move(node));
  return value;
}

Value Builder::add(Node node) {
  if (!node.location) node.location = location_;
  check_type(*graph_, node);
  return push(std::move(node));
}

Value Builder::append(Node node) {
  node.location = location_;
  node.type = infer_type(*graph_, node);
  return push(std::move(node));
}

Value Builder::input(Type type, Strides strides, std::string name) {
  return append(
      {Op::Input, std::move(type), {}, {.strides = std::move(strides), .text = std::move(name)}});
}

Value Builder::constant(Type type, std::vector<std::byte> data) {
  return append({Op::Constant, std::move(type), {}, {.data = std::move(data)}});
}

Value Builder::size(sym::Expr size) { return append({Op::Size, Type{}, {}, {.sizes = {size}}}); }

Value Builder::iota(sym::Expr length) { return append({Op::Iota, Type{.shape = {length}}}); }

Value Builder::elementwise(Op op, std::vector<Value> operands) {
  if (!is_elementwise(op)) {
    throw InvalidInput(fmt::format("{} is not elementwise{}", op, at_line(location_)));
  }
  return append({op, Type{}, std::move(operands)});
}

Value Builder::copy(Value x, std::string reason) {
  return append({Op::Copy, Type{}, {x}, {.text = std::move(reason)}});
}

Value Builder::cast(Value x, DType dtype) { return append({Op::Cast, Type{dtype}, {x}}); }

Value Builder::bitcast(Value x, DType dtype) { return append({Op::Bitcast, Type{dtype}, {x}}); }

Value Builder::reshape(Value x, Shape shape) {
  return append({Op::Reshape, Type{.shape = std::move(shape)}, {x}});
}

Value Builder::broadcast(Value x, Shape shape) {
  return append({Op::Broadcast, Type{.shape = std::move(shape)}, {x}});
}

Value Builder::permute(Value x, std::vector<int64_t> axes) {
  return append({Op::Permute, Type{}, {x}, {.axes = std::move(axes)}});
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  std::vector<int64_t> axes(type(x).rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return permute(x, std::move(axes));
}

Value Builder::slice(Value x, std::vector<sym::Expr> starts, std::vector<int64_t> steps,
                     Shape shape) {
  return append({Op::Slice,
                 Type{.shape = std::move(shape)},
                 {x},
                 {.steps = std::move(steps), .sizes = std::move(starts)}});
}

Value Builder::windows(Value x, int64_t axis, sym::Expr size, sym::Expr step, sym::Expr dilation) {
  Shape shape = type(x).shape;
  shape.at(axis) = (shape.at(axis) - (size - 1) * dilation - 1) / step + 1;
  shape.push_back(size);
  return append({Op::Windows,
                 Type{.shape = std::move(shape)},
                 {x},
                 {.axes = {axis}, .sizes = {step, dilation}}});
}

Value Builder::concat(std::vector<Value> pieces, int64_t axis) {
  return append({Op::Concat, Type{}, std::move(pieces), {.axes = {axis}}});
}

Value Builder::gather(Value table, std::vector<Value> indices, std::vector<int64_t> axes,
                      bool wraps, Failure failure) {
  indices.insert(indices.begin(), table);
  return append({Op::Gather,
                 Type{},
                 std::move(indices),
                 {.axes = std::move(axes), .wraps = wraps, .failure = failure}});
}

Value Builder::scatter(Value table, Value updates, std::vector<Value> indices,
                       std::vector<int64_t> axes, std::optional<Op> combine, bool wraps,
                       Failure failure) {
  indices.insert(indices.begin(), {table, updates});
  return append(
      {Op::Scatter,
       Type{},
       std::move(indices),
       {.axes = std::move(axes), .wraps = wraps, .combine = combine, .failure = failure}});
}

Value Builder::repeat(Value counts, sym::Expr total) {
  return append({Op::Repeat, Type{.shape = {total}}, {counts}});
}

Value Builder::argsort(Value keys, sym::Expr first, sym::Expr count) {
  return append(
      {Op::Argsort, Type{.shape = {count}}, {keys}, {.sizes = Shape(first == 0 ? 0 : 1, first)}});
}

Value Builder::scan(Op combine, Value x, int64_t axis) {
  return append({Op::Scan, Type{}, {x}, {.axes = {axis}, .combine = combine}});
}

Value Builder::reduce(Op op, Value x, std::vector<int64_t> axes) {
  if (kind(op) != OpKind::Reduction) {
    throw InvalidInput(fmt::format("{} is not a reduction{}", op, at_line(location_)));
  }
  return append({op, Type{}, {x}, {.axes = std::move(axes)}});
}

Value Builder::hadamard(Value x, int64_t block) {
  return append({Op::Hadamard, Type{}, {x}, {.number = block}});
}

Value Builder::matmul(Value a, Value b) { return append({Op::Matmul, Type{}, {a, b}}); }

Value Builder::packed_matmul(std::vector<Value> operands, bool rotates) {
  return append({Op::PackedMatmul, Type{}, std::move(operands), {.number = rotates ? 1 : 0}});
}

Value Builder::paged_attention(std::vector<Value> operands, int64_t window) {
  return append({Op::PagedAttention, Type{}, std::move(operands), {.number = window}});
}

Value Builder::convolve(Value x, Value w, const std::vector<Sliding>& slidings,
                        const Shape& extents) {
  Node node{Op::Convolve, Type{.shape = extents}, {x, w}};
  for (const auto& [step, dilation, padding] : slidings) {
    node.attributes.sizes.insert(node.attributes.sizes.end(), {step, dilation, padding});
  }
  return append(std::move(node));
}

Value Builder::winograd(Value x, Value u, Value g, int64_t side) {
  return append({Op::Winograd, Type{}, {x, u, g}, {.number = side}});
}

Value Builder::attention(Value q, Value k, Value v, Value scale, const std::vector<Value>& masks,
                         bool causal, bool nan_if_masked) {
  std::vector<Value> operands = masks;
  operands.insert(operands.begin(), {q, k, v, scale});
  return append({Op::Attention,
                 Type{},
                 std::move(operands),
                 {.causal = causal, .nan_if_masked = nan_if_masked}});
}

Value Builder::attention_gradient(Value q, Value k, Value v, Value scale,
                                  const std::vector<Value>& masks, Value gradient, bool causal) {
  std::vector<Value> operands = masks;
  operands.insert(operands.begin(), {q, k, v, scale});
  operands.push_back(gradient);
  return append({Op::AttentionGradient, Type{}, std::move(operands), {.causal = causal}});
}

Value Builder::bind(Value x, sym::Expr symbol) {
  return append({Op::Bind, Type{}, {x}, {.binds = {symbol}}});
}

Value Builder::check(sym::Condition condition, std::string reason, Failure failure) {
  return append({Op::Check,
                 Type{},
                 {},
                 {.failure = failure, .condition = condition, .text = std::move(reason)}});
}

Value Builder::host_call(int64_t callee, std::vector<Value> operands,
                         std::vector<Strides> operand_strides, std::vector<sym::Expr> sizes,
                         std::vector<sym::Expr> binds) {
  return append({Op::HostCall,
                 Type{},
                 std::move(operands),
                 {.sizes = std::move(sizes),
                  .number = callee,
                  .operand_strides = std::move(operand_strides),
                  .binds = std::move(binds)}});
}

Value Builder::branch(sym::Condition condition, Region if_true, Region if_false,
                      std::vector<Value> operands, std::vector<Strides> operand_strides,
                      std::vector<sym::Expr> sizes, std::vector<sym::Expr> binds) {
  return append({Op::Branch,
                 Type{},
                 std::move(operands),
                 {.sizes = std::move(sizes),
                  .condition = condition,
                  .operand_strides = std::move(operand_strides),
                  .binds = std::move(binds),
                  .regions = {std::move(if_true), std::move(if_false)}}});
}

Value Builder::loop(Region test, Region body, std::vector<Value> operands,
                    std::vector<Strides> operand_strides, std::vector<sym::Expr> sizes) {
  return append({Op::Loop,
                 Type{},
                 std::move(operands),
                 {.sizes = std::move(sizes),
                  .operand_strides = std::move(operand_strides),
                  .regions = {std::move(test), std::move(body)}}});
}

Value Builder::result(Value call, int64_t number, Type type, Strides strides) {
  return append(
      {Op::Result, std::move(type), {call}, {.strides = std::move(strides), .number = number}});
}

}  // namespace fw::graph
