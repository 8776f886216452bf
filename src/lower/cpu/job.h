// One fused group on its way to CPU kernels, and the schedules that can lower it.
#pragma once

#include "lower/cpu/schedule.h"
#include "lower/job.h"
#include "target/target.h"

namespace fw::lower::cpu {

class Job : public lower::Job {
 public:
  Job(const graph::Graph& source, const fusion::Group& work, const target::Target& cpu,
      Workspaces& shared);

  // Has the kernel's writes go past the caches if they are too many to stay there. Such a store
  // does not read the line first, which saves a third of a copy's traffic.
  void stream_large_writes(Emitter& kb);

  const target::Target& target;
  Numerics numerics;
};

// Enough elements of this cost to keep a thread busy for a microsecond or two: a power of two.
int64_t elements_per_task(int cost);

void schedule_map(Job& job);
void schedule_rows(Job& job);
void schedule_matmul(Job& job);
void schedule_packed_matmul(Job& job);
void schedule_attention(Job& job);
void schedule_paged_attention(Job& job);
void schedule_attention_gradient(Job& job);
void schedule_convolution(Job& job);
void schedule_depthwise(Job& job);
void schedule_winograd(Job& job);
void schedule_scan(Job& job);
void schedule_scatter(Job& job);
void schedule_repeat(Job& job);
void schedule_sort(Job& job);
void schedule_check(Job& job);

}  // namespace fw::lower::cpu
