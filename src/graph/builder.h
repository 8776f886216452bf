// Appends nodes to a graph, checking each as it comes. A bad one throws InvalidInput, with the op,
// the offending types and the user's line.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace fw::graph {

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(&graph) {}
  virtual ~Builder() = default;

  // The location of the nodes that follow.
  void locate(Location location) { location_ = std::move(location); }
  [[nodiscard]] const Type& type(Value value) const { return (*graph_)[value].type; }

  // Whether the device has a kernel for it.
  [[nodiscard]] virtual bool has_kernel(Op /*op*/) const { return true; }

  // Any node, with the type that it claims. One without a location gets the current one.
  Value add(Node node);

  Value input(Type type, Strides strides, std::string name = {});
  Value constant(Type type, std::vector<std::byte> data);
  Value size(sym::Expr size);
  Value iota(sym::Expr length);

  Value elementwise(Op op, std::vector<Value> operands);
  Value copy(Value x, std::string reason);
  // A copy that goes to memory, row-major. If it is frozen, it is computed ahead whatever its size.
  Value keep(Value x) { return copy(x, std::string(kKept)); }
  Value cast(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);

  // What cannot be proved of symbolic sizes, such as that a slice stays inside its operand, is
  // checked at run time: see passes/add_checks.h.
  Value reshape(Value x, Shape shape);
  Value broadcast(Value x, Shape shape);
  Value permute(Value x, std::vector<int64_t> axes);
  Value move_axis(Value x, int64_t from, int64_t to);
  Value slice(Value x, std::vector<sym::Expr> starts, std::vector<int64_t> steps, Shape shape);
  // Windows of `size` taps along an axis, which then counts them. A new last axis holds the taps.
  Value windows(Value x, int64_t axis, sym::Expr size, sym::Expr step, sym::Expr dilation);
  Value concat(std::vector<Value> pieces, int64_t axis);

  // result[i] = table[j], where j[d] is i[axes[d]], or, if axes[d] is kIndexed, the element at i
  // of the next of `indices`. Those are i64, have the result's shape, and are checked as they
  // are read. An embedding of ids[b, s] is gather(table, {ids broadcast to [b, s, width]},
  // {kIndexed, 2}). An axis that is not indexed is no longer in the result than in the table.
  Value gather(Value table, std::vector<Value> indices, std::vector<int64_t> axes, bool wraps,
               Failure failure);
  // The table, after table[j] = updates[i] for each i in row-major order, with j as for a gather.
  // Given a reduction, each update is combined with what is there.
  Value scatter(Value table, Value updates, std::vector<Value> indices, std::vector<int64_t> axes,
                std::optional<Op> combine, bool wraps, Failure failure);
  // Each position i of a vector, counts[i] times: for bools, where they are true. The result is
  // i64[total]. Counts that add up to more are cut short; to less, leave the rest unspecified.
  Value repeat(Value counts, sym::Expr total);
  // For keys[..., n, width], the positions of the `count` rows that follow the `first` lowest, as
  // i64[..., count]. Rows compare lexicographically, and equal ones keep their order. n < 2^32.
  Value argsort(Value keys, sym::Expr first, sym::Expr count);
  // Each element is the reduction of those up to it along the axis, in order.
  Value scan(Op combine, Value x, int64_t axis);

  // `axes` ascend, and are dropped from the shape.
  Value reduce(Op op, Value x, std::vector<int64_t> axes);
  // Multiplies each block of a row by Sylvester's matrix, whose element (i, j) is -1 to the power
  // popcount(i & j). A block is a power of 2, up to 64.
  Value hadamard(Value x, int64_t block);
  Value matmul(Value a, Value b);
  // Their operands are in packed_codes.h and paged_attention.h.
  Value packed_matmul(std::vector<Value> operands, bool rotates);
  Value paged_attention(std::vector<Value> operands, int64_t window);
  // y[n, g, o, i...] is the sum of x[n, g, c, position(i, j)...] * w[g, o, c, j...] over c and j,
  // with zeros outside x. `extents` are y's along the spatial axes.
  Value convolve(Value x, Value w, const std::vector<Sliding>& slidings, const Shape& extents);
  // Convolves x[n, h, w, c] with the 3 x 3 filters g[9 * c, f], without padding, into
  // y[n, h - 2, w - 2, f]. u[places * c, f] must be those filters, transformed for tiles of `side`
  // (see winograd.h): a back end may use either for any tile.
  Value winograd(Value x, Value u, Value g, int64_t side);

  // softmax(q @ k^T * scale + bias) @ v, for q[..., l, d], k[..., s, d], v[..., s, e] and
  // bias[..., l, s]. `masks` holds nothing, the bias, or the bias and a gate of its shape: where
  // the gate is 0, the score is the bias alone. They and the scale (rank 0) have q's compute type.
  // With `causal`, query i sees keys 0 to i. A query whose scores are all -inf gets zeros, or NaN.
  //
  // A `ragged` one has many sequences end to end, and l is s. Its last operand is i64[b + 1]: where
  // each sequence starts, and then l. A query sees only its own sequence. The bias is required, and
  // is [b, ..., longest, longest], by positions within the sequence.
  Value attention(Value q, Value k, Value v, Value scale, const std::vector<Value>& masks,
                  bool causal, bool nan_if_masked);
  // The gradients of such an attention's q, k and v, one after another as [..., l + 2s, d], given
  // that of its result. Here e is d, `masks` holds at most the bias, and no query gets NaN.
  Value attention_gradient(Value q, Value k, Value v, Value scale, const std::vector<Value>& masks,
                           Value gradient, bool causal);

  // Gives an unbacked symbol the value of an i64 of rank 0.
  Value bind(Value x, sym::Expr symbol);
  // Stops the program unless the condition holds.
  Value check(sym::Condition condition, std::string reason, Failure failure);

  // Calls the host's function `callee` with tensors laid out as `operand_strides` say, and with
  // integers. It returns tensors, which `result` picks, and the values of the symbols in `binds`.
  // Host calls run in graph order, and are never merged or dropped.
  Value host_call(int64_t callee, std::vector<Value> operands, std::vector<Strides> operand_strides,
                  std::vector<sym::Expr> sizes, std::vector<sym::Expr> binds);
  // Calls the first region if the condition holds, and otherwise the second. The operands are their
  // inputs and `sizes` their size inputs; their size outputs are the values of `binds`.
  Value branch(sym::Condition condition, Region if_true, Region if_false,
               std::vector<Value> operands, std::vector<Strides> operand_strides,
               std::vector<sym::Expr> sizes, std::vector<sym::Expr> binds);
  // While the one size output of `test` is not 0, replaces the first operands with the outputs of
  // `body`. Both regions take all the operands. The results are the last values of those replaced.
  Value loop(Region test, Region body, std::vector<Value> operands,
             std::vector<Strides> operand_strides, std::vector<sym::Expr> sizes);
  Value result(Value call, int64_t number, Type type, Strides strides);

 protected:
  // Takes each node once it is checked, and returns the value that stands for it.
  virtual Value push(Node node);

 private:
  // Completes the node's type from its operands.
  Value append(Node node);

  Graph* graph_;
  Location location_;
};

}  // namespace fw::graph
