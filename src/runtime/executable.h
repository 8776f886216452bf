// Runs a Program.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "program/program.h"
#include "runtime/host.h"
#include "runtime/trace.h"

namespace fw::runtime {

struct Results {
  std::vector<Memory> tensors;
  std::vector<int64_t> sizes;
};

struct Plan;

// A Program with its code mapped. Any number of threads may run it at once.
class Executable {
 public:
  explicit Executable(program::Program program);
  ~Executable();
  Executable(const Executable&) = delete;  // its plan points to its program
  Executable& operator=(const Executable&) = delete;

  [[nodiscard]] const program::Program& program() const { return program_; }

  // Checks the inputs, and runs every step on up to `threads` threads.
  Results run(std::span<const Tensor> inputs, std::span<const int64_t> size_inputs, Host& host,
              int threads, Trace* trace = nullptr) const;

 private:
  program::Program program_;
  std::unique_ptr<const Plan> plan_;
};

}  // namespace fw::runtime
