#include "base/cpu.h"

#include <gtest/gtest.h>

namespace fw {
namespace {

// A Hygon Dhyana, which is a Zen 1 under another vendor's name.
constexpr X86Registers kHygon{.leaf_1_ecx = 0x7ed8320b,
                              .leaf_7_ebx = 0x209c01a9,
                              .extended_leaf_1_ecx = 0x35c233ff,
                              .xcr0 = 0x7};

TEST(Cpu, FeaturesDoNotDependOnTheVendor) {
  EXPECT_TRUE(kHygon.has("x86-64-v3"));
  EXPECT_FALSE(kHygon.has("x86-64-v4"));
  EXPECT_FALSE(kHygon.has("amd"));
  EXPECT_FALSE(kHygon.has("a feature of the future"));
}

TEST(Cpu, TheOperatingSystemMustSaveTheRegisters) {
  X86Registers cpu = kHygon;
  cpu.leaf_7_ebx = 0xf1bf07a9;
  EXPECT_FALSE(cpu.has("x86-64-v4"));
  cpu.xcr0 = 0xe7;
  EXPECT_TRUE(cpu.has("x86-64-v4"));
  cpu.xcr0 = 0x3;
  EXPECT_FALSE(cpu.has("x86-64-v3"));
}

#if defined(__x86_64__)
TEST(Cpu, ItFindsAllThatTheCompilersOwnCheckFinds) {
#define FW_EXPECT_FOUND(name) EXPECT_GE(cpu_has(name), __builtin_cpu_supports(name) != 0) << (name)
  FW_EXPECT_FOUND("x86-64-v3");
  FW_EXPECT_FOUND("x86-64-v4");
  FW_EXPECT_FOUND("avxvnni");
  FW_EXPECT_FOUND("avx512vnni");
  FW_EXPECT_FOUND("avx512vbmi");
  FW_EXPECT_FOUND("avx512bf16");
#undef FW_EXPECT_FOUND
}
#endif

}  // namespace
}  // namespace fw
