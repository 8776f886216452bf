#include "passes/simplify.h"

#include "passes/drop_unused.h"
#include "passes/fold_constants.h"
#include "passes/merge_duplicates.h"
#include "passes/rules.h"

namespace fw::passes {
namespace {

using graph::Node;
using graph::Value;

// Bounds the time on a graph where each walk enables one more rewrite. What is left is only waste.
constexpr int kMostWalks = 8;

constexpr std::string_view kFoldConstants = "fold_constants";
constexpr std::string_view kMergeDuplicates = "merge_duplicates";

class Simplifier final : public Rewriter {
 public:
  Simplifier(graph::Graph& graph, Journal& journal) : Rewriter(graph), journal_(&journal) {}

 private:
  Value push(Node node) override {
    const auto attempt = [&](std::string_view name, const auto& replace) {
      const std::optional<Value> replacement = journal_->allows(name) ? replace() : std::nullopt;
      if (replacement) journal_->note(name, node);
      return replacement;
    };
    for (const Rule& rule : built_in_rules()) {
      if (rule.before->op.value_or(node.op) != node.op) continue;
      if (const auto value = attempt(rule.name, [&] { return try_rule(rule, node, *this); }))
        return *value;
    }
    const std::string_view folding = reads_iota(node) ? "fold_iota" : kFoldConstants;
    if (const auto value = attempt(folding, [&] { return constants_.fold(node, *this); }))
      return *value;
    if (const auto value =
            attempt(kMergeDuplicates, [&] { return duplicates_.merge(node, *this); })) {
      return *value;
    }

    const Value value = Rewriter::push(std::move(node));
    constants_.note(graph(), value);
    duplicates_.note(graph(), value);
    const Node& added = graph()[value];
    shows_iota_.push_back(kind(added.op) == graph::OpKind::View ? reads_iota(added)
                                                                : added.op == graph::Op::Iota);
    return value;
  }

  [[nodiscard]] bool reads_iota(const Node& node) const {
    return std::ranges::any_of(node.operands, [&](Value x) { return shows_iota_[x]; });
  }

  Journal* journal_;
  ConstantFolder constants_;
  DuplicateMerger duplicates_;
  std::vector<bool> shows_iota_;  // kept, since a walk down each chain of views would be quadratic
};

}  // namespace

void simplify(graph::Graph& graph, Journal& journal) {
  for (int walk = 0; walk < kMostWalks; ++walk) {
    const size_t before = journal.entries().size();
    Simplifier(graph, journal).run();
    if (journal.allows(kDropUnused)) drop_unused(graph, journal);
    if (journal.entries().size() == before) return;
  }
}

std::vector<std::string_view> simplifier_parts() {
  std::vector<std::string_view> names = {kDropUnused, kFoldConstants, kMergeDuplicates};
  for (const Rule& rule : built_in_rules()) names.push_back(rule.name);
  return names;
}

void tidy(graph::Graph& graph, const Journal& journal) {
  Journal unread(journal.disabled());
  drop_unused(graph, unread);
  simplify(graph, unread);
}

}  // namespace fw::passes
