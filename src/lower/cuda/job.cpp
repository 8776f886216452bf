#include "lower/cuda/job.h"

#include <algorithm>
#include <array>
#include <bit>

#include "lower/elementwise.h"

namespace fw::lower::cuda {
namespace {

bool is_aligned_in(const fusion::Group& group, fusion::BufferId buffer) {
  bool is_unaligned = false;
  for_each_window(group, [&](const fusion::Window& window) {
    is_unaligned |= window.buffer == buffer && window.is_unaligned;
  });
  return !is_unaligned;
}

kernel::Features features_for(const fusion::Group& group) {
  const fusion::Group::Kind kind = group.kind;
  return {.float16_conversion = true,
          .rounding = true,
          .fused_multiply_add = true,
          .long_conversion = true,
          .fast_library = true,
          .fast_gathers = true,
          .lockstep = kind != fusion::Group::Kind::Map && kind != fusion::Group::Kind::Scatter,
          .bfloat16_conversion = true,
          .starts_aligned = [&](size_t buffer) { return is_aligned_in(group, buffer); }};
}

template <typename Record>
void append_record(Emitter& kb, const Record& record) {
  kb.append_sizes(std::bit_cast<std::array<Expr, sizeof record / sizeof(Expr)>>(record));
}

}  // namespace

Job::Job(const graph::Graph& source, const fusion::Group& work, const target::Target& target,
         Workspaces& shared)
    : lower::Job(source, work, features_for(work), shared),
      gpu(target.gpu.value()),
      has_tensor_cores(target.has_matrix_unit) {}

bool Job::starts_aligned(fusion::BufferId buffer) const { return is_aligned_in(group, buffer); }

void Job::add_kernel(const std::function<void(Emitter&)>& emit) {
  add_launch([&](Emitter& kb) {
    describe_launch(kb, kBlockThreads);
    begin(kb, kBlockThreads);
    emit(kb);
  });
}

void Job::describe_launch(Emitter& kb, int threads, std::span<const TensorMap> maps) const {
  for (const TensorMap& map : maps) append_record(kb, map);
  append_record(kb, fw::cuda::Trailer<Expr>{std::ssize(maps), threads, gpu.is_sm_90a ? 1 : 0});
}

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

Expr clamped(Emitter& kb, Expr place, Expr extent) {
  if (sym::proves_lt(place, extent)) return place;
  return kb.bind(kb.index(sym::min(place, extent - 1)), extent);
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
