// A group's work on one element, as a DAG of scalar expressions. Views are gone here: they have
// become the offsets of loads. Every device's schedules start from this.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "fusion/plan.h"

namespace fw::lower {

using sym::Expr;
using ScalarId = size_t;

// Elements of a buffer, at an offset that depends on a group's axes.
struct Access {
  fusion::BufferId buffer = 0;
  DType dtype = DType::Opaque;
  Expr offset;
};

Access access_to(const fusion::Window& window, DType dtype, const fusion::Index& index);

struct Scalar {
  enum class Kind : std::uint8_t {
    Constant,  // the node's data
    Index,     // `index` itself
    Load,      // `access`
    Apply,     // the node's elementwise op
    Gather,    // the last operand, once the others are checked and have become `lookups`
    Concat,    // the operand between whose `bounds` the position `index` lies
    Anchor,    // a product or a reduction, which the schedule supplies
  };

  Kind kind = Kind::Constant;
  graph::Value node = 0;
  std::vector<ScalarId> operands;
  Expr index;
  Access access;
  std::vector<Expr> lookups;  // index symbols
  std::vector<Expr> bounds;   // from 0 to the extent

  int cost = 0;               // see fusion/cost.h; operands included
  std::vector<Expr> symbols;  // all that it depends on

  // Of a concatenation. A piece of unknown length counts as long.
  [[nodiscard]] size_t longest_piece() const;
};

struct Store {
  ScalarId value = 0;
  Access destination;
  bool per_row = false;
};

class Scalars {
 public:
  Scalars(const graph::Graph& graph, const fusion::Group& group);

  // The element of a value that the group computes or loads.
  ScalarId element(graph::Value value, const fusion::Index& index);

  [[nodiscard]] const graph::Graph& graph() const { return *graph_; }
  const Scalar& operator[](ScalarId id) const { return scalars_[id]; }
  [[nodiscard]] const graph::Node& node(ScalarId id) const { return (*graph_)[scalars_[id].node]; }
  [[nodiscard]] const std::vector<Store>& stores() const { return stores_; }
  [[nodiscard]] std::vector<ScalarId> stored_values() const;

  // Every offset, and every index that is used as a value.
  [[nodiscard]] std::vector<Expr> indices() const;
  void replace_indices(const std::function<Expr(Expr)>& replace);
  // Takes these sizes to have these values, also in the scalars to come.
  void specialize(sym::Map<Expr> sizes);
  // Replaces the stride along the axis of each load and store that has one, 0 included.
  void replace_strides(Expr axis, const std::function<Expr(Expr)>& replace);
  // Likewise for where each store begins.
  void replace_starts(const std::function<Expr(Expr)>& replace);

  // The roots and all that they are computed from, operands first.
  [[nodiscard]] std::vector<ScalarId> closure(const std::vector<ScalarId>& roots) const;
  [[nodiscard]] bool is_lookup(Expr symbol) const { return lookup_sources_.contains(symbol); }
  // Whether the offset depends on data.
  [[nodiscard]] bool is_indirect(Expr offset) const;
  // Whether the expression changes along an axis, directly or through a lookup.
  [[nodiscard]] bool varies(Expr e, Expr axis) const;
  [[nodiscard]] bool varies(ScalarId id, Expr axis) const;

 private:
  ScalarId compute(graph::Value value, const fusion::Index& index);
  ScalarId gather(graph::Value value, const fusion::Index& index);
  ScalarId concat(graph::Value value, const fusion::Index& index);
  ScalarId add(Scalar scalar);
  void collect_symbols(Scalar& scalar) const;

  const graph::Graph* graph_;
  const fusion::Group* group_;
  std::vector<Scalar> scalars_;
  std::vector<Store> stores_;
  std::map<graph::Value, std::vector<std::pair<fusion::Index, ScalarId>>> known_;
  sym::Map<ScalarId> lookup_sources_;
  sym::Map<Expr> known_sizes_;
};

}  // namespace fw::lower
