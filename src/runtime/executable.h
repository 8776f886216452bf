// Runs a Program.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "program/program.h"

namespace fw::runtime {

// Borrowed memory: `data` is the address of the first element, and strides count elements.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::Opaque;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;
};

// The caller's side of a run. It owns every Host buffer, and takes the outputs from among them
// afterwards. Only the calling thread enters it, and never while kernels run. What it throws
// passes through Executable::run.
class Host {
 public:
  virtual ~Host() = default;

  virtual void* allocate(program::BufferId buffer, DType dtype, std::span<const int64_t> shape,
                         std::span<const int64_t> strides) = 0;
  virtual void release(program::BufferId buffer) = 0;

  // Runs the callee, keeps the tensors that it returns as `call.results`, and fills in `binds`.
  virtual void call(const program::HostCall& call, std::span<const int64_t> sizes,
                    std::span<int64_t> binds) = 0;
  // Asked once for each result that is not Opaque, when its sizes are known. Returns its address
  // in this layout, which the host may have to copy it into.
  virtual void* result(program::BufferId buffer, DType dtype, std::span<const int64_t> shape,
                       std::span<const int64_t> strides) = 0;
};

struct Plan;

// A Program with its code mapped. Any number of threads may run it at once.
class Executable {
 public:
  explicit Executable(program::Program program);
  ~Executable();

  [[nodiscard]] const program::Program& program() const;

  // Checks the inputs, runs every step on up to `threads` threads, and returns the size outputs.
  std::vector<int64_t> run(std::span<const Tensor> inputs, std::span<const int64_t> size_inputs,
                           Host& host, int threads) const;

 private:
  std::unique_ptr<const Plan> plan_;
};

}  // namespace fw::runtime
