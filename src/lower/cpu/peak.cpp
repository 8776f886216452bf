// A kernel that measures peak FLOP/s for profiles: independent chains of multiply-adds in
// registers.
#include "lower/cpu/schedule.h"

namespace fw::lower::cpu {

PeakKernel peak_kernel(const target::Target& target) {
  constexpr int64_t kSteps = 20'000;
  constexpr int64_t kTasks = 64;
  const int chains = target.vector_registers * 3 / 4;
  const int width = target.lanes(DType::F32);

  kernel::Builder kb({});
  const Expr task = kb.task_grid({{kTasks}})[0];
  const kernel::Value shift = splat(convert(kb.index(task), DType::F32), width);
  std::vector<kernel::Variable> sums;
  sums.reserve(chains);
  for (int i = 0; i < chains; ++i) sums.push_back(kb.variable(shift + (i + 1)));
  kb.loop(kSteps, [&](Expr /*step*/) {
    for (const kernel::Variable sum : sums) kb.set(sum, mul_add(kb.get(sum), 0.75, shift));
  });
  const kernel::Pointer results = kb.scratch(DType::F32, chains * width);
  for (int i = 0; i < chains; ++i) kb.store_vector(results + i * width, kb.get(sums[i]));
  return {kb.finish(), 2 * kSteps * chains * width};
}

}  // namespace fw::lower::cpu
