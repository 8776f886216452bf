// The kernel IR: one task of a kernel, as structured loops over scalars and short vectors.
// Instructions are in SSA form; whatever a loop carries lives in a variable.
#pragma once

#include <fusewright/kernel_abi.h>

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace fw::kernel {

enum class Op : std::uint8_t {
#define FW_KERNEL_OP(name, ...) name,
#include "kernel/ops.inc"
#undef FW_KERNEL_OP
};

bool is_pure(Op op);
std::string_view name_of(Op op);

// By the `immediate` of a Library instruction.
#define FW_NAME(function) #function,
inline constexpr auto kLibraryNames =
    std::to_array<std::string_view>({FW_MATH_FUNCTIONS(FW_NAME, FW_NAME)});
#undef FW_NAME

// Addresses, and instructions without a result, have this dtype.
inline constexpr DType kAddress = DType::Opaque;

struct Type {
  DType dtype = kAddress;
  int lanes = 1;

  auto operator<=>(const Type&) const = default;
};

// An instruction's position in its function.
using Id = uint32_t;

struct Instruction {
  Op op = Op::Constant;
  Type type;
  std::vector<Id> operands;
  int64_t immediate = 0;
  std::vector<int> picks;
  std::vector<Id> body;

  auto operator<=>(const Instruction&) const = default;
};

// It knows its buffers and sizes only by number, so the layers of a model share one Function.
struct Function {
  std::vector<Instruction> instructions;
  std::vector<Id> body;

  auto operator<=>(const Function&) const = default;
};

std::string to_string(const Function& function);

}  // namespace fw::kernel
