// Waiting for something that is usually microseconds away, too soon to be worth a sleep.
#pragma once

#include <thread>

namespace fw::runtime {

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Yields after some tens of microseconds, because the awaited thread may need this very core.
template <typename Condition>
void spin_until(Condition holds) {
  constexpr int kSpins = 1024;
  for (int spins = 0; !holds();) {
    if (spins < kSpins) {
      ++spins;
      relax_cpu();
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace fw::runtime
