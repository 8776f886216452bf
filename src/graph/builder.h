// Appends nodes to a graph, checking each as it comes. A bad one throws InvalidInput, with the op,
// the offending types and the user's line.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace fw::graph {

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(&graph) {}

  // The location of the nodes that follow.
  void locate(Location location) { location_ = std::move(location); }
  [[nodiscard]] const Type& type(Value value) const { return (*graph_)[value].type; }

  // Any node, with the type that it claims. One without a location gets the current one.
  Value add(Node node);

  Value input(Type type, Strides strides);
  Value constant(Type type, std::vector<std::byte> data);
  Value size(sym::Expr size);
  Value iota(sym::Expr length);

  Value elementwise(Op op, std::vector<Value> operands);
  Value cast(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);

  // The caller answers for what cannot be proved of symbolic sizes: that a reshape keeps the
  // number of elements, and that a slice stays inside its operand.
  Value reshape(Value x, Shape shape);
  Value broadcast(Value x, Shape shape);
  Value permute(Value x, std::vector<int64_t> axes);
  Value slice(Value x, std::vector<sym::Expr> starts, std::vector<int64_t> steps, Shape shape);
  Value concat(std::vector<Value> pieces, int64_t axis);

  // result[i] = table[j], where j[d] is i[axes[d]], or, if axes[d] is kIndexed, the element at i
  // of the next of `indices`. Those are i64, have the result's shape, and are checked as they
  // are read. An embedding of ids[b, s] is gather(table, {ids broadcast to [b, s, width]},
  // {kIndexed, 2}). An axis that is not indexed must be provably no longer in the result than in
  // the table.
  Value gather(Value table, std::vector<Value> indices, std::vector<int64_t> axes, bool wraps,
               bool index_error);

  // `axes` ascend, and are dropped from the shape.
  Value reduce(Op op, Value x, std::vector<int64_t> axes);
  Value matmul(Value a, Value b);

  // softmax(q @ k^T * scale + bias) @ v, for q[..., l, d], k[..., s, d], v[..., s, e] and
  // bias[..., l, s]. scale (rank 0) and bias have q's compute type. With `causal`, query i sees
  // keys 0 to i. A query whose scores are all -inf gets zeros.
  Value attention(Value q, Value k, Value v, Value scale, std::optional<Value> bias, bool causal);

  // Calls the host's function `callee` with tensors laid out as `operand_strides` say, and with
  // integers. It returns tensors, which `result` picks, and the values of the symbols in `binds`.
  // Host calls run in graph order, and are never merged or dropped.
  Value host_call(int64_t callee, std::vector<Value> operands, std::vector<Strides> operand_strides,
                  std::vector<sym::Expr> sizes, std::vector<sym::Expr> binds);
  Value result(Value call, int64_t number, Type type, Strides strides);

 private:
  // Completes the node's type from its operands.
  Value append(Node node);

  Graph* graph_;
  Location location_;
};

}  // namespace fw::graph
