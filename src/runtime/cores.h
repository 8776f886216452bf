// How many threads are worth running.
#pragma once

#include <sched.h>

#include <optional>
#include <string>

namespace fw::runtime {

// The cores that this process may run on; none if there are too many for the set. Under
// OMP_PROC_BIND, OpenMP has pinned the calling thread to one of them, and knows the others.
cpu_set_t allowed_cores();

// Their number, or the process's cgroups' quota if that is less.
int usable_cores();

// The lowest CPU quota among this process's cgroups and their ancestors, in cores, rounded up.
// /proc and /sys are looked for under `root`.
std::optional<int> cpu_quota(const std::string& root = "");

}  // namespace fw::runtime
