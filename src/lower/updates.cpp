#include "lower/updates.h"

#include <algorithm>

#include "lower/convert.h"
#include "lower/elementwise.h"

namespace fw::lower {

Updates::Updates(Job& job) : group_(&job.group), node_(&job.graph[job.group.anchor.value()]) {
  for (const graph::Value operand : std::span(node_->operands).subspan(1)) {
    operands_.push_back(job.scalars.element(operand, job.group.index()));
  }
}

std::optional<size_t> Updates::shared_axis(size_t axis) const {
  const std::vector<int64_t>& axes = node_->attributes.axes;
  const auto found = std::ranges::find(axes, axis);
  return found == axes.end() ? std::nullopt : std::optional<size_t>(found - axes.begin());
}

fusion::Index Updates::find_place(Emitter& kb, Point& point) const {
  fusion::Index place;
  auto next_index = operands_.begin() + 1;
  for (const int64_t axis : node_->attributes.axes) {
    place.push_back(axis != graph::kIndexed ? group_->axes[axis].index
                                            : kb.look_up(kb.value(*next_index++, point),
                                                         node_->type.shape[place.size()],
                                                         group_->anchor.value(), point));
  }
  return place;
}

Expr Updates::first_index(const fusion::Index& place) const {
  const std::vector<int64_t>& axes = node_->attributes.axes;
  return place.at(std::ranges::find(axes, graph::kIndexed) - axes.begin());
}

Access Updates::destination(const fusion::Index& place) const {
  return access_to(group_->result.value(), node_->type.dtype, place);
}

void Updates::apply(Emitter& kb, Point& point, const fusion::Index& place) const {
  const DType dtype = node_->type.dtype;
  const kernel::Pointer element = kb.locate(destination(place), point);
  kernel::Value value = kb.value(operands_[0], point);
  if (const auto reduction = node_->attributes.combine) {
    value = combine(*reduction, from_storage(kb.load(element, point.lanes), dtype), value);
  }
  kb.store(element, to_storage(value, dtype), point.lanes);
}

}  // namespace fw::lower
