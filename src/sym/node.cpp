// Interning, and the order of expressions.
#include "sym/node.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "base/error.h"

namespace fw::sym {
namespace {

constexpr size_t kMemoizedResults = 32749;  // a prime, and 1 MB

struct NodeHash {
  size_t operator()(const Node& node) const { return node.hash; }
};

size_t mix(size_t seed, size_t value) {
  return (seed ^ value) * 0x9e3779b97f4a7c15U + (seed >> 29);
}

}  // namespace

Expr intern(Node node) {
  size_t hash = mix(static_cast<size_t>(node.kind), static_cast<size_t>(node.value));
  hash = mix(hash, std::hash<std::string>()(node.name));
  for (const Expr operand : node.operands) hash = mix(hash, operand.hash());
  node.hash = hash;

  // Never destroyed: other threads may still be compiling when the process exits.
  static auto* const nodes = new std::unordered_set<Node, NodeHash>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return Expr(*nodes->insert(std::move(node)).first);
}

Expr memoized(Kind operation, Expr a, Expr b, Expr (*compute)(Expr, Expr)) {
  struct Entry {
    Kind operation = Kind::Constant;
    Expr a, b, result;
  };
  thread_local std::vector<Entry> recent(kMemoizedResults);
  Entry& entry =
      recent[mix(mix(a.hash(), static_cast<size_t>(operation)), b.hash()) % kMemoizedResults];
  if (entry.operation != operation || entry.a != a || entry.b != b)
    entry = {operation, a, b, compute(a, b)};
  return entry.result;
}

Expr::Expr(int64_t value) : node_(nullptr) {
  // Most of the expressions that a schedule makes are constants, and mostly the same few.
  thread_local std::array<const Node*, 509> recent{};
  const Node*& slot = recent[static_cast<uint64_t>(value) % recent.size()];
  if (slot == nullptr || slot->value != value) {
    slot = &intern({.kind = Kind::Constant, .value = value}).node();
  }
  node_ = slot;
}

Kind Expr::kind() const { return node_->kind; }
const std::string& Expr::name() const { return node_->name; }
size_t Expr::hash() const { return node_->hash; }

std::span<const Expr> Expr::operands() const {
  return kind() == Kind::Symbol ? std::span<const Expr>() : node_->operands;
}

std::optional<int64_t> Expr::constant() const {
  return kind() == Kind::Constant ? std::optional(node_->value) : std::nullopt;
}

bool Order::operator()(Expr a, Expr b) const {
  if (a == b) return false;
  const auto key = [](const Node& n) { return std::tie(n.kind, n.value, n.name, n.bounds); };
  if (key(a.node()) != key(b.node())) return key(a.node()) < key(b.node());
  return std::ranges::lexicographical_compare(a.node().operands, b.node().operands, Order());
}

Expr symbol(const std::string& name, Interval bounds) {
  if (bounds.is_empty()) throw InvalidInput("no integer satisfies " + to_string(bounds, name));
  return intern({.kind = Kind::Symbol, .name = name, .bounds = bounds});
}

Expr size(const std::string& name) { return symbol(name, {.low = 0}); }
Expr integer(const std::string& name) { return symbol(name, {}); }

Expr index(const std::string& name, Expr extent) {
  return intern({.kind = Kind::Symbol, .name = name, .bounds = {.low = 0}, .operands = {extent}});
}

bool is_index(Expr e) { return e.kind() == Kind::Symbol && !e.node().operands.empty(); }
Expr extent(Expr index) { return index.node().operands.at(0); }

}  // namespace fw::sym
