// The caller's side of a run: its tensors, its allocator and its functions.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/dtype.h"

namespace fw::runtime {

// Whatever the host knows a tensor by. The runtime keeps it for as long as it needs the tensor.
using Handle = std::shared_ptr<void>;

struct Memory {
  void* data = nullptr;  // the address of the first element
  Handle handle;
};

// Strides count elements.
struct Layout {
  DType dtype = DType::Opaque;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;
};

struct Tensor {
  Memory memory;
  Layout layout;
};

// Only the calling thread enters it or drops a handle, and never while kernels run. What it throws
// passes through Executable::run.
class Host {
 public:
  virtual ~Host() = default;

  virtual Memory allocate(const Layout& layout) = 0;
  // Runs one of its functions, and fills in `results` and `binds`.
  virtual void call(int64_t callee, std::span<const Handle> operands,
                    std::span<const int64_t> sizes, std::span<Handle> results,
                    std::span<int64_t> binds) = 0;
  // A call's result in the layout that kernels expect, which may take a copy.
  virtual Memory lay_out(Handle result, const Layout& layout) = 0;
  // The run no longer needs this input, which was donated.
  virtual void release_input(size_t /*number*/) {}
};

}  // namespace fw::runtime
