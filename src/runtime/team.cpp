#include "runtime/team.h"

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <fstream>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <tuple>

#include "base/float_modes.h"
#include "runtime/openmp.h"
#include "runtime/thread_pool.h"

namespace fw::runtime {
namespace {

// One for each calling thread, as with OpenMP, so that concurrent calls do not queue.
thread_local std::unique_ptr<ThreadPool> own_pool;

// Linux flags a process from its fork until its exec. That reveals a fork that happened before
// this library was loaded, which no handler of ours has seen.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // The flags are the seventh field after the command's name, which may itself hold anything.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

constinit std::atomic<bool> in_forked_child = false;

void watch_for_forks() {
  in_forked_child = was_forked();
  pthread_atfork(nullptr, nullptr, [] {
    in_forked_child = true;
    // Its threads stayed behind in the parent, so it can be neither used nor destroyed.
    std::ignore = own_pool.release();
  });
}

// Modes such as flush-to-zero belong to a thread, and results must not depend on which thread
// ran a task.
class WithCallersFloatModes : public Work {
 public:
  explicit WithCallersFloatModes(Work& work) : work_(&work) { std::fegetenv(&callers_); }

  void join(int member, int members) noexcept override {
    const FloatModes modes(&callers_);
    work_->join(member, members);
  }

 private:
  Work* work_;
  std::fenv_t callers_{};
};

class Tasks : public Work {
 public:
  Tasks(size_t count, const std::function<void(size_t)>& task) : count_(count), task_(&task) {}

  void join(int /*member*/, int /*members*/) noexcept override {
    for (size_t number = next_++; number < count_; number = next_++) (*task_)(number);
  }

 private:
  size_t count_;
  const std::function<void(size_t)>* task_;
  std::atomic<size_t> next_ = 0;
};

}  // namespace

Team::Team() {
  static std::once_flag once;
  std::call_once(once, watch_for_forks);

  parallel_ = find_in_openmp<Parallel>("GOMP_parallel");
  if (parallel_ == nullptr) return;
  thread_number_ = find_in_openmp<int()>("omp_get_thread_num");
  team_size_ = find_in_openmp<int()>("omp_get_num_threads");
  if (thread_number_ == nullptr || team_size_ == nullptr) parallel_ = nullptr;
}

void Team::run(int threads, Work& work) const {
  WithCallersFloatModes wrapped(work);
  if (parallel_ != nullptr && !in_forked_child) {
    run_on_openmp(threads, wrapped);
    return;
  }
  if (!own_pool) own_pool = std::make_unique<ThreadPool>();
  own_pool->run(threads, wrapped);
}

void Team::for_each(int threads, size_t count, const std::function<void(size_t)>& task) const {
  Tasks tasks(count, task);
  if (threads > 1 && count > 1) {
    run(threads, tasks);
  } else {
    tasks.join(0, 1);
  }
}

void Team::run_on_openmp(int threads, Work& work) const {
  auto body = [&] { work.join(thread_number_(), team_size_()); };
  parallel_([](void* data) { (*static_cast<decltype(body)*>(data))(); }, &body, threads, 0);
}

}  // namespace fw::runtime
