#include "runtime/cuda/streams.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

namespace fw::runtime::cuda {
namespace {

// For each stream: all its kernels with numbers below this are known to have finished.
using Clock = std::vector<size_t>;

void merge(Clock& into, const Clock& other) {
  std::ranges::transform(into, other, into.begin(), std::ranges::max);
}

// The transitive reduction.
void drop_implied(Dependencies& dependencies) {
  std::vector<size_t> reached_from(dependencies.size(), SIZE_MAX);
  for (size_t kernel = 0; kernel < dependencies.size(); ++kernel) {
    std::vector<size_t>& needed = dependencies[kernel];
    if (needed.size() < 2) continue;
    for (std::vector<size_t> open = needed; !open.empty();) {
      const size_t next = open.back();
      open.pop_back();
      for (const size_t earlier : dependencies[next]) {
        if (earlier >= needed.front() && std::exchange(reached_from[earlier], kernel) != kernel)
          open.push_back(earlier);
      }
    }
    std::erase_if(needed, [&](size_t other) { return reached_from[other] == kernel; });
  }
}

}  // namespace

Dependencies dependencies_of(std::span<const Round> rounds, const program::Program& program) {
  Dependencies result;
  const program::StepId first = rounds.front().step;
  std::vector<std::set<size_t>> ends;  // for each step: the kernels with which it has finished
  for (const Round& round : rounds) {
    for (size_t step = first + ends.size(); step <= round.step; ++step) {
      std::set<size_t> before;
      for (const program::StepId earlier : program.steps[step].after) {
        if (earlier >= first)
          before.insert(ends[earlier - first].begin(), ends[earlier - first].end());
      }
      ends.push_back(std::move(before));
    }
    const std::vector<size_t> needed(ends.back().begin(), ends.back().end());
    ends.back().clear();
    for (size_t i = 0; i < round.jobs.size(); ++i) {
      ends.back().insert(result.size());
      result.push_back(needed);
    }
  }
  drop_implied(result);
  return result;
}

std::vector<Placement> place_on_streams(const Dependencies& dependencies, size_t streams) {
  std::vector<Placement> placements;
  std::vector<Clock> after_kernel;
  std::vector<Clock> after_stream(streams, Clock(streams));
  const auto end_of = [&](size_t stream) { return after_stream[stream][stream]; };

  for (const std::vector<size_t>& needed : dependencies) {
    Clock known(streams);
    for (const size_t other : needed) merge(known, after_kernel[other]);
    // A stream holds it up unless it has to wait for that stream's last kernel anyway.
    const auto delay = [&](size_t s) { return known[s] == end_of(s) ? 0 : end_of(s); };
    Placement own{std::ranges::min(std::views::iota(size_t{0}, streams), {}, [&](size_t s) {
      return std::tuple(delay(s), end_of(s) == 0, s);
    })};

    Clock& clock = after_stream[own.stream];
    for (const size_t other : needed | std::views::reverse) {
      if (other < clock[placements[other].stream]) continue;
      own.waits.push_back(other);
      placements[other].signals = true;
      merge(clock, after_kernel[other]);
    }
    placements.push_back(std::move(own));
    clock[placements.back().stream] = placements.size();
    after_kernel.push_back(clock);
  }
  for (size_t stream = 1; stream < streams; ++stream) {
    if (end_of(stream) != 0) placements[end_of(stream) - 1].signals = true;
  }
  return placements;
}

}  // namespace fw::runtime::cuda
