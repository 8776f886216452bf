// What a test can learn of the emulated driver, and do to it.
#pragma once

#include <cstdint>

extern "C" {

// Since the process began.
struct EmulatedCounts {
  int64_t launches;       // of single kernels
  int64_t side_launches;  // those of them on a stream that the driver created
  int64_t graph_launches;
  int64_t node_updates;
  int64_t waits;  // of the host, for a stream
  int64_t modules;
  int64_t allocations;
  int64_t frees;
};
EmulatedCounts emulated_counts();

// Whether streams claim that they are being captured.
void emulate_capture(bool is_on);
// As if another thread were capturing a stream of its own.
void emulate_capture_elsewhere(bool is_on);
}
