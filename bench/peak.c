/* As many float32 multiply-adds as one core can issue: independent chains, all in registers. */
#include <stdint.h>

#if defined(__AVX512F__)
enum { kLanes = 16, kChains = 24 };
#elif defined(__AVX__)
enum { kLanes = 8, kChains = 12 };
#elif defined(__aarch64__)
enum { kLanes = 4, kChains = 24 };
#else
enum { kLanes = 4, kChains = 12 };
#endif

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

int64_t flop_per_step(void) { return 2 * kLanes * kChains; }

/* The arguments and the result keep the compiler from folding the work away. */
float run(int64_t steps, float scale, float shift) {
  Vector chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = (Vector){0} + shift * (float)i;
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (int i = 0; i < kChains; ++i) chains[i] = chains[i] * scale + shift;
  }
  float total = 0;
  for (int i = 0; i < kChains; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) total += chains[i][lane];
  }
  return total;
}
