// Opens a .fw file. See header.h for its layout.
#pragma once

#include <string>

#include "file/contents.h"
#include "file/header.h"
#include "file/system.h"

namespace fw::file {

struct Parsed {
  Header header;
  Contents contents;  // its programs are valid, and every stored tensor fills its range
  Bytes weights;
};

// Takes any bytes at a multiple of 8. Throws Unsupported for a newer format, and otherwise
// InvalidInput, with the cause.
Parsed parse(Bytes file, bool check_weights, Programs wanted = Programs::All);

// Runs `work`, and puts the path ahead of the message of what that finds wrong.
auto blaming(const std::string& path, const auto& work) {
  try {
    return work();
  } catch (const InvalidInput& error) {
    throw InvalidInput(path + ": " + error.what());
  } catch (const Unsupported& error) {
    throw Unsupported(path + ": " + error.what());
  }
}

// The bytes that the tensor takes in memory. Throws InvalidInput if its strides leave gaps.
int64_t bytes_of(const Stored& stored);

}  // namespace fw::file
