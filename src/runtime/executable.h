// Runs a Program.
#pragma once

#include <memory>

#include "program/program.h"
#include "runtime/device.h"
#include "runtime/host.h"
#include "runtime/trace.h"

namespace fw::runtime {

struct Plan;
struct Workspace;

inline constexpr int kMostThreads = 1024;

// What a run may use.
struct Resources {
  Host& host;
  Workspace& workspace;
  int threads = 1;  // at most
  Trace* trace = nullptr;
};

// A Program with its code mapped. Any number of threads may run it at once.
class Executable {
 public:
  // A program for a GPU needs a loader.
  explicit Executable(program::Program program, const DeviceLoader& load = nullptr);
  ~Executable();
  Executable(const Executable&) = delete;  // its plan points to its program
  Executable& operator=(const Executable&) = delete;

  [[nodiscard]] const program::Program& program() const { return program_; }

  // Checks the arguments, and runs every step. Once the workspace and `results` have grown, only
  // the host allocates.
  void run(Arguments arguments, const Resources& resources, Values& results) const;
  // The same in a borrowed workspace.
  Values run(Arguments arguments, Host& host, int threads, Trace* trace = nullptr) const;

 private:
  program::Program program_;
  std::unique_ptr<const Plan> plan_;
};

}  // namespace fw::runtime
