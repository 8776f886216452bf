// Our own threads, for when there is no OpenMP team to borrow. They sleep while idle.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/team.h"

namespace fw::runtime {

// Serves one calling thread.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // As Team::run. A helper that wakes only after the caller has finished is not waited for.
  void run(int threads, Work& work);

 private:
  void hire(int helpers);
  void serve(int member);

  std::vector<std::thread> helpers_;
  std::atomic<int> busy_ = 0;

  std::mutex mutex_;  // guards the rest
  std::condition_variable wake_;
  Work* work_ = nullptr;  // while helpers may join in
  int members_ = 0;
  uint64_t round_ = 0;
  bool stopping_ = false;
};

}  // namespace fw::runtime
