// Runs a kernel's blocks on this thread, and gives the emulated instructions their view of one.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <span>
#include <vector>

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

inline constexpr unsigned kWarp = 32;

// What runs in the background happens as late as it may: when its group is awaited.
struct Background {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> groups;

  void commit();
  void await(int pending);
};

struct Lane;
using Warp = std::span<Lane, kWarp>;
// An instruction that a whole warp executes at once.
using Collective = void (*)(Warp);

struct Lane {
  std::array<uint64_t, 6> operands{};
  void* result = nullptr;

  Background copies;
  Background stores;    // by TMA
  Background products;  // by wgmma: the first lane has the warp's
};

// The rest is for the running thread.
Lane& lane();
void join_warp(Collective collective, void* result, const std::array<uint64_t, 6>& operands);
// Lets the other threads run until it holds.
void wait_until(const std::function<bool()>& holds);
void require_shared(const char* place, size_t bytes = 16, size_t alignment = 16);

}  // namespace fw::emulator
