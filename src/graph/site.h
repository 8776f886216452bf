// What the type rules share. Private to this folder.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "graph/graph.h"

namespace fw::graph {

// A node under examination, with the wording of its errors.
class Site {
 public:
  Site(const Graph& graph, const Node& node) : graph_(&graph), node_(&node) {}

  [[nodiscard]] Op op() const { return node_->op; }
  [[nodiscard]] const Type& claimed() const { return node_->type; }
  [[nodiscard]] const Attributes& attributes() const { return node_->attributes; }
  [[nodiscard]] size_t count() const { return node_->operands.size(); }
  [[nodiscard]] const Node& operand(size_t i) const { return (*graph_)[node_->operands[i]]; }
  [[nodiscard]] const Type& type(size_t i) const { return operand(i).type; }
  [[nodiscard]] std::string describe(size_t i) const {
    return fmt::format("%{}: {}", node_->operands[i], type(i));
  }

  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    throw InvalidInput(fmt::format("{}: {}{}", op(),
                                   fmt::format(format, std::forward<Args>(args)...),
                                   at_line(node_->location)));
  }

  // Blames operand i for not being what the format describes.
  template <typename... Args>
  [[noreturn]] void expected(size_t i, fmt::format_string<Args...> format, Args&&... args) const {
    fail("%{} is {}, expected {}", node_->operands[i], type(i),
         fmt::format(format, std::forward<Args>(args)...));
  }

  void expect_type(size_t i, const Type& wanted, size_t because_of) const {
    if (type(i) != wanted) expected(i, "{} to match {}", wanted, describe(because_of));
  }

  void expect_rank(size_t i, size_t rank, std::string_view because_of) const {
    if (type(i).rank() != rank) expected(i, "rank {} to match the {}", rank, because_of);
  }

  void expect_count(size_t least, size_t most) const {
    if (count() < least) fail("got {} operands, expected at least {}", count(), least);
    if (count() > most) fail("got {} operands, expected at most {}", count(), most);
  }

 private:
  const Graph* graph_;
  const Node* node_;
};

inline constexpr size_t kMany = SIZE_MAX;

// Of an input or a result.
Type laid_out_type(const Site& site);

// In statement_rules.cpp.
Type no_type(const Site& site);
Type bind_type(const Site& site);
Type call_type(const Site& site);
Type branch_type(const Site& site);
Type loop_type(const Site& site);
Type result_type(const Site& site);

}  // namespace fw::graph
