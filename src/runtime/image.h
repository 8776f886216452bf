// A program's code and constants, in memory where kernels can run and read them.
#pragma once

#include <vector>

#include "fusewright/kernel_abi.h"
#include "program/program.h"
#include "runtime/pages.h"

namespace fw::runtime {

class Image {
 public:
  explicit Image(const program::Program& program);

  [[nodiscard]] fw_kernel kernel(program::CodeId code) const { return kernels_[code]; }
  // By BufferId: each constant's address, and null for every other buffer.
  [[nodiscard]] const std::vector<void*>& addresses() const { return addresses_; }

 private:
  std::vector<Pages> code_;
  std::vector<fw_kernel> kernels_;
  Pages constants_;
  std::vector<void*> addresses_;
};

}  // namespace fw::runtime
