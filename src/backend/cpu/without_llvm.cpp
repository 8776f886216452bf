// Takes the place of this folder's other files in a build for CUDA alone.
#include "backend/cpu/codegen.h"
#include "base/error.h"

namespace fw::backend {

program::Code generate_code(const kernel::Function& /*function*/,
                            const target::InstructionSet& /*instructions*/) {
  throw Unsupported(
      "this fusewright was built without LLVM, so it compiles nothing for CPUs: "
      "give target=\"cuda\", or install a build that has LLVM");
}

}  // namespace fw::backend
