// Index-set splitting for a map that reads piecewise concatenations (fusion/piecewise.h).
//
// The vector axis is cut into *runs*, within which no concatenation changes its piece. The
// *interior* is where each is in its longest piece, and there the loop has no branches:
//
//   pad(x)[j] + pad(x)[j + 2]      | 0 + x[1] |  x[j - 1] + x[j + 1] ...  | x[n - 2] + 0 |
//                                      edge            interior                edge
#pragma once

#include <functional>
#include <vector>

#include "lower/loops.h"

namespace fw::lower::cpu {

class Pieces {
 public:
  explicit Pieces(const Scalars& scalars);

  [[nodiscard]] bool empty() const { return concats_.empty(); }
  // Whether runs along the axis are the same for every row. If not, it cannot have vectors.
  [[nodiscard]] bool has_runs_along(Expr axis) const;
  // Whether some piece along the axis is only a few elements long.
  [[nodiscard]] bool has_thin_edge(Expr axis) const;

  void for_runs(Emitter& kb, const Span& columns,
                const std::function<void(const Span&)>& body) const;
  // Null if a loop for the interior is not worth its code.
  std::optional<Value> is_interior(Emitter& kb, const Point& point) const;

 private:
  const Scalars* scalars_;
  std::vector<ScalarId> concats_;
};

}  // namespace fw::lower::cpu
