// Where threads come from.
//
// Two pools that spin would fight over the cores, so if the process has loaded OpenMP, as PyTorch
// does, we borrow its team. GNU OpenMP hangs in a forked child once the parent has used it. There,
// and where there is no OpenMP, we run threads of our own.
#pragma once

#include <cstddef>
#include <functional>

namespace fw::runtime {

// Something that threads do together, and that member 0 would finish even alone.
class Work {
 public:
  virtual ~Work() = default;
  virtual void join(int member, int members) noexcept = 0;
};

class Team {
 public:
  // Looks for OpenMP among the libraries loaded so far.
  Team();

  // Has up to `threads` threads join the work, the caller as member 0, all with the caller's
  // floating-point modes. Returns once they have all left it.
  void run(int threads, Work& work) const;
  // Shares out the calls of `task`, which must not throw, for the numbers below `count`.
  void for_each(int threads, size_t count, const std::function<void(size_t)>& task) const;

 private:
  using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  void run_on_openmp(int threads, Work& work) const;

  Parallel* parallel_ = nullptr;
  int (*thread_number_)() = nullptr;
  int (*team_size_)() = nullptr;
};

}  // namespace fw::runtime
