// A plan in the making, shared by fusion's two stages. Private to this folder.
//
// Grouping gives each anchor a group, and lets elementwise nodes join the latest group that they
// depend on. A node that joins none *floats*: each group that needs it computes it again.
// Materializing then weighs that recomputation, and decides what else goes through memory.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "fusion/plan.h"

namespace fw::fusion {

// The group that has a value in registers.
struct Home {
  size_t step = 0;
  Element element;
};

// A value that is in memory for step `ready` and all later ones.
struct Stored {
  size_t ready = 0;
  Window window;
};

struct Draft {
  explicit Draft(const graph::Graph& source);

  Group& group(size_t step) { return std::get<Group>(plan.steps[step]); }
  Window add_buffer(Buffer::Kind kind, graph::Value value, graph::Strides strides);
  // Has the value's home store it.
  void store_at_home(graph::Value value, const Window& destination);

  const graph::Graph* graph;
  Plan plan;
  std::vector<std::optional<Home>> homes;
  std::vector<std::optional<Stored>> stored;
  std::map<graph::Value, std::string_view> refusals;  // why a node could not join its operand
};

// A group with one axis for each of the shape's, and nothing in it yet.
Group group_over(Group::Kind kind, const graph::Shape& shape);

// In words, why `reader` gets the value from memory. With no reader, the group only stores it
// again.
std::string_view why_loaded(const Draft& draft, graph::Value value,
                            std::optional<graph::Value> reader);

// What one try at a plan takes for granted.
struct Updating {
  std::set<graph::Value> in_place;  // the inputs that may change before all else has been computed
  std::set<graph::Value> checked;   // the ops that get a Check group
};

void form_groups(Draft& draft, const Options& options, const Updating& updating);
void materialize(Draft& draft);

}  // namespace fw::fusion
