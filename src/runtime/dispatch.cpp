#include "runtime/dispatch.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>

#include "runtime/spin.h"

namespace fw::runtime {
namespace {

#define FW_UNARY(name) [](double x) { return std::name(x); },
#define FW_BINARY(name) [](double x, double y) { return std::name(x, y); },
constexpr fw_math_table kMath = {FW_MATH_FUNCTIONS(FW_UNARY, FW_BINARY)};
#undef FW_UNARY
#undef FW_BINARY

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
};

// `tasks` are numbered from the job's `first`.
std::optional<Fault> run_job(const Job& job, int64_t first, Range tasks, void* scratch) {
  int64_t value = 0;
  const fw_kernel_call call{job.buffers, job.sizes, scratch, &kMath, &value};
  for (int64_t task = tasks.begin; task < tasks.end; ++task) {
    if (const int32_t status = job.kernel(&call, task - first)) {
      return Fault{job.source, task, static_cast<size_t>(status - 1), value};
    }
  }
  return std::nullopt;
}

std::optional<Fault> run_tasks(const Round& round, Range tasks, const PerThread& per_thread,
                               int member) {
  using Clock = std::chrono::steady_clock;
  int64_t first = 0;
  for (auto job = round.jobs.begin(); first < tasks.end; first += job++->tasks) {
    const Range own{std::max(tasks.begin, first), std::min(tasks.end, first + job->tasks)};
    if (own.size() <= 0) continue;
    const auto begin = per_thread.trace != nullptr ? Clock::now() : Clock::time_point();
    if (auto fault =
            run_job(*job, first, own, per_thread.scratch + (member * per_thread.scratch_bytes)))
      return fault;
    if (per_thread.trace != nullptr)
      (*per_thread.trace)[member].push_back({job->source->label, begin, Clock::now()});
  }
  return std::nullopt;
}

Range share_of(int64_t tasks, int member, int members) {
  const auto start = [&](int64_t i) {
    return (tasks / members * i) + std::min(tasks % members, i);
  };
  return {start(member), start(member + 1)};
}

// Takes the next tasks from one end of a share: a single one, unless Claims could not count them.
std::optional<Range> claim(Share& share, uint32_t round, Range tasks, bool from_front) {
  const int64_t grain = (tasks.size() / std::numeric_limits<uint16_t>::max()) + 1;
  const int64_t grains = (tasks.size() + grain - 1) / grain;
  if (grains == 0) return std::nullopt;

  // Relaxed, because only the count of finished tasks orders the kernels' loads and stores.
  Claims seen = share.claims.load(std::memory_order_relaxed);
  while (seen.round <= round) {
    Claims next = seen.round == round ? seen : Claims{round};
    if (next.front + next.back == grains) break;
    const int64_t taken = from_front ? next.front++ : grains - ++next.back;
    if (share.claims.compare_exchange_weak(seen, next, std::memory_order_relaxed)) {
      const int64_t begin = tasks.begin + (taken * grain);
      return Range{begin, std::min(begin + grain, tasks.end)};
    }
  }
  return std::nullopt;
}

class Series : public Work {
 public:
  Series(std::span<const Round> rounds, PerThread per_thread, std::span<Share> shares)
      : rounds_(rounds), per_thread_(per_thread), shares_(shares) {
    for (Share& share : shares) share.claims.store({}, std::memory_order_relaxed);
  }

  // A thread may leave as soon as it sees a failure: the one that failed goes on to the end of that
  // round, so every task of it still runs and the lowest failure is found.
  void join(int member, int members) noexcept override {
    int64_t goal = 0;
    const auto is_finished = [&] { return finished_.load(std::memory_order_acquire) >= goal; };
    for (uint32_t round = 0; round < rounds_.size() && !failed_;) {
      const auto rest = rounds_.subspan(round);
      const std::span<const Round> alone(rest.begin(),
                                         std::ranges::find_if(rest, &Round::is_shared));
      if (alone.empty()) {
        goal += rounds_[round].tasks;
        for (int i = 0; i < members && (i == 0 || !is_finished()); ++i)
          drain(round, (member + i) % members, member, members);
      } else {
        ++goal;
        if (member == 0) run_alone(alone);
      }
      spin_until(is_finished);
      round += std::max<uint32_t>(alone.size(), 1);
    }
  }

  [[nodiscard]] std::optional<Fault> fault() const { return fault_; }

 private:
  // They count as one task, so no barrier lies between them.
  void run_alone(std::span<const Round> rounds) {
    if (const auto fault = dispatch_alone(rounds, per_thread_)) record(*fault);
    finished_.fetch_add(1, std::memory_order_release);
  }

  void drain(uint32_t round, int owner, int member, int members) {
    const Range tasks = share_of(rounds_[round].tasks, owner, members);
    int64_t count = 0;
    while (const auto taken = claim(shares_[owner], round, tasks, owner == member)) {
      if (const auto fault = run_tasks(rounds_[round], *taken, per_thread_, member)) record(*fault);
      count += taken->size();
    }
    if (count != 0) finished_.fetch_add(count, std::memory_order_release);
  }

  void record(const Fault& fault) {
    const std::scoped_lock lock(mutex_);
    if (!fault_ || fault.task < fault_->task) fault_ = fault;
    failed_ = true;
  }

  std::span<const Round> rounds_;
  PerThread per_thread_;
  std::span<Share> shares_;

  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::optional<Fault> fault_;

  alignas(kFalseSharingBytes) std::atomic<int64_t> finished_ = 0;  // tasks, of all rounds together
};

}  // namespace

std::optional<Fault> dispatch_alone(std::span<const Round> rounds, PerThread per_thread) {
  for (const Round& round : rounds) {
    if (auto fault = run_tasks(round, {0, round.tasks}, per_thread, 0)) return fault;
  }
  return std::nullopt;
}

std::optional<Fault> dispatch(std::span<const Round> rounds, PerThread per_thread, const Team& team,
                              std::span<Share> shares) {
  Series series(rounds, per_thread, shares);
  team.run(static_cast<int>(shares.size()), series);
  return series.fault();
}

}  // namespace fw::runtime
