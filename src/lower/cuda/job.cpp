#include "lower/cuda/job.h"

#include <algorithm>

#include "lower/elementwise.h"

namespace fw::lower::cuda {
namespace {

kernel::Features features_for(fusion::Group::Kind kind) {
  return {.float16_conversion = true,
          .rounding = true,
          .fused_multiply_add = true,
          .long_conversion = true,
          .fast_library = true,
          .fast_gathers = true,
          .lockstep = kind != fusion::Group::Kind::Map && kind != fusion::Group::Kind::Scatter};
}

}  // namespace

Job::Job(const graph::Graph& source, const fusion::Group& work, const target::Target& gpu,
         Workspaces& shared)
    : lower::Job(source, work, features_for(work.kind), shared),
      multiprocessors(gpu.gpu.value().multiprocessors),
      has_tensor_cores(gpu.has_matrix_unit) {}

int vector_width(int64_t element_bytes) {
  return static_cast<int>(16 / std::max<int64_t>(element_bytes, 2));
}

// An index tensor beside 16-bit floats should not shorten their vectors.
int vector_width(const Traffic& traffic) {
  int64_t smallest = 8;
  for (const Access& access : traffic.accesses())
    smallest = std::min(smallest, size_of(access.dtype));
  return vector_width(smallest);
}

Point vector_at(const Point& point, const Axis& axis, Expr number, int width) {
  const bool is_whole = axis.extent % width == 0;
  const Expr active = is_whole ? width : sym::min(axis.extent - number * width, width);
  return point.along(axis.index, number * width, {width, active});
}

void for_each_thread(Emitter& kb, const std::vector<Expr>& grid,
                     const std::function<void(const std::vector<Expr>&)>& body) {
  const Expr count = sym::product(grid);
  const Expr block = kb.task_grid({{sym::ceil_div(count, kBlockThreads)}})[0];
  const Expr number = block * kBlockThreads + thread_number(kb);
  kb.when_less(number, count, [&] { body(kb.unflatten(kb.bind(kb.index(number), count), grid)); });
}

Value reduce_in_warp(Value x, graph::Op reduction, int first, int end) {
  for (int distance = first; distance < end; distance *= 2)
    x = combine(reduction, x, kernel::exchange(x, distance));
  return x;
}

}  // namespace fw::lower::cuda
