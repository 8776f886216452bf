// What a .fw file holds, as plain data.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "program/program.h"

namespace fw::file {

// An argument or a result, row-major. An integer is an i64 of rank 0.
struct Port {
  std::string name;
  DType dtype = DType::F32;
  std::vector<std::string> shape;  // formulas, for people
};

// Bytes in a section of the file.
struct Range {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// A weight, or the first value of some state. Equal bytes have the same range, and state that
// starts as zeros has an empty one.
struct Stored {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // they leave no gaps
  Range data;
  bool is_state = false;
};

// Where one of a Program's inputs comes from.
struct Feed {
  enum class Kind : std::uint8_t { Argument, Stored, Seed };

  Kind kind = Kind::Argument;
  uint32_t number = 0;
};

// Which of an entry's programs to read. If this CPU can run none, the latter reads them all too.
enum class Programs : std::uint8_t { All, BestForThisCpu };

// The name of a file's entry if it is the only one.
inline constexpr const char* kMainEntry = "main";

// An entry point: one graph, and how it is called.
struct Entry {
  std::string name = kMainEntry;
  // Compiled for several CPUs, the best first. All have the same inputs and outputs.
  std::vector<program::Program> programs;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Feed> feeds;
  std::vector<uint32_t> size_feeds;  // for each size input, the argument
  std::string python_signature;      // see python/fusewright/_loaded/trees.py
};

struct Contents {
  std::string written_by;
  std::vector<Entry> entries;  // a plain call runs the first
  std::vector<Stored> stored;  // which the entries share
  std::map<std::string, std::string, std::less<>> metadata;
  std::map<std::string, Range, std::less<>> assets;  // such as a tokenizer, among the weights
};

}  // namespace fw::file
