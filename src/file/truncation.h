// Reading a mapped page of a file that has since been cut short raises SIGBUS, which would end the
// process. `cp` cuts a file short before it writes.
#pragma once

#include "file/checksum.h"

namespace fw::file {

// While it lives, such a read turns the whole mapping into zeros instead. Any other SIGBUS goes to
// the handler that was there before.
class TruncationGuard {
 public:
  struct Range;

  explicit TruncationGuard(Bytes mapping);
  ~TruncationGuard();
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;

  // Call it before reading, in case the process has installed a handler of its own since.
  static void renew_handler();

  [[nodiscard]] bool has_tripped() const;

 private:
  Range* range_;
};

}  // namespace fw::file
