/* As many multiply-adds as one core can issue: independent chains, all in registers. */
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

/* A loop of a dot product, in assembly: %0 is a chain, %1 a spare register and %2 an operand. It
 * returns the products that a step takes in each lane, where `run` takes one. */
#if defined(__aarch64__)
#define REGISTER "w"
#else
#define REGISTER "v"
#endif
#define DOT_LOOP(name, products, instructions)                                               \
  int name(int64_t steps) {                                                                  \
    Vector chains[kChains] = {0}, spare, operand = (Vector){0} + 0.7f;                       \
    for (int64_t step = 0; step < steps; ++step) {                                           \
      _Pragma("GCC unroll 24") for (int i = 0; i < kChains; ++i) __asm__ volatile(           \
          instructions : "+" REGISTER(chains[i]), "=&" REGISTER(spare) : REGISTER(operand)); \
    }                                                                                        \
    return products;                                                                         \
  }

#if defined(__AVX512VNNI__)
DOT_LOOP(i16_pairs, 2, "vpdpwssd %2, %2, %0")
DOT_LOOP(bytes, 4, "vpdpbusd %2, %2, %0")
#elif defined(__AVXVNNI__)
DOT_LOOP(i16_pairs, 2, "%{vex%} vpdpwssd %2, %2, %0")
DOT_LOOP(bytes, 4, "%{vex%} vpdpbusd %2, %2, %0")
#elif defined(__AVX2__)
DOT_LOOP(i16_pairs, 2, "vpmaddwd %2, %2, %1; vpaddd %1, %0, %0")
DOT_LOOP(bytes, 4, "vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0")
#elif defined(__ARM_FEATURE_DOTPROD)
DOT_LOOP(bytes, 4, "sdot %0.4s, %2.16b, %2.16b")
#endif
#if defined(__AVX512BF16__)
DOT_LOOP(bf16_pairs, 2, "vdpbf16ps %2, %2, %0")
#endif

/* Reads the bytes as fast as one core can: several streams, each prefetched well ahead. */
uint32_t read_all(const uint32_t* memory, int64_t bytes) {
  typedef uint32_t Line __attribute__((vector_size(64), aligned(4)));
  enum { kStreams = 4, kLinesAhead = 32 };
  const Line* lines = (const Line*)memory;
  const int64_t length = bytes / (int64_t)sizeof(Line) / kStreams;
  Line total = {0};
  for (int64_t i = 0; i < length; ++i) {
    for (int stream = 0; stream < kStreams; ++stream) {
      __builtin_prefetch(lines + stream * length + i + kLinesAhead, 0, 2);
      total |= lines[stream * length + i];
    }
  }
  uint32_t result = 0;
  for (int lane = 0; lane < 16; ++lane) result |= total[lane];
  return result;
}
