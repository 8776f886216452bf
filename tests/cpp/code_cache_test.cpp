#include "compiler/code_cache.h"

#include <gtest/gtest.h>

#include "kernel/builder.h"

namespace fw::compiler {
namespace {

// Asks for the code of a kernel that stores `number`.
bool is_remembered(size_t number) {
  kernel::Builder kb({});
  kb.store(kb.buffer(0, DType::F64), kb.constant(DType::F64, static_cast<double>(number)));
  const kernel::Function function = kb.finish().function;
  return code_for({{&function}}, target::find("host")).cache_hits == 1;
}

TEST(CodeCache, ForgetsOnlyWhatWasUnusedForLongest) {
  for (size_t number = 0; number < kMostRememberedKernels; ++number)
    ASSERT_FALSE(is_remembered(number));
  EXPECT_TRUE(is_remembered(0));
  EXPECT_FALSE(is_remembered(kMostRememberedKernels));
  EXPECT_TRUE(is_remembered(0));
  EXPECT_TRUE(is_remembered(2));
  EXPECT_FALSE(is_remembered(1));
}

}  // namespace
}  // namespace fw::compiler
