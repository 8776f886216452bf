// A walk through a verified graph, a node at a time, that works out a T for each. The caller may
// stop anywhere, look at what there is so far, and put a value of its own in the place of any.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "graph/graph.h"

namespace fw::interp {

template <typename T>
class Walk {
 public:
  // The graph must outlive it.
  explicit Walk(const graph::Graph& graph) : graph_(&graph), values_(graph.nodes.size()) {}
  virtual ~Walk() = default;

  [[nodiscard]] const graph::Graph& graph() const { return *graph_; }
  // The node that the next step takes; the number of nodes once all are done.
  [[nodiscard]] graph::Value position() const { return position_; }

  // If it throws, the walk stays where it is.
  void step() {
    if (position_ == values_.size()) throw InvalidInput("the walk has reached the graph's end");
    if (!values_[position_]) values_[position_] = compute(position_);
    ++position_;
  }

  // Stops ahead of that node.
  void run_until(graph::Value stop) {
    while (position_ < stop) step();
  }
  void run() { run_until(values_.size()); }

  const T& operator[](graph::Value value) const {
    if (!values_.at(value)) throw InvalidInput(fmt::format("%{} has no value yet", value));
    return *values_[value];
  }

  // Only later steps see it. If the node is still to come, its step will compute nothing.
  void set(graph::Value value, T replacement) {
    admit(value, replacement);
    values_.at(value) = std::move(replacement);
  }

 protected:
  void set_inputs(std::vector<T> inputs) {
    if (inputs.size() != graph_->inputs.size()) {
      throw InvalidInput(
          fmt::format("got {} inputs, expected {}", inputs.size(), graph_->inputs.size()));
    }
    for (size_t i = 0; i < inputs.size(); ++i) set(graph_->inputs[i], std::move(inputs[i]));
  }

 private:
  virtual T compute(graph::Value value) = 0;
  // Checks a value from outside, and learns from it the symbols in the node's shape.
  virtual void admit(graph::Value value, const T& given) = 0;

  const graph::Graph* graph_;
  std::vector<std::optional<T>> values_;
  graph::Value position_ = 0;
};

}  // namespace fw::interp
