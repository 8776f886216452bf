// The built-in rewrite rules, as data. See rules.cpp for the list.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "passes/pattern.h"
#include "passes/rewriter.h"

namespace fw::passes {

using Guard = std::function<bool(const Match&)>;

// Builds a replacement whose attributes have to be worked out. It may still decline, if it has
// added nothing.
using Build = std::optional<graph::Value> (*)(const graph::Node& root, Rewriter& out);

struct Rule {
  std::string_view name;
  Pattern before;
  // In a pattern here, a number, a cast and a reshape have the root's type.
  std::variant<Pattern, Build> after;
  Guard guard;
};

const std::vector<Rule>& built_in_rules();

// The value that replaces the node, if the rule applies to it.
std::optional<graph::Value> try_rule(const Rule& rule, const graph::Node& node, Rewriter& out);

}  // namespace fw::passes
