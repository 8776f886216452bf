#include "interp/movement.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/format.h"
#include "interp/elementwise.h"

namespace fw::interp {
namespace {

// result[i] = x[j], where `map` fills in j from i and from i's position.
template <typename Map>
void remap(Tensor& result, const Tensor& x, Map map) {
  std::vector<int64_t> j(x.shape.size());
  for_each_index(result.shape, [&](Index i, int64_t position) {
    map(j, i, position);
    result.set(position, x[x.position(j)]);
  });
}

int64_t check_index(int64_t index, int64_t extent, const graph::Attributes& attributes = {}) {
  const int64_t wrapped = attributes.wraps && index < 0 ? index + extent : index;
  if (wrapped >= 0 && wrapped < extent) return wrapped;
  raise(attributes.failure,
        fmt::format("index {} is out of range for an axis of size {}", index, extent));
}

// Where in the table a gather or a scatter goes for the element at `i` of its indices.
int64_t look_up(const Tensor& table, Operands indices, const graph::Attributes& attributes, Index i,
                int64_t position) {
  std::vector<int64_t> j;
  auto next = indices.begin();
  for (const int64_t axis : attributes.axes) {
    const int64_t index = axis == graph::kIndexed ? (**next++)[position].integer() : i[axis];
    j.push_back(check_index(index, table.shape[j.size()], attributes));
  }
  return table.position(j);
}

}  // namespace

void reshape(Tensor& result, const Tensor& x) {
  if (result.size() != x.size()) {
    throw InvalidInput(fmt::format("cannot reshape {} into {}", x.shape, result.shape));
  }
  result.data = x.data;
}

void broadcast(Tensor& result, const Tensor& x) {
  remap(result, x, [&](std::span<int64_t> j, Index i, int64_t) {
    for (size_t d = 0; d < j.size(); ++d) j[d] = x.shape[d] == 1 ? 0 : i[d];
  });
}

void permute(Tensor& result, const Tensor& x, std::span<const int64_t> axes) {
  remap(result, x, [&](std::span<int64_t> j, Index i, int64_t) {
    for (size_t d = 0; d < j.size(); ++d) j[axes[d]] = i[d];
  });
}

void slice(Tensor& result, const Tensor& x, Index starts, std::span<const int64_t> steps) {
  remap(result, x, [&](std::span<int64_t> j, Index i, int64_t) {
    for (size_t d = 0; d < j.size(); ++d) {
      j[d] = check_index(checked_add(starts[d], checked_mul(i[d], steps[d])), x.shape[d]);
    }
  });
}

void windows(Tensor& result, const Tensor& x, int64_t axis, int64_t step, int64_t dilation) {
  remap(result, x, [&](std::span<int64_t> j, Index i, int64_t) {
    std::ranges::copy(i.first(j.size()), j.begin());
    j[axis] = check_index(checked_add(checked_mul(i[axis], step), checked_mul(i.back(), dilation)),
                          x.shape[axis]);
  });
}

void concat(Tensor& result, Operands pieces, int64_t axis) {
  std::vector<int64_t> i;
  int64_t start = 0;
  for (const Tensor* piece : pieces) {
    for_each_index(piece->shape, [&](Index j, int64_t position) {
      i.assign(j.begin(), j.end());
      i[axis] += start;
      result.set(result.position(i), (*piece)[position]);
    });
    start += piece->shape[axis];
  }
}

void gather(Tensor& result, const Tensor& table, Operands indices,
            const graph::Attributes& attributes) {
  for_each_index(result.shape, [&](Index i, int64_t position) {
    result.set(position, table[look_up(table, indices, attributes, i, position)]);
  });
}

void scatter(Tensor& result, const Tensor& table, const Tensor& updates, Operands indices,
             const graph::Attributes& attributes) {
  result.data = table.data;
  const std::optional<graph::Op> combine = attributes.combine;
  for_each_index(updates.shape, [&](Index i, int64_t position) {
    const int64_t place = look_up(table, indices, attributes, i, position);
    const Scalar update = updates[position];
    result.set(place, combine ? apply(step_of(*combine), result.dtype, {{result[place], update}})
                              : update);
  });
}

}  // namespace fw::interp
