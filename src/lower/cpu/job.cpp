#include "lower/cpu/job.h"

#include <algorithm>
#include <bit>

namespace fw::lower::cpu {

Job::Job(const graph::Graph& source, const fusion::Group& work, const target::Target& cpu,
         Workspaces& shared)
    : lower::Job(source, work,
                 {.float16_conversion = cpu.instructions.float16_conversion,
                  .rounding = cpu.instructions.rounding,
                  .byte_lookup = cpu.instructions.byte_lookup,
                  .fused_multiply_add = cpu.instructions.fused_multiply_add,
                  .long_conversion = cpu.vector_bytes == 64 ||
                                     cpu.instructions.architecture == target::Architecture::AArch64,
                  .is_emulated = cpu.instructions.is_emulated},
                 shared),
      target(cpu) {}

int64_t elements_per_task(int cost) {
  return std::clamp<int64_t>(std::bit_floor(65536U / std::max(cost, 1)), 1024, 16384);
}

}  // namespace fw::lower::cpu
