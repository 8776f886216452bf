// Runs a kernel's blocks on this thread.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace fw::emulator {

// What a GPU would trap on, or leaves undefined, ends the tests.
inline void require(bool holds, const char* complaint) {
  if (holds) return;
  std::fprintf(stderr, "emulated GPU: %s\n", complaint);
  std::abort();
}

using Entry = void (*)(const void* parameter);

// One at a time.
void run_grid(Entry entry, const void* parameter, unsigned blocks, unsigned threads,
              unsigned shared_bytes);

}  // namespace fw::emulator
