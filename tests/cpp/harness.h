// What all the tests share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.h"

namespace fw::test {

// Set by --update-expected: tests rewrite their expected text instead of comparing with it.
inline bool update_expected = false;

// The message of the error that `action` must throw.
template <typename Expected = InvalidInput, typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "no error";
}

// The files of one folder of tests/cpp, in order.
inline std::vector<std::filesystem::path> files_in(const std::string& folder) {
  const std::filesystem::directory_iterator entries(std::filesystem::path(FW_TESTS_DIR) / folder);
  std::vector<std::filesystem::path> files(begin(entries), end(entries));
  std::ranges::sort(files);
  return files;
}

inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// The words of a line, between spaces and commas.
inline std::vector<std::string> words(std::string line) {
  std::ranges::replace(line, ',', ' ');
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace fw::test
