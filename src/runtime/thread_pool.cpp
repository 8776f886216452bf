#include "runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <system_error>

#include "runtime/cores.h"
#include "runtime/spin.h"

namespace fw::runtime {

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int threads, Work& work) {
  hire(threads - 1);
  const int members = std::min(threads, static_cast<int>(helpers_.size()) + 1);
  {
    const std::scoped_lock lock(mutex_);
    work_ = &work;
    members_ = members;
    ++round_;
  }
  wake_.notify_all();
  work.join(0, members);
  {
    const std::scoped_lock lock(mutex_);
    work_ = nullptr;
  }
  spin_until([&] { return busy_ == 0; });
}

void ThreadPool::hire(int helpers) {
  while (std::ssize(helpers_) < helpers) {
    try {
      const int member = static_cast<int>(helpers_.size()) + 1;
      std::thread& helper = helpers_.emplace_back([this, member] { serve(member); });
      // It would otherwise inherit the one core to which OpenMP may have pinned this thread.
      const cpu_set_t cores = allowed_cores();
      pthread_setaffinity_np(helper.native_handle(), sizeof cores, &cores);
    } catch (const std::system_error&) {
      return;  // a smaller team gives the same answers
    }
  }
}

void ThreadPool::serve(int member) {
  std::unique_lock lock(mutex_);
  for (uint64_t seen = 0;;) {
    wake_.wait(lock, [&] { return stopping_ || round_ != seen; });
    if (stopping_) return;
    seen = round_;
    if (work_ == nullptr || member >= members_) continue;

    Work& work = *work_;
    const int members = members_;
    ++busy_;
    lock.unlock();
    work.join(member, members);
    --busy_;
    lock.lock();
  }
}

}  // namespace fw::runtime
