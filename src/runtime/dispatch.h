// Runs a series of launches, each after the one before, on one team of threads.
//
// Each thread walks its own share of a launch's tasks upward, and then steals from the far end of
// the others' shares. A launch is finished when its tasks are, whoever ran them: there is no
// barrier at which an idle thread that has lost its core could hold up the rest.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "fusewright/kernel_abi.h"
#include "program/program.h"
#include "runtime/team.h"
#include "runtime/trace.h"

namespace fw::runtime {

// Two cache lines, since processors fetch them in pairs.
inline constexpr size_t kFalseSharingBytes = 128;

// A kernel with its arguments worked out.
struct Job {
  const program::Kernel* source = nullptr;
  fw_kernel kernel = nullptr;
  void* const* buffers = nullptr;
  const int64_t* sizes = nullptr;
  int64_t tasks = 0;
};

// A launch. Its tasks are those of its jobs, numbered straight through.
struct Round {
  std::span<const Job> jobs;
  int64_t tasks = 0;
  program::StepId step = 0;

  // A few kernels of one task each are done sooner than they are handed out.
  [[nodiscard]] bool is_shared() const { return tasks > std::ssize(jobs) || tasks >= 4; }
};

// How much has been taken from each end of a share. Counts from an earlier round stand for zero, so
// nothing has to be reset between rounds.
struct alignas(uint64_t) Claims {
  uint32_t round = 0;
  uint16_t front = 0;
  uint16_t back = 0;
};

struct alignas(kFalseSharingBytes) Share {
  std::atomic<Claims> claims;
};

struct Fault {
  const program::Kernel* kernel = nullptr;
  int64_t task = 0;
  size_t check = 0;
  int64_t value = 0;
};

// What each thread has of its own.
struct PerThread {
  std::byte* scratch = nullptr;
  size_t scratch_bytes = 0;
  Trace* trace = nullptr;  // if one is wanted
};

// Each stops after the first round in which a check fails, and returns its lowest failing task.
std::optional<Fault> dispatch_alone(std::span<const Round> rounds, PerThread per_thread);
// Asks the team for one thread for each share.
std::optional<Fault> dispatch(std::span<const Round> rounds, PerThread per_thread, const Team& team,
                              std::span<Share> shares);

}  // namespace fw::runtime
