// What the CPU under this process can run. Saved files name the features that their code needs.
#pragma once

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

namespace fw {

#if defined(__x86_64__)
// Linux lends a process AMX's registers only on request, and refuses where there are none. Every
// CPU that has them multiplies both bfloat16 and bytes.
inline bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}
#endif

// False for a feature that this release has not heard of.
inline bool cpu_has(std::string_view feature) {
#if defined(__x86_64__)
  __builtin_cpu_init();  // a static constructor may have called us
#define FW_FEATURE(name) \
  if (feature == (name)) return __builtin_cpu_supports(name) != 0
  FW_FEATURE("x86-64-v3");
  FW_FEATURE("x86-64-v4");
  FW_FEATURE("avxvnni");
  FW_FEATURE("avx512vnni");
  FW_FEATURE("avx512vbmi");
  FW_FEATURE("avx512bf16");
#undef FW_FEATURE
  if (feature == "amx-bf16" || feature == "amx-int8") return may_use_amx();
  return feature == "x86-64";
#elif defined(__aarch64__)
  if (feature == "dotprod") return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return feature == "aarch64";
#else
  return false;
#endif
}

inline bool cpu_has_all(std::span<const std::string> features) {
  return std::ranges::all_of(features, cpu_has);
}

}  // namespace fw
