#include "lower/cpu/job.h"

#include <algorithm>
#include <bit>

#include "lower/loops.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {

Job::Job(const graph::Graph& source, const fusion::Group& work, const target::Target& cpu,
         Workspaces& shared)
    : lower::Job(source, work,
                 {.float16_conversion = cpu.instructions.float16_conversion,
                  .rounding = cpu.instructions.rounding,
                  .byte_lookup = cpu.instructions.byte_lookup,
                  .dot_in_halves = cpu.vector_bytes >= 32 && !cpu.instructions.is_emulated,
                  .fused_multiply_add = cpu.instructions.fused_multiply_add,
                  .long_conversion = cpu.vector_bytes == 64 ||
                                     cpu.instructions.architecture == target::Architecture::AArch64,
                  .is_emulated = cpu.instructions.is_emulated},
                 shared),
      target(cpu) {}

void Job::stream_large_writes(Emitter& kb) {
  // On Zen 3, with 32 MB of L3, a copy of 16 MB loses 20% by it and one of 32 MB gains 95%.
  constexpr int64_t kLeastBytes = 24 << 20;
  constexpr size_t kMostStreams = 4;  // a core has few buffers in which to combine such stores
  const Expr points = sym::product(extents_of(group.axes));
  Expr bytes = 0;
  for (const Store& store : scalars.stores()) {
    if (!store.per_row) bytes = bytes + points * size_of(store.destination.dtype);
  }
  if (!target.gains_from_streaming() || scalars.stores().size() > kMostStreams ||
      Traffic(scalars, {}, scalars.stores()).updates_in_place()) {
    return;
  }
  // The kernel asks even if the size is known, so that it serves other sizes too.
  kb.stream_writes_if(kb.index(argument(bytes)) >= kLeastBytes);
}

int64_t elements_per_task(int cost) {
  return std::clamp<int64_t>(std::bit_floor(65536U / std::max(cost, 1)), 1024, 16384);
}

}  // namespace fw::lower::cpu
