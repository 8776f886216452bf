#include "lower/scalars.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "fusion/cost.h"

namespace fw::lower {

using graph::Op;
using graph::OpKind;

namespace {

// The k of a constant index that counts 0, 0, 1, 1, ... in runs of k, as nearest-neighbour
// upsampling's does. It needs no look-up.
std::optional<int64_t> run_length(const graph::Node& index, Expr extent) {
  if (index.op != Op::Constant) return std::nullopt;
  std::vector<int64_t> values(index.attributes.data.size() / sizeof(int64_t));
  std::ranges::copy(index.attributes.data, std::as_writable_bytes(std::span(values)).begin());
  const int64_t run = std::ranges::count(values, 0);
  if (run == 0 || !sym::proves_lt(values.back(), extent)) return std::nullopt;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != i / run) return std::nullopt;
  }
  return run;
}

}  // namespace

Access access_to(const fusion::Window& window, DType dtype, const fusion::Index& index) {
  return {window.buffer, dtype, window.offset + fusion::offset_of(index, window.strides)};
}

size_t Scalar::longest_piece() const {
  std::vector<int64_t> lengths(operands.size());
  for (size_t i = 0; i < lengths.size(); ++i)
    lengths[i] = sym::bounds(bounds[i + 1] - bounds[i]).high;
  return std::ranges::max_element(lengths) - lengths.begin();
}

Scalars::Scalars(const graph::Graph& graph, const fusion::Group& group)
    : graph_(&graph), group_(&group) {
  for (const auto& [source, destination] : group.stores) {
    const DType dtype = graph[source.value].type.dtype;
    stores_.push_back({element(source.value, source.index),
                       access_to(destination, dtype, source.index), source.per_row});
  }
}

ScalarId Scalars::element(graph::Value value, const fusion::Index& index) {
  for (const auto& [known_index, id] : known_[value]) {
    if (known_index == index || scalars_[id].kind == Scalar::Kind::Anchor) return id;
  }
  const ScalarId id = compute(value, index);
  known_[value].emplace_back(index, id);
  return id;
}

ScalarId Scalars::compute(graph::Value value, const fusion::Index& index) {
  using enum Scalar::Kind;
  const graph::Node& node = (*graph_)[value];
  if (const auto window = group_->loads.find(value); window != group_->loads.end()) {
    return add(
        {.kind = Load, .node = value, .access = access_to(window->second, node.type.dtype, index)});
  }
  switch (kind(node.op)) {
    case OpKind::Source:
      if (node.op == Op::Constant) return add({.kind = Constant, .node = value});
      return add({.kind = Index,
                  .node = value,
                  .index = node.op == Op::Iota ? index[0] : node.attributes.sizes.at(0)});
    case OpKind::Elementwise:
    case OpKind::Math:
    case OpKind::Rotation: {
      Scalar scalar{.kind = Apply, .node = value};
      for (const graph::Value x : node.operands) scalar.operands.push_back(element(x, index));
      return add(std::move(scalar));
    }
    case OpKind::View:
      return element(node.operands.front(), fusion::operand_index(*graph_, node, index));
    case OpKind::Gather: return gather(value, index);
    case OpKind::Concat: return concat(value, index);
    case OpKind::Reduction:
    case OpKind::Matmul:
    case OpKind::Convolution:
    case OpKind::Attention: return add({.kind = Anchor, .node = value});
    case OpKind::Irregular:
    case OpKind::Effect:
    case OpKind::Call:
    case OpKind::Result: break;
  }
  throw InternalError(fmt::format("fusion left a {} out of memory", node.op));
}

ScalarId Scalars::gather(graph::Value value, const fusion::Index& index) {
  const graph::Node& node = (*graph_)[value];
  const graph::Value table = node.operands.front();
  const graph::Shape& shape = (*graph_)[table].type.shape;
  Scalar scalar{.kind = Scalar::Kind::Gather, .node = value};
  fusion::Index place;
  auto next_index = node.operands.begin() + 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (const int64_t from = node.attributes.axes[axis]; from != graph::kIndexed) {
      place.push_back(index[from]);
      continue;
    }
    const ScalarId source = element(*next_index++, index);
    if (const auto run = run_length(this->node(source), shape[axis]);
        run && scalars_[source].kind == Scalar::Kind::Load) {
      place.push_back(scalars_[source].access.offset / *run);
      continue;
    }
    const Expr lookup = sym::index(fmt::format(".lookup{}", lookup_sources_.size()), shape[axis]);
    lookup_sources_.emplace(lookup, source);
    scalar.operands.push_back(source);
    scalar.lookups.push_back(lookup);
    place.push_back(lookup);
  }
  scalar.operands.push_back(element(table, place));
  return add(std::move(scalar));
}

ScalarId Scalars::concat(graph::Value value, const fusion::Index& index) {
  const graph::Node& node = (*graph_)[value];
  const auto axis = static_cast<size_t>(node.attributes.axes.front());
  Scalar scalar{.kind = Scalar::Kind::Concat, .node = value, .index = index[axis], .bounds = {0}};
  for (const graph::Value piece : node.operands) {
    const Expr length = (*graph_)[piece].type.shape[axis];
    fusion::Index place = index;
    place[axis] = length == 1 ? 0 : index[axis] - scalar.bounds.back();
    scalar.operands.push_back(element(piece, place));
    scalar.bounds.push_back(scalar.bounds.back() + length);
  }
  return add(std::move(scalar));
}

ScalarId Scalars::add(Scalar scalar) {
  const bool is_load = scalar.kind == Scalar::Kind::Load;
  scalar.cost = is_load ? fusion::kLoadCost : fusion::cost_of((*graph_)[scalar.node].op);
  for (const ScalarId operand : scalar.operands)
    scalar.cost = std::min(scalar.cost + scalars_[operand].cost, fusion::kHighestCost);
  if (!known_sizes_.empty()) {
    Expr& index = is_load ? scalar.access.offset : scalar.index;
    index = sym::substitute(index, known_sizes_);
  }
  collect_symbols(scalar);
  scalars_.push_back(std::move(scalar));
  return scalars_.size() - 1;
}

void Scalars::collect_symbols(Scalar& scalar) const {
  const bool is_load = scalar.kind == Scalar::Kind::Load;
  scalar.symbols = sym::symbols(is_load ? scalar.access.offset : scalar.index);
  for (const ScalarId operand : scalar.operands) {
    for (const Expr symbol : scalars_[operand].symbols) {
      if (std::ranges::count(scalar.symbols, symbol) == 0) scalar.symbols.push_back(symbol);
    }
  }
}

std::vector<ScalarId> Scalars::stored_values() const {
  std::vector<ScalarId> values;
  values.reserve(stores_.size());
  for (const Store& store : stores_) values.push_back(store.value);
  return values;
}

std::vector<Expr> Scalars::indices() const {
  std::vector<Expr> all;
  for (const Scalar& scalar : scalars_) {
    if (scalar.kind == Scalar::Kind::Load || scalar.index != 0)
      all.push_back(scalar.kind == Scalar::Kind::Load ? scalar.access.offset : scalar.index);
  }
  for (const Store& store : stores_) all.push_back(store.destination.offset);
  return all;
}

void Scalars::replace_indices(const std::function<Expr(Expr)>& replace) {
  for (Scalar& scalar : scalars_) {
    Expr& index = scalar.kind == Scalar::Kind::Load ? scalar.access.offset : scalar.index;
    index = replace(index);
    collect_symbols(scalar);
  }
  for (Store& store : stores_) store.destination.offset = replace(store.destination.offset);
}

void Scalars::specialize(sym::Map<Expr> sizes) {
  known_sizes_ = std::move(sizes);
  if (!known_sizes_.empty())
    replace_indices([&](Expr e) { return sym::substitute(e, known_sizes_); });
}

void Scalars::replace_strides(Expr axis, const std::function<Expr(Expr)>& replace) {
  const auto adjust = [&](Expr& offset) {
    const auto stride = sym::coefficient(offset, axis);
    if (stride) offset = offset + (replace(*stride) - *stride) * axis;
  };
  for (Scalar& scalar : scalars_) {
    if (scalar.kind == Scalar::Kind::Load) adjust(scalar.access.offset);
  }
  for (Store& store : stores_) adjust(store.destination.offset);
}

void Scalars::replace_starts(const std::function<Expr(Expr)>& replace) {
  for (Store& store : stores_) {
    Expr& offset = store.destination.offset;
    sym::Map<Expr> origin;
    for (const Expr symbol : sym::symbols(offset)) {
      if (sym::is_index(symbol)) origin.emplace(symbol, 0);
    }
    const Expr start = sym::substitute(offset, origin);
    offset = offset - start + replace(start);
  }
}

std::vector<ScalarId> Scalars::closure(const std::vector<ScalarId>& roots) const {
  std::vector<bool> needed(scalars_.size());
  for (const ScalarId root : roots) needed[root] = true;
  std::vector<ScalarId> result;
  for (ScalarId id = scalars_.size(); id-- > 0;) {
    if (!needed[id]) continue;
    result.push_back(id);
    for (const ScalarId operand : scalars_[id].operands) needed[operand] = true;
  }
  std::ranges::reverse(result);
  return result;
}

bool Scalars::is_indirect(Expr offset) const {
  return std::ranges::any_of(sym::symbols(offset), [&](Expr symbol) { return is_lookup(symbol); });
}

bool Scalars::varies(Expr e, Expr axis) const {
  return std::ranges::any_of(sym::symbols(e), [&](Expr symbol) {
    const auto source = lookup_sources_.find(symbol);
    return symbol == axis || (source != lookup_sources_.end() && varies(source->second, axis));
  });
}

bool Scalars::varies(ScalarId id, Expr axis) const {
  return std::ranges::any_of(scalars_[id].symbols, [&](Expr s) { return varies(s, axis); });
}

}  // namespace fw::lower
