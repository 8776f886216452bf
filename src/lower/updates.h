// The work of a scatter for one element of its updates, on any device.
#pragma once

#include <span>
#include <vector>

#include "lower/job.h"

namespace fw::lower {

class Updates {
 public:
  explicit Updates(Job& job);

  // Updates can meet in one place only if they agree along the axes that the table shares with
  // them. Returns the table's own number for such an axis of the group.
  [[nodiscard]] std::optional<size_t> shared_axis(size_t axis) const;

  [[nodiscard]] ScalarId update() const { return operands_.front(); }
  [[nodiscard]] std::span<const ScalarId> indices() const {
    return std::span(operands_).subspan(1);
  }

  // The element of the table that the update goes to. Its indices are checked.
  fusion::Index find_place(Emitter& kb, Point& point) const;
  // The place along the first axis that is indexed.
  [[nodiscard]] Expr first_index(const fusion::Index& place) const;
  [[nodiscard]] Access destination(const fusion::Index& place) const;
  void apply(Emitter& kb, Point& point, const fusion::Index& place) const;

 private:
  const fusion::Group* group_;
  const graph::Node* node_;
  std::vector<ScalarId> operands_;  // the update, then the indices
};

}  // namespace fw::lower
