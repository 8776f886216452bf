#include "backend/cuda/preamble.h"

#include <map>
#include <vector>

#include "base/format.h"

namespace fw::backend::cuda {
namespace {

constexpr const char* kPrelude =
#include "prelude.inc"
    ;

constexpr const char* kHopper =
#include "hopper.inc"
    ;

// One form of the instruction.
struct Wgmma {
  Wgmma(const kernel::Function& function, const kernel::Instruction& instruction)
      : sums(function.instructions[instruction.operands[0]].type),
        left(static_cast<DType>(instruction.picks[0])),
        right(static_cast<DType>(instruction.picks[1])),
        transposes{instruction.picks[2], instruction.picks[3]} {}

  kernel::Type sums;
  DType left;
  DType right;
  std::vector<int> transposes;

  static std::string_view ptx_name(DType dtype) {
    switch (dtype) {
      case DType::I8: return "s8";
      case DType::I32: return "s32";
      case DType::E4M3: return "e4m3";
      case DType::E5M2: return "e5m2";
      default: return to_string(dtype);
    }
  }

  [[nodiscard]] std::string name() const {
    return fmt::format("wgmma_n{}_{}_{}_{}", 2 * sums.lanes, ptx_name(left), ptx_name(right),
                       fmt::join(transposes, ""));
  }

  // It names each register, so no template can spell it.
  [[nodiscard]] std::string definition() const {
    std::vector<std::string> places;
    std::vector<std::string> registers;
    for (int i = 0; i < sums.lanes; ++i) {
      places.push_back(fmt::format("%{}", i));
      registers.push_back(fmt::format(R"("+{}"(sums[{}]))", is_float(sums.dtype) ? 'f' : 'r', i));
    }
    const std::string form = fmt::format("m64n{}k{}.{}.{}.{}", 2 * sums.lanes, 32 / size_of(left),
                                         ptx_name(sums.dtype), ptx_name(left), ptx_name(right));
    std::string modifiers = is_float(sums.dtype) ? ", 1, 1" : "";  // the factors' signs
    if (size_of(left) == 2) modifiers += fmt::format(", {}", fmt::join(transposes, ", "));
    return fmt::format(R"(
__forceinline__ void {name}({type}* sums, u64 left, u64 right, bool adds) {{
#ifdef __CUDACC__
  asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{adds}, 0;"
               "wgmma.mma_async.sync.aligned.{form} {{{places}}}, %{left}, %{right}, adds{modifiers}; }}"
               : {registers}
               : "l"(left), "l"(right), "r"(i32(adds)));
#else
  emulated_wgmma("{form}", sums, left, right, adds, {transposes});
#endif
}}
)",
                       fmt::arg("name", name()), fmt::arg("type", to_string(sums.dtype)),
                       fmt::arg("form", form), fmt::arg("places", fmt::join(places, ", ")),
                       fmt::arg("left", sums.lanes), fmt::arg("right", sums.lanes + 1),
                       fmt::arg("adds", sums.lanes + 2), fmt::arg("modifiers", modifiers),
                       fmt::arg("registers", fmt::join(registers, ", ")),
                       fmt::arg("transposes", fmt::join(transposes, ", ")));
  }
};

}  // namespace

std::string preamble_of(const kernel::Function& function) {
  std::map<std::string, std::string> definitions;
  for (const kernel::Instruction& instruction : function.instructions) {
    if (instruction.op != kernel::Op::Wgmma) continue;
    const Wgmma wgmma(function, instruction);
    if (!definitions.contains(wgmma.name())) definitions[wgmma.name()] = wgmma.definition();
  }
  std::string text = kPrelude;
  if (!definitions.empty()) text += kHopper;
  for (const auto& [name, definition] : definitions) text += definition;
  return text;
}

std::string wgmma_name(const kernel::Function& function, const kernel::Instruction& wgmma) {
  return Wgmma(function, wgmma).name();
}

}  // namespace fw::backend::cuda
