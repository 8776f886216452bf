// Which kernels share a launch. Siblings do, if none needs another. With `streams`, so does each
// small kernel with the first launch of small ones that comes after all that it depends on.
#pragma once

#include <vector>

#include "compiler/memory_plan.h"

namespace fw::compiler {

// The kernels of one fusion group, in order, each as a launch of its own.
struct Stage {
  std::vector<Work> preparations;  // they write only workspaces
  std::vector<Work> results;       // at most one of them has any tasks
  bool is_sibling = false;
  bool is_small = false;
};

class Launches {
 public:
  explicit Launches(bool streams) : streams_(streams) {}

  // Returns whether it has joined its sibling.
  bool add(Stage stage);
  // Nothing moves past it.
  void add_statement(Work work);
  std::vector<Work> finish();

 private:
  void place_family();
  void place(Work launch, bool is_small);

  bool streams_;
  std::vector<Work> work_;
  size_t first_open_ = 0;    // the place after the last statement
  std::vector<bool> small_;  // for each of `work_`
  Stage family_;             // siblings that wait for more
};

}  // namespace fw::compiler
