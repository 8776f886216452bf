// Contents to and from the last two sections of a file. Private to this folder.
#pragma once

#include <vector>

#include "file/checksum.h"
#include "file/contents.h"

namespace fw::file {

struct Encoded {
  std::vector<std::byte> code;
  std::vector<std::byte> description;
};

Encoded encode(const Contents& contents);

// Takes any bytes at a multiple of 8. Throws InvalidInput.
Contents decode(Bytes code, Bytes description, Programs wanted);

// Throws InvalidInput if the range leaves the section.
Bytes part_of(Bytes section, Range range);

}  // namespace fw::file
