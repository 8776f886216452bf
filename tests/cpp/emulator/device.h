// What CUDA C++ gives a kernel, and the instructions of prelude.cuh and hopper.cuh, for a host
// compiler. It comes ahead of the generated source, which is unchanged.
#pragma once

extern "C" {
struct EmulatedIndex {
  unsigned x;
};
extern EmulatedIndex threadIdx, blockIdx;
extern char* shared_memory;

int __syncthreads_or(int predicate);
unsigned long long emulated_shuffle(unsigned long long x, int distance);

float from_f16(unsigned short x);
unsigned short to_f16(float x);
float from_bf16(unsigned short x);
unsigned short to_bf16(float x);
unsigned shared_address(const char* place);
void warp_barrier();
void copy_start(char* to, const char* from, int bytes);
void copy_commit();
void emulated_copy_wait(int pending);
void load_fragments(unsigned* to, const char* row);
void load_transposed_fragments(unsigned* to, const char* row);
void mma_f16(float* sums, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
             unsigned b1);
void mma_bf16(float* sums, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
              unsigned b1);

void mbarrier_init(char* mbarrier, int arrivals);
void mbarrier_arrive(char* mbarrier);
void mbarrier_expect(char* mbarrier, int bytes);
void mbarrier_wait(char* mbarrier, int parity);
void tma_load(char* to, char* mbarrier, const char* map, int x, int y, int z, int w);
void tma_store(char* from, const char* map, int x, int y, int z, int w);
void tma_wait();
void emulated_wgmma(const char* form, void* sums, unsigned long long left, unsigned long long right,
                    bool adds, int left_is_transposed, int right_is_transposed);
void wgmma_commit();
void emulated_wgmma_wait(int pending);
}

#ifdef FW_EMULATED_KERNEL
#include <fusewright/kernel_abi.h>

#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define memcpy __builtin_memcpy

// The C library stands in for CUDA's.
#define UNARY(name)     \
  float name##f(float); \
  double name(double);
#define BINARY(name)           \
  float name##f(float, float); \
  double name(double, double);
extern "C" {
FW_MATH_FUNCTIONS(UNARY, BINARY)
UNARY(fabs)
UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) float fmaf(float, float, float);
double fma(double, double, double);
}

// Out of range they give what the interpreter does. A GPU saturates: the kernel IR allows either.
inline int to_i32(double x) { return x >= -0x1p31 && x < 0x1p31 ? int(x) : 1 << 31; }
inline long long to_i64(double x) { return x >= -0x1p63 && x < 0x1p63 ? (long long)x : 1LL << 63; }

inline void __syncthreads() { __syncthreads_or(0); }

template <typename T>
T __shfl_xor_sync(unsigned /*all*/, T x, int distance) {
  return T(emulated_shuffle(x, distance));
}

template <typename T>
T atomicCAS(T* place, T expected, T value) {
  const T found = *place;
  if (found == expected) *place = value;
  return found;
}

template <int Pending>
void copy_wait() {
  emulated_copy_wait(Pending);
}

template <int Pending>
void wgmma_wait(auto&... /*complete*/) {
  emulated_wgmma_wait(Pending);
}

inline long long warp_number() { return threadIdx.x / 32; }

// These have no effect where kernels run one by one, and memory has one order.
inline void await_earlier_kernels() {}
inline void async_fence() {}
inline void tma_prepare(...) {}
inline void tma_prefetch(...) {}
inline void wgmma_fence(...) {}
template <int Count>
void keep_registers() {}
#endif
