// The loops that every schedule is made of.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "lower/emitter.h"

namespace fw::lower {

using fusion::Axis;
using kernel::Lanes;
using kernel::Pointer;
using kernel::Value;
using kernel::Values;

// A range of `count` indices along an axis. `capacity` bounds the count in every task.
struct Span {
  Expr axis;
  Expr first;
  Expr count;
  Expr capacity;

  static Span whole(const Axis& of) { return {of.index, 0, of.extent, of.extent}; }

  [[nodiscard]] Expr pieces(Expr length) const { return sym::ceil_div(count, length); }
  // Piece number `number`, when the span is cut into pieces of `length`. The last may be short.
  [[nodiscard]] Span piece(Expr number, Expr length) const;
};

// The length that cuts `extent` into the fewest pieces of at most about `longest`, all nearly
// equal. It is a multiple of `unit`.
Expr balanced_length(Expr extent, int64_t longest, int64_t unit);

// The lanes that suit an axis: `width`, or fewer if the axis is known to be shorter.
int fit_width(int width, Expr extent);

// Likewise, for vectors that may overlap: of those from `narrow` to `wide`, the one that computes
// the fewest elements twice, or else a narrower one that the axis fills.
int fill_width(int wide, int narrow, Expr extent);

// Covers `count` places with vectors: whole ones in a loop, then at most one partial one.
void for_vectors(Emitter& kb, Expr count, int width,
                 const std::function<void(Expr, const Lanes&)>& body);

// Visits a span of the places in a row-major grid, without a division for each.
void for_places(Emitter& kb, const Span& span, const std::vector<Expr>& grid,
                const std::function<void(const std::vector<Expr>&)>& body);

// The value of an integer scalar as an index, which is brought into its range if it is not there.
Expr clamped(Emitter& kb, ScalarId id, Point place, Expr least, Expr most);

std::vector<Expr> extents_of(std::span<const Axis> axes);
Point place_at(Point point, std::span<const Axis> axes, std::span<const Expr> coordinates);

// Gives each task one place in `batch`, and one in a grid of `extents`, which it returns.
struct Task {
  Point point;
  Expr batch;  // in row-major order
  std::vector<Expr> place;
};
Task batched_task(Emitter& kb, std::span<const Axis> batch, std::vector<Expr> extents);

}  // namespace fw::lower
