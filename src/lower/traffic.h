// The memory access pattern of some scalar expressions, and the loop order that follows from it.
#pragma once

#include <optional>
#include <vector>

#include "lower/emitter.h"

namespace fw::lower {

using fusion::Axis;

// The loads and stores behind some scalars.
class Traffic {
 public:
  Traffic(const Scalars& scalars, const std::vector<ScalarId>& roots,
          const std::vector<Store>& stores = {});

  // The cost of computing one element. See fusion/cost.h.
  [[nodiscard]] int cost() const { return cost_; }
  [[nodiscard]] std::vector<Access> accesses() const;  // stores first

  // In bytes, of the values that it loads and computes.
  [[nodiscard]] int64_t widest_element() const { return widest_element_; }
  [[nodiscard]] bool updates_in_place() const;
  // Whether every index has a fixed stride along the axis, so that vectors may start anywhere.
  [[nodiscard]] bool is_affine(Expr axis) const;

  // The cost of vectorizing along this axis: 0 unless some access would gather or scatter.
  [[nodiscard]] int gather_cost(Expr axis, int width) const;
  // Whether it would not even need a shuffle.
  [[nodiscard]] bool is_consecutive(Expr axis, int width) const;
  // Whether the lanes of a vector along this axis lie `step` elements apart, for the access.
  [[nodiscard]] bool has_step(const Access& access, Expr axis, int width, int step) const;

  // Whether some load changes along the axis, but not within a run of `length`: a block's scale.
  [[nodiscard]] bool is_shared(Expr axis, int length) const;

  // Whether every access and index is constant within each such run.
  [[nodiscard]] bool is_invariant(Expr axis, int length) const;

  // Whether going past the end of `inner` is the same as a step along `outer`.
  [[nodiscard]] bool walks_as_one(const Axis& outer, const Axis& inner) const;

  struct Loops {
    std::vector<Axis> axes;  // outermost first; never empty
    size_t vector = 0;       // the one that suits vectors best
    Point origin;            // pins the axes that were merged into others
  };
  // Orders the axes by stride, and merges neighbours that every access walks as one.
  [[nodiscard]] Loops arrange(std::vector<Axis> axes, int width) const;

 private:
  [[nodiscard]] std::optional<int64_t> step_of(const Access& access, Expr axis, int width) const;
  [[nodiscard]] int cost_of_vectors(const Axis& axis, int width) const;
  [[nodiscard]] int64_t typical_stride(Expr axis) const;

  const Scalars* scalars_;
  std::vector<Access> loads_;
  std::vector<Access> stores_;
  std::vector<Expr> indices_;  // every offset, and every index that is used as a value
  int cost_ = 0;
  int64_t widest_element_ = 1;
};

}  // namespace fw::lower
