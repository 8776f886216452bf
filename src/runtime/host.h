// The caller's side of a run: its tensors, its allocator and its functions.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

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

  // From the first element to the end of the last, for strides that are not negative.
  [[nodiscard]] int64_t bytes() const;
  [[nodiscard]] bool has_type_of(const Layout& other) const;
  // Whether every element has the same place in both. They must have the same type.
  [[nodiscard]] bool has_places_of(const Layout& other) const;
};

struct Tensor {
  Memory memory;
  Layout layout;
};

// What goes into a program.
struct Arguments {
  std::span<const Tensor> tensors;
  std::span<const int64_t> sizes;
  std::span<const std::string> size_names;  // for errors, if they have any
};

// Tensors and integers, with room for the layouts. Filling it again reuses that room.
struct Values {
  Values() = default;  // a copy would point into the original
  Values(Values&&) = default;
  Values& operator=(Values&&) = default;

  std::vector<Tensor> tensors;
  std::vector<int64_t> sizes;
  std::vector<int64_t> numbers;  // which the layouts point into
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
  // The steps from here on may take long, so a host that holds a lock should let go of it.
  virtual void before_long_work() {}
  // The run no longer needs this input, which was donated.
  virtual void release_input(size_t /*number*/) {}
  // On a GPU: the stream in whose order its own work runs and its memory is reused.
  virtual void* stream() { return nullptr; }

  Memory allocate_bytes(int64_t count);
};

}  // namespace fw::runtime
