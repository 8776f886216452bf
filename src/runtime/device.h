// Where a program's kernels run, if not on this CPU. The other steps stay with the Executable, and
// all memory still comes from the host.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/dispatch.h"
#include "runtime/host.h"

namespace fw::runtime {

// One program, loaded. Any number of threads may use it at once.
class Device {
 public:
  virtual ~Device() = default;

  // By BufferId: each constant's address, and null for every other buffer.
  [[nodiscard]] virtual const std::vector<void*>& addresses() const = 0;
  // What the host does next comes after these launches. It waits only for those that can fail.
  virtual std::optional<Fault> run(std::span<const Round> rounds, Host& host) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes, Host& host) = 0;
  virtual int64_t read(const void* address, Host& host) = 0;
};

// The program outlives the result.
using DeviceLoader = std::function<std::unique_ptr<Device>(const program::Program&)>;

}  // namespace fw::runtime
