// When each of a program's size formulas can be evaluated: at the start of a call, or after the
// step that binds the last of its symbols.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/program.h"

namespace fw::runtime {

// Its methods fill in a table with one value for each SizeId. Overflow throws InvalidInput.
class SizePlan {
 public:
  // Throws InvalidInput if nothing binds some symbol.
  explicit SizePlan(const program::Program& program);

  // The table before any symbol is bound.
  [[nodiscard]] const std::vector<int64_t>& constants() const { return constants_; }

  void after_inputs(std::span<int64_t> sizes) const;
  // `values` are those of the symbols that the step binds.
  void after_step(program::StepId step, std::span<const int64_t> values,
                  std::span<int64_t> sizes) const;

 private:
  void evaluate(size_t stage, std::span<int64_t> sizes) const;

  const program::Program* program_;
  std::vector<int64_t> constants_;
  // Stage 0 follows the inputs, and stage i + 1 follows step i.
  std::vector<size_t> stages_;                          // by SizeId
  std::vector<std::vector<program::SizeId>> formulas_;  // by stage
};

}  // namespace fw::runtime
