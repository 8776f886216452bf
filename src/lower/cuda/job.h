// One fused group on its way to CUDA kernels, and what the schedules have in common.
#pragma once

#include "kernel/threads.h"
#include "lower/job.h"
#include "lower/loops.h"
#include "lower/traffic.h"
#include "target/target.h"

namespace fw::lower::cuda {

using fw::cuda::kBlockThreads;
using fw::cuda::kWarpThreads;
using TensorMap = fw::cuda::TensorMap<Expr>;

class Job : public lower::Job {
 public:
  Job(const graph::Graph& source, const fusion::Group& work, const target::Target& target,
      Workspaces& shared);

  // A kernel of kBlockThreads threads, which first of all waits for those before it.
  void add_kernel(const std::function<void(Emitter&)>& emit);
  // Tells the runtime how to launch the kernel that is being emitted.
  void describe_launch(Emitter& kb, int threads, std::span<const TensorMap> maps = {}) const;

  [[nodiscard]] bool starts_aligned(fusion::BufferId buffer) const;

  const target::Gpu& gpu;
  bool has_tensor_cores;
};

void for_each_window(auto& group, const auto& visit) {
  for (auto& [value, window] : group.loads) visit(window);
  for (auto& store : group.stores) visit(store.destination);
  if (group.result) visit(*group.result);
}

// The lanes with which a thread moves 16 bytes at a time, or 8 of the smallest elements.
int vector_width(int64_t element_bytes);
int vector_width(const Traffic& traffic);

// Vector number `number` of an axis. The last may be short.
Point vector_at(const Point& point, const Axis& axis, Expr number, int width);

// The place itself, or the last one if that lies beyond the edge. There must be a last one.
Expr clamped(Emitter& kb, Expr place, Expr extent);

// Gives each place in the grid a thread of its own. Neighbours along the last axis share a warp.
void for_each_thread(Emitter& kb, const std::vector<Expr>& grid,
                     const std::function<void(const std::vector<Expr>&)>& body);

// Combines x over the threads of a warp whose numbers differ only in the bits from `first` up to,
// but without, `end`. Each of them gets the result.
Value reduce_in_warp(Value x, graph::Op reduction, int first, int end);

void schedule_map(Job& job);
void schedule_rows(Job& job);
void schedule_matmul(Job& job);
void schedule_attention(Job& job);
void schedule_scatter(Job& job);

}  // namespace fw::lower::cuda
