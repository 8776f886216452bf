// What fusion decides: which values reach memory, in what layout, and which kernel puts them there.
//
// A *group* is one fused kernel: an *anchor*, such as a matmul, with an elementwise prologue and
// epilogue. It names only what it loads and what it stores; every node in between is computed on
// the way, and every view is an index map.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "fusion/index_map.h"
#include "graph/graph.h"

namespace fw::fusion {

using BufferId = size_t;

struct Buffer {
  enum class Kind : std::uint8_t {
    Input,
    Constant,
    Temporary,  // seen only by kernels
    Shared,     // filled by kernels for the host: an output, or an operand of a call
    Result,     // filled by a call
  };

  Kind kind = Kind::Temporary;
  graph::Value value = 0;  // whose type it has
  graph::Strides strides;
};

// Where the elements of a value lie: a whole buffer, or one piece of a concatenation.
struct Window {
  BufferId buffer = 0;
  graph::Strides strides;
  sym::Expr offset;
  bool is_unaligned = false;  // only a GPU's schedule says so: see base/cuda.h

  bool operator==(const Window&) const = default;
};

// One loop of a group. Its index is a symbol, or 0 if the extent is 1.
struct Axis {
  sym::Expr index;
  sym::Expr extent;
  bool reduced = false;

  bool operator==(const Axis&) const = default;
};

Axis make_axis(std::string_view name, sym::Expr extent);

// A value, and which of its elements belongs to each point of a group's axes.
struct Element {
  graph::Value value = 0;
  Index index;
  bool per_row = false;  // one element for all points that differ only along reduced axes

  bool operator==(const Element&) const = default;
};

struct Store {
  Element element;
  Window destination;

  bool operator==(const Store&) const = default;
};

struct Reduction {
  graph::Value value = 0;
  Index operand_index;

  bool operator==(const Reduction&) const = default;
};

struct Group {
  enum class Kind : std::uint8_t {
    Map,                // no anchor
    Rows,               // reductions over the same axes, with elementwise work between them
    Matmul,             // the axes are those of the anchor's result
    Attention,          // likewise
    Convolution,        // likewise
    Scatter,            // the axes are those of the updates; `result` already holds the table
    Repeat,             // the axis is that of the counts
    Sort,               // the axes are those of the anchor's result
    Scan,               // likewise
    AttentionGradient,  // likewise
    Check,              // the axes are those of the anchor's indices or divisors; see checks.h
  };

  Kind kind = Kind::Map;
  std::vector<Axis> axes;
  std::optional<graph::Value> anchor;
  std::vector<Reduction> reductions;  // each after those that it depends on
  std::map<graph::Value, Window> loads;
  std::vector<graph::Value> computed;  // in graph order
  std::vector<Store> stores;
  std::optional<Window> result;  // of an irregular anchor, which has no epilogue and no stores

  // Whether it shares a launch with the group before it (horizontal fusion): a matmul with an
  // operand in common, or another look-up in a table.
  bool is_sibling = false;
  std::map<graph::Value, std::string_view> why_loaded;  // rather than fused with what computes it

  [[nodiscard]] Index index() const;
  bool operator==(const Group&) const = default;
};

std::string_view to_string(Group::Kind kind);

// A bind, a check or a call.
struct Statement {
  graph::Value node = 0;
  std::vector<BufferId> operands;
  std::vector<BufferId> results;  // by number
};

using Step = std::variant<Group, Statement>;

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // in an order in which they can run
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
};

struct Options {
  bool with_siblings = true;
  bool updates_in_place = true;  // an input may change before all else has been computed
  bool checks_ahead = true;      // no failure leaves an input half updated
  bool piecewise = true;         // see piecewise.h
};

Plan fuse(const graph::Graph& graph, Options options);

}  // namespace fw::fusion
