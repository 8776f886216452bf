// An arena is a row of slots, each as large as the largest buffer that ever lies in it. Buffers
// whose lives do not overlap share a slot, so offsets are formulas that hold for every size.
#pragma once

#include <cstddef>
#include <vector>

#include "sym/expr.h"

namespace fw::compiler {

class Arena {
 public:
  size_t take(sym::Expr bytes);
  void give_back(size_t slot) { free_.push_back(slot); }
  [[nodiscard]] bool is_idle() const { return free_.size() == sizes_.size(); }

  // One more than there are slots: the last is the arena's size.
  [[nodiscard]] std::vector<sym::Expr> offsets() const;

 private:
  std::vector<sym::Expr> sizes_;
  std::vector<size_t> free_;
};

}  // namespace fw::compiler
