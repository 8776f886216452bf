// The graph IR: a list of nodes in dependency order, each of which is one tensor value.
//
// Values are logical arrays. They have strides only where they meet the outside (inputs, outputs
// and host calls); everywhere else the layout is the compiler's choice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/location.h"
#include "graph/op.h"
#include "sym/condition.h"
#include "sym/expr.h"

namespace fw::graph {

using Shape = std::vector<sym::Expr>;
using Strides = std::vector<sym::Expr>;  // in elements

Strides contiguous_strides(const Shape& shape);

struct Type {
  DType dtype = DType::Opaque;
  Shape shape;  // empty for Opaque

  [[nodiscard]] size_t rank() const { return shape.size(); }
  [[nodiscard]] sym::Expr elements() const { return sym::product(shape); }
  [[nodiscard]] bool is_static() const;  // every size is a constant
  bool operator==(const Type&) const = default;
};

std::string to_string(const Type& type);  // "f32[seq, 768]"

// A node's position in its graph.
using Value = size_t;

struct Graph;

// A graph that a branch or a loop calls. It sees nothing but its own inputs.
using Region = std::shared_ptr<const Graph>;

// In a gather's or a scatter's `axes`: this axis of the table is addressed by the next index
// operand.
inline constexpr int64_t kIndexed = -1;

// What a node needs beyond its operands. ops.inc says which fields each op uses.
struct Attributes {
  std::vector<int64_t> axes;
  std::vector<int64_t> steps;  // nonzero, of either sign
  std::vector<sym::Expr> sizes;
  Strides strides;
  std::vector<std::byte> data;  // row-major

  bool donated = false;                // input: the caller lets go of it after its last use
  std::optional<DType> frozen;         // input: it never changes, and this dtype holds its values
  bool causal = false;                 // attention
  bool nan_if_masked = false;          // attention
  bool ragged = false;                 // attention
  bool wraps = false;                  // gather, scatter: a negative index counts from the end
  std::optional<Op> combine;           // scatter, scan: a reduction
  Failure failure = Failure::Invalid;  // what a bad index or a failed check raises

  sym::Condition condition;  // check, branch
  std::string text;          // an input's name, a check's reason, or a copy's

  int64_t number = 0;                    // which callee or result, or a parameter of a contraction
  std::vector<Strides> operand_strides;  // calls
  std::vector<sym::Expr> binds;          // calls, bind
  std::vector<Region> regions;           // branch, loop

  bool operator==(const Attributes&) const = default;
};

struct Node {
  Op op = Op::Input;
  Type type;
  std::vector<Value> operands;
  Attributes attributes;
  Location location;
};

// How a window moves along one axis: tap j of window i is at i * step + j * dilation - padding.
struct Sliding {
  sym::Expr step = 1;
  sym::Expr dilation = 1;
  sym::Expr padding = 0;

  [[nodiscard]] sym::Expr position(sym::Expr i, sym::Expr j) const {
    return i * step + j * dilation - padding;
  }
};

// That of a `windows` node, or one for each spatial axis of a convolution.
std::vector<Sliding> slidings_of(const Attributes& attributes);

// A convolution's operands and its result have this many axes ahead of the spatial ones.
inline constexpr size_t kFirstSpatialAxis = 3;

// An attention's operands are q, k, v, the scale, and from here on its masks.
inline constexpr size_t kBias = 4;

// How many masks it has.
size_t count_masks(const Node& attention);

// The rank at which an argsort's result starts.
sym::Expr first_rank(const Node& argsort);

// The `text` of a copy that Builder::keep makes.
inline constexpr std::string_view kKept = "kept";
bool is_kept(const Node& node);

// The columns in each panel of a packed weight. One step of a panel is a cache line of float32, and
// a whole number of vectors on every CPU, so that all targets can share one file's weights.
inline constexpr int kPackedWidth = 16;

// Visit or replace every size and stride that a node reads, which leaves out those that it binds.
void for_each_size(const Node& node, const std::function<void(sym::Expr)>& visit);
void replace_sizes(Node& node, const std::function<sym::Expr(sym::Expr)>& replace);

// Whether two matmuls have the same left operand, or the same right one.
bool share_an_operand(const Node& a, const Node& b);

// How an error names the node: by the user's op, if that is known.
std::string blame(const Node& node);
// What a failed check says ahead of the values of its symbols: "aten.view: expected n%4 == 0".
std::string expectation(const Node& node, const std::string& wanted);

// Each output is a fresh tensor, even when it repeats an input or another output. Its strides
// give every element a place of its own.
struct Output {
  Value value = 0;
  Strides strides;
};

// Overwrites an input, after everything else has been computed.
struct Write {
  Value input = 0;
  Value value = 0;
};

// A *backed* symbol gets its value from the caller: it stands alone among `size_inputs` or an
// input's strides, or as `a*symbol + b` in an input's shape. An *unbacked* one is among the `binds`
// of a node, and has a value from there on. A value outside the symbol's bounds is an error.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Value> inputs;
  std::vector<sym::Expr> size_inputs;  // integers that the caller passes
  std::vector<Output> outputs;
  std::vector<sym::Expr> size_outputs;  // integers that the caller gets back
  std::vector<Write> writes;

  const Node& operator[](Value value) const { return nodes.at(value); }
};

// For each value, how often it is an operand, an output or written to an input.
std::vector<int> count_uses(const Graph& graph);

std::vector<sym::Expr> backed_symbols(const Graph& graph);
std::vector<sym::Expr> unbacked_symbols(const Graph& graph);

// Replaces the sizes in a graph's outputs.
void replace_output_sizes(Graph& graph, const std::function<sym::Expr(sym::Expr)>& replace);

}  // namespace fw::graph
