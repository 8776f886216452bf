// What the CPU under this process can run. Saved files name the features that their code needs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fw {

// False for a feature that this release has not heard of.
bool cpu_has(std::string_view feature);

inline bool cpu_has_all(std::span<const std::string> features) {
  return std::ranges::all_of(features, cpu_has);
}

// What an x86 CPU says of itself through CPUID and XGETBV. We read these ourselves because
// __builtin_cpu_supports finds nothing on a CPU whose vendor it does not know, such as Hygon.
struct X86Registers {
  bool is_amd = false;
  uint32_t leaf_1_ecx = 0;
  uint32_t leaf_7_ebx = 0;
  uint32_t leaf_7_ecx = 0;
  uint32_t leaf_7_1_eax = 0;
  uint32_t extended_leaf_1_ecx = 0;
  uint32_t xcr0 = 0;  // the registers that the operating system saves

  // All but AMX, which also takes the kernel's permission.
  [[nodiscard]] bool has(std::string_view feature) const;
};

}  // namespace fw
