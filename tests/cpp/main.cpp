#include <gtest/gtest.h>

#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "harness.h"

namespace {

void print_slowest_tests() {
  constexpr size_t kShown = 3;
  std::multimap<int64_t, std::string, std::greater<>> by_milliseconds;
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const testing::TestInfo& test = *suite.GetTestInfo(j);
      if (!test.should_run()) continue;
      by_milliseconds.emplace(test.result()->elapsed_time(),
                              std::string(suite.name()) + "." + test.name());
      if (by_milliseconds.size() > kShown) by_milliseconds.erase(std::prev(by_milliseconds.end()));
    }
  }
  for (const auto& [milliseconds, name] : by_milliseconds)
    std::cout << "[ SLOWEST  ] " << name << " (" << milliseconds << " ms)\n";
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  for (const std::string_view argument : std::span(argv, argc).subspan(1)) {
    if (argument != "--update-expected") {
      std::cerr << "unknown argument " << argument << "; there is --update-expected\n";
      return 2;
    }
    fw::test::update_expected = true;
  }
  const int status = RUN_ALL_TESTS();
  if (!GTEST_FLAG_GET(list_tests)) print_slowest_tests();
  return status;
}
