// A file that is removed again.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "block.h"

namespace fw::emulator {

struct TemporaryFile {
  explicit TemporaryFile(std::string_view contents = "") {
    const int descriptor = mkstemp(path.data());
    require(descriptor >= 0, "no temporary file can be made");
    close(descriptor);
    std::ofstream(path, std::ios::binary) << contents;
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path.c_str()); }

  std::string path = std::filesystem::temp_directory_path() / "fusewright-XXXXXX";
};

}  // namespace fw::emulator
