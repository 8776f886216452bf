// Runs a series of kernels, each after the one before, on one team of threads.
//
// Each thread walks its own share of a kernel's tasks upward, and then steals from the far end of
// the others' shares. A kernel is finished when its tasks are, whoever ran them: there is no
// barrier at which an idle thread that has lost its core could hold up the rest.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "fusewright/kernel_abi.h"
#include "runtime/team.h"

namespace fw::runtime {

// Two cache lines, since processors fetch them in pairs.
inline constexpr size_t kFalseSharingBytes = 128;

// A launch with its arguments worked out.
struct Job {
  fw_kernel kernel = nullptr;
  void* const* buffers = nullptr;
  const int64_t* sizes = nullptr;
  int64_t tasks = 0;
};

// How much has been taken from each end of a share. Counts from an earlier job stand for zero, so
// nothing has to be reset between jobs.
struct alignas(uint64_t) Claims {
  uint32_t job = 0;
  uint16_t front = 0;
  uint16_t back = 0;
};

struct alignas(kFalseSharingBytes) Share {
  std::atomic<Claims> claims;
};

struct Fault {
  size_t job = 0;
  int64_t task = 0;
  size_t check = 0;
  int64_t value = 0;
};

struct Scratch {
  std::byte* start = nullptr;
  size_t bytes_per_thread = 0;
};

// Each stops after the first job in which a check fails, and returns its lowest failing task.
std::optional<Fault> dispatch_alone(std::span<const Job> jobs, Scratch scratch);
// Asks the team for one thread for each share.
std::optional<Fault> dispatch(std::span<const Job> jobs, Scratch scratch, const Team& team,
                              std::span<Share> shares);

}  // namespace fw::runtime
