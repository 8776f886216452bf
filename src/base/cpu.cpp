#include "base/cpu.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <initializer_list>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace fw {
namespace {

bool has_bits(uint32_t word, std::initializer_list<int> bits) {
  return std::ranges::all_of(bits, [&](int bit) { return ((word >> bit) & 1U) != 0; });
}

#if defined(__x86_64__)
X86Registers read_registers() {
  struct Leaf {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  };
  const auto read = [](unsigned number, unsigned subleaf = 0) {
    Leaf leaf;  // all zeros if the CPU has no such leaf
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
  };
  const Leaf seventh = read(7);
  X86Registers registers{.is_amd = read(0).ebx == signature_AMD_ebx,
                         .leaf_1_ecx = read(1).ecx,
                         .leaf_7_ebx = seventh.ebx,
                         .leaf_7_ecx = seventh.ecx,
                         .leaf_7_1_eax = seventh.eax >= 1 ? read(7, 1).eax : 0,
                         .extended_leaf_1_ecx = read(0x80000001).ecx};
  if ((registers.leaf_1_ecx & bit_OSXSAVE) != 0)
    asm volatile("xgetbv" : "=a"(registers.xcr0) : "c"(0) : "edx");
  return registers;
}

// Linux lends a process AMX's registers only on request, and refuses where there are none. Every
// CPU that has them multiplies both bfloat16 and bytes.
bool may_use_amx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}
#endif

}  // namespace

bool X86Registers::has(std::string_view feature) const {
  const bool v3 =
      // SSE3, SSSE3, FMA, CMPXCHG16B, SSE4.1, SSE4.2, MOVBE, POPCNT, OSXSAVE, AVX and F16C
      has_bits(leaf_1_ecx, {0, 9, 12, 13, 19, 20, 22, 23, 27, 28, 29}) &&
      has_bits(leaf_7_ebx, {3, 5, 8}) &&                               // BMI1, AVX2 and BMI2
      has_bits(extended_leaf_1_ecx, {0, 5}) &&                         // LAHF and LZCNT
      has_bits(xcr0, {1, 2});                                          // XMM and YMM
  const bool v4 = v3 && has_bits(leaf_7_ebx, {16, 17, 28, 30, 31}) &&  // F, DQ, CD, BW and VL
                  has_bits(xcr0, {5, 6, 7});                           // masks and ZMM
  if (feature == "x86-64-v3") return v3;
  if (feature == "x86-64-v4") return v4;
  if (feature == "avxvnni") return v3 && has_bits(leaf_7_1_eax, {4});
  if (feature == "avx512vnni") return v4 && has_bits(leaf_7_ecx, {11});
  if (feature == "avx512vbmi") return v4 && has_bits(leaf_7_ecx, {1});
  if (feature == "avx512bf16") return v4 && has_bits(leaf_7_1_eax, {5});
  if (feature == "amd") return is_amd;
  return feature == "x86-64";
}

bool cpu_has(std::string_view feature) {
#if defined(__x86_64__)
  static const X86Registers registers = read_registers();  // CPUID traps in a virtual machine
  if (feature == "amx-bf16" || feature == "amx-int8") return may_use_amx();
  return registers.has(feature);
#elif defined(__aarch64__)
  if (feature == "dotprod") return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return feature == "aarch64";
#else
  return false;
#endif
}

}  // namespace fw
