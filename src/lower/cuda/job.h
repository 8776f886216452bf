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

class Job : public lower::Job {
 public:
  Job(const graph::Graph& source, const fusion::Group& work, const target::Target& gpu,
      Workspaces& shared);

  int multiprocessors;
  bool has_tensor_cores;
};

// The lanes with which a thread moves 16 bytes at a time, or 8 of the smallest elements.
int vector_width(int64_t element_bytes);
int vector_width(const Traffic& traffic);

// Vector number `number` of an axis. The last may be short.
Point vector_at(const Point& point, const Axis& axis, Expr number, int width);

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
