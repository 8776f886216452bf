// Programs put together by hand, with C++ functions for kernels, to test the runtime by itself.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "fusewright/kernel_abi.h"
#include "program/program.h"
#include "runtime/executable.h"

namespace fw::test {

struct HandMade {
  program::SizeId constant(int64_t value);
  program::SizeId symbol();
  program::SizeId formula(program::Formula::Op op, program::SizeId left, program::SizeId right);

  // Of i64. An Input joins the program's inputs, and an Arena buffer gets a place of its own.
  program::BufferId vector(program::Storage storage, program::SizeId length);
  // Allocates a vector and returns it to the caller.
  program::BufferId output(program::SizeId length);

  void step(decltype(program::Step::action) action);
  // With 8 bytes of scratch.
  void launch(fw_kernel kernel, std::vector<program::BufferId> buffers,
              std::vector<program::SizeId> sizes, program::SizeId tasks,
              std::vector<program::Check> checks = {});

  program::Program program{.sizes = {program::Formula{}}};  // size 0 is the empty arena's
};

// A host whose buffers are vectors of i64, which start out as zeros.
struct VectorHost : runtime::Host {
  void* allocate(program::BufferId buffer, DType dtype, std::span<const int64_t> shape,
                 std::span<const int64_t> strides) override;
  void release(program::BufferId buffer) override;
  void call(const program::HostCall& call, std::span<const int64_t> sizes,
            std::span<int64_t> binds) override;
  void* result(program::BufferId buffer, DType dtype, std::span<const int64_t> shape,
               std::span<const int64_t> strides) override;

  std::map<program::BufferId, std::vector<int64_t>> buffers;
  // Gives the one result of every host call.
  std::function<std::vector<int64_t>(std::span<const int64_t> sizes, std::span<int64_t> binds)>
      callee;
};

}  // namespace fw::test
