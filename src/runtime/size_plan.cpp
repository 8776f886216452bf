#include "runtime/size_plan.h"

#include <algorithm>
#include <string>

#include "base/error.h"

namespace fw::runtime {
namespace {

using program::Formula;
using program::SizeId;

constexpr size_t kNever = SIZE_MAX;

std::span<const SizeId> bound_by(const program::Step& step) {
  if (const auto* call = std::get_if<program::Call>(&step.action)) return call->binds;
  if (const auto* bind = std::get_if<program::Bind>(&step.action)) return {&bind->symbol, 1};
  return {};
}

// The earliest stage at which each size stands in a place that would bind it.
std::vector<size_t> binding_stages(const program::Program& program) {
  std::vector<size_t> stages(program.sizes.size(), kNever);
  for (const program::Dimension& dimension : program.dimensions) stages[dimension.size] = 0;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const SizeId id : bound_by(program.steps[step]))
      stages[id] = std::min(stages[id], step + 1);
  }
  return stages;
}

}  // namespace

SizePlan::SizePlan(const program::Program& program)
    : program_(&program),
      constants_(program.sizes.size()),
      stages_(binding_stages(program)),
      formulas_(program.steps.size() + 1) {
  for (SizeId id = 0; id < program.sizes.size(); ++id) {
    const Formula& formula = program.sizes[id];
    if (formula.op == Formula::Op::Constant) {
      constants_[id] = formula.constant;
      stages_[id] = 0;
    } else if (formula.op != Formula::Op::Symbol) {
      stages_[id] = std::max(stages_[formula.left], stages_[formula.right]);
      formulas_[stages_[id]].push_back(id);
    } else if (stages_[id] == kNever) {
      throw InvalidInput("invalid program: nothing binds size " + std::to_string(id));
    }
  }
}

void SizePlan::after_inputs(std::span<int64_t> sizes) const { evaluate(0, sizes); }

void SizePlan::after_step(program::StepId step, std::span<const int64_t> values,
                          std::span<int64_t> sizes) const {
  const auto binds = bound_by(program_->steps[step]);
  for (size_t i = 0; i < binds.size(); ++i) {
    if (stages_[binds[i]] == step + 1) sizes[binds[i]] = values[i];
  }
  evaluate(step + 1, sizes);
}

void SizePlan::evaluate(size_t stage, std::span<int64_t> sizes) const {
  for (const SizeId id : formulas_[stage]) {
    const Formula& formula = program_->sizes[id];
    sizes[id] = formula.apply(sizes[formula.left], sizes[formula.right]);
  }
}

}  // namespace fw::runtime
