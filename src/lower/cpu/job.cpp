#include "lower/cpu/job.h"

#include <algorithm>
#include <bit>

namespace fw::lower::cpu {

Job::Job(const graph::Graph& source, const fusion::Group& work, const target::Target& cpu,
         Workspaces& shared)
    : lower::Job(source, work,
                 {cpu.instructions.float16_conversion, cpu.instructions.rounding,
                  cpu.instructions.byte_lookup, cpu.instructions.fused_multiply_add,
                  cpu.instructions.is_emulated},
                 shared),
      target(cpu) {}

int64_t elements_per_task(int cost) {
  return std::clamp<int64_t>(std::bit_floor(65536U / std::max(cost, 1)), 1024, 16384);
}

}  // namespace fw::lower::cpu
