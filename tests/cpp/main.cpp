#include <gtest/gtest.h>

#include <iostream>
#include <span>
#include <string_view>

#include "harness.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  for (const std::string_view argument : std::span(argv, argc).subspan(1)) {
    if (argument != "--update-expected") {
      std::cerr << "unknown argument " << argument << "; there is --update-expected\n";
      return 2;
    }
    fw::test::update_expected = true;
  }
  return RUN_ALL_TESTS();
}
