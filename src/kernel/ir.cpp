#include "kernel/ir.h"

#include <array>
#include <bit>
#include <iterator>
#include <string_view>

#include "base/format.h"

namespace fw::kernel {
namespace {

struct OpInfo {
  std::string_view text;
  bool pure;
};

constexpr auto kOps = std::to_array<OpInfo>({
#define FW_KERNEL_OP(name, text, pure) {text, pure},
#include "kernel/ops.inc"
#undef FW_KERNEL_OP
});

const OpInfo& info(Op op) { return kOps.at(static_cast<size_t>(op)); }

std::string type_text(Type type) {
  const std::string element(type.dtype == kAddress ? "address" : to_string(type.dtype));
  return type.lanes == 1 ? element : fmt::format("{}x{}", element, type.lanes);
}

std::string immediate_text(const Instruction& instruction) {
  if (instruction.op == Op::Constant && instruction.type.dtype == DType::F32) {
    return fmt::to_string(std::bit_cast<float>(static_cast<uint32_t>(instruction.immediate)));
  }
  if (instruction.op == Op::Constant && instruction.type.dtype == DType::F64) {
    return fmt::to_string(std::bit_cast<double>(instruction.immediate));
  }
  return fmt::to_string(instruction.immediate);
}

void print(const Function& function, const std::vector<Id>& block, size_t depth,
           std::string& text) {
  const auto out = std::back_inserter(text);
  const std::string indent(2 * depth, ' ');
  for (const Id id : block) {
    const Instruction& instruction = function.instructions[id];
    const Op op = instruction.op;
    const bool has_result = is_pure(op) || instruction.type.dtype != kAddress;
    text += indent;
    if (has_result) fmt::format_to(out, "%{}: {} = ", id, type_text(instruction.type));
    text += name_of(op);
    if (!instruction.operands.empty()) {
      fmt::format_to(out, " %{}", fmt::join(instruction.operands, ", %"));
    }
    if (instruction.immediate != 0 || op == Op::Constant || op == Op::Buffer || op == Op::Size) {
      fmt::format_to(out, " [{}]", immediate_text(instruction));
    }
    if (op != Op::Lookup && !instruction.picks.empty())
      fmt::format_to(out, " [{}]", fmt::join(instruction.picks, " "));
    if (op == Op::Loop || op == Op::If) {
      text += " {\n";
      print(function, instruction.body, depth + 1, text);
      text += indent + "}";
    }
    text += '\n';
  }
}

}  // namespace

bool is_pure(Op op) { return info(op).pure; }

std::string_view name_of(Op op) { return info(op).text; }

std::string to_string(const Function& function) {
  std::string text = "kernel {\n";
  print(function, function.body, 1, text);
  return text + "}\n";
}

}  // namespace fw::kernel
