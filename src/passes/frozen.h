// Which of a graph's values are known as soon as its frozen inputs are.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace fw::passes {

class Frozen {
 public:
  explicit Frozen(const graph::Graph& graph);

  // Whether the value is the same in every call.
  [[nodiscard]] bool is_fixed(graph::Value value) const { return origins_[value].is_fixed; }
  // Whether it is fixed, and some frozen input goes into it.
  [[nodiscard]] bool is_derived(graph::Value value) const { return origins_[value].bytes > 0; }
  // Whether it is derived, and takes no more memory than those inputs. A dequantized weight is not.
  [[nodiscard]] bool is_weight(graph::Value value) const { return origins_[value].is_weight; }

 private:
  struct Origin {
    bool is_fixed = false;
    bool is_weight = false;
    int64_t bytes = 0;  // of the frozen inputs, each counted once for each path to it
  };

  std::vector<Origin> origins_;
};

bool has_frozen_inputs(const graph::Graph& graph);

}  // namespace fw::passes
