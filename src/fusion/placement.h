// Buffer assignment: where each value goes that has to be in memory. Private to this folder.
//
// A concatenation or an irregular op is built right where its only user wants it: in an output, in
// a part of a larger concatenation, as a scatter's table, or over the input that it replaces. That
// user still asks for a copy, which then has nothing to do, and is dropped.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "fusion/draft.h"

namespace fw::fusion {

class Placement {
 public:
  // `in_place` holds the inputs that may change before all else has been computed.
  Placement(Draft& draft, const std::set<graph::Value>& in_place);

  Window temporary(graph::Value value);
  // The value's window, which is chosen on the first call.
  const Window& of(graph::Value value);
  // That window, if it has been chosen.
  [[nodiscard]] const Window* chosen(graph::Value value) const;
  // The window of operand `number` of a concatenation.
  Window of_piece(graph::Value concat, size_t number);
  // Whether a scatter will update this window's contents in place.
  [[nodiscard]] bool is_scattered_on(const Window& window) const {
    return tables_.contains(window.buffer);
  }

 private:
  // Where its user wants the value. If that is in an output, this makes the output's buffer.
  std::optional<Window> wanted(graph::Value value);
  std::optional<Window> wanted_by_user(graph::Value value);

  Draft& draft_;
  const graph::Graph& graph_;
  std::vector<int> uses_;
  std::vector<std::optional<graph::Value>> last_user_;
  std::vector<sym::Expr> unbacked_;
  std::map<graph::Value, graph::Value> replaced_;  // the input, by its new value
  std::map<graph::Value, Window> chosen_;
  std::map<graph::Value, std::vector<sym::Expr>> starts_;  // of the pieces of each concat so far
  std::set<BufferId> tables_;
};

// Drops each store of an element to the very place from which it was loaded.
void drop_idle_copies(const graph::Graph& graph, Plan& plan);

BufferId buffer_of_input(const graph::Graph& graph, const Plan& plan, graph::Value input);
bool writes_to(const Step& step, BufferId buffer);

// Whether nothing needs an element of the input as it was, once the plan has overwritten it.
bool may_update_in_place(const graph::Graph& graph, const Plan& plan, graph::Value input);

}  // namespace fw::fusion
