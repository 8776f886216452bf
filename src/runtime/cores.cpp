#include "runtime/cores.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>
#include <vector>

#include "runtime/openmp.h"

namespace fw::runtime {
namespace {

// Version 2 has both numbers in one file, and "max" for no quota. Version 1 has -1.
std::optional<int> quota_of(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(((quota - 1) / period) + 1, CPU_SETSIZE));
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> lowest;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (getline(groups, number, ':') && getline(groups, controllers, ':') &&
         getline(groups, path)) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    const std::string mount = root + "/sys/fs/cgroup" + (controllers.empty() ? "" : "/cpu");
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      const std::optional<int> quota = quota_of(mount + path);
      if (quota && (!lowest || *quota < *lowest)) lowest = quota;
    }
  }
  return lowest;
}

cpu_set_t allowed_cores() {
  cpu_set_t allowed{};
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {};
  const auto places = find_in_openmp<int()>("omp_get_num_places");
  const auto size_of_place = find_in_openmp<int(int)>("omp_get_place_num_procs");
  const auto list_place = find_in_openmp<void(int, int*)>("omp_get_place_proc_ids");
  if (places == nullptr || size_of_place == nullptr || list_place == nullptr) return allowed;
  for (int place = 0; place < places(); ++place) {
    std::vector<int> cores(size_of_place(place));
    list_place(place, cores.data());
    for (const int core : cores) CPU_SET(core, &allowed);
  }
  return allowed;
}

int usable_cores() {
  const cpu_set_t allowed = allowed_cores();
  int cores = CPU_COUNT(&allowed);
  if (cores == 0) cores = static_cast<int>(std::thread::hardware_concurrency());
  return std::max(std::min(cores, cpu_quota().value_or(cores)), 1);
}

}  // namespace fw::runtime
