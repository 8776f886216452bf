// What the source of every kernel begins with. It includes nothing, so NVRTC needs no headers.
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <typename T, int N>
struct Vector {
  T lane[N];
};

// The instructions that CUDA C++ has no words for. The tests' emulation brings its own.
#ifdef __CUDACC__
extern __shared__ __align__(1024) char shared_memory[];

__forceinline__ u32 shared_address(const char* place) { return __cvta_generic_to_shared(place); }
__forceinline__ i64 warp_number() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }
__forceinline__ void warp_barrier() { __syncwarp(); }

// Programmatic dependent launch: the next kernel starts while this one runs, and waits here.
__forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__forceinline__ i32 to_i32(f32 x) { return __float2int_rz(x); }
__forceinline__ i32 to_i32(f64 x) { return __double2int_rz(x); }
__forceinline__ i64 to_i64(f32 x) { return __float2ll_rz(x); }
__forceinline__ i64 to_i64(f64 x) { return __double2ll_rz(x); }

__forceinline__ f32 from_f16(u16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

__forceinline__ u16 to_f16(f32 x) {
  u16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

__forceinline__ u16 to_bf16(f32 x) {
  u16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

__forceinline__ void copy_start(char* to, const char* from, i32 bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
                 "r"(bytes)
               : "memory");
}

__forceinline__ void copy_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
__forceinline__ void copy_wait() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

#define LDMATRIX(name, how)                                                       \
  __forceinline__ void name(u32* to, const char* row) {                           \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])             \
                 : "r"(shared_address(row)));                                     \
  }
LDMATRIX(load_fragments, "")
LDMATRIX(load_transposed_fragments, ".trans")

#define MMA(type)                                                                          \
  __forceinline__ void mma_##type(f32* sums, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) { \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 "          \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])              \
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));                  \
  }
MMA(f16)
MMA(bf16)
#endif

template <typename To, typename From>
__forceinline__ To as(From x) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &x, sizeof result);
  return result;
}

template <typename T>
__forceinline__ T& at(char* address) {
  return *reinterpret_cast<T*>(address);
}

// Memory that moves in one instruction for each 16 bytes.
template <int Bytes>
struct alignas(Bytes < 16 ? Bytes : 16) Raw {
  u32 word[Bytes / 4];
};
template <>
struct Raw<2> {
  u16 word;
};

template <typename Whole>
__forceinline__ bool is_aligned(const char* address) {
  return as<u64>(address) % alignof(Whole) == 0;
}

// Only the first `active` lanes touch memory. Unless the address is known to be aligned, it is asked.
template <typename T, int N, bool Aligned>
__forceinline__ Vector<T, N> load(char* address, i32 active = N) {
  using Whole = Raw<sizeof(T) * N>;
  if (active >= N && (Aligned || is_aligned<Whole>(address)))
    return as<Vector<T, N>>(at<Whole>(address));
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result.lane[i] = i < active ? at<T>(address + i * sizeof(T)) : T(0);
  return result;
}

template <typename T, int N, bool Aligned>
__forceinline__ void store(char* address, Vector<T, N> x, i32 active = N) {
  using Whole = Raw<sizeof x>;
  if (active >= N && (Aligned || is_aligned<Whole>(address))) {
    at<Whole>(address) = as<Whole>(x);
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < active) at<T>(address + i * sizeof(T)) = x.lane[i];
  }
}

template <typename T>
__forceinline__ T exchange(T x, int distance) {
  if constexpr (sizeof(T) == 8) {
    return as<T>(__shfl_xor_sync(~0U, as<u64>(x), distance));
  } else if constexpr (sizeof(T) == 4) {
    return as<T>(__shfl_xor_sync(~0U, as<u32>(x), distance));
  } else {
    return T(__shfl_xor_sync(~0U, u32(x), distance));
  }
}

// See base/cuda.h.
struct FaultRecord {
  u64 code;
  i64 value;
};

struct Header {
  FaultRecord* fault;
  i64 first_check;
  i64 is_wary;

  // Whether the kernel is to run. It is the same for all threads of a block.
  __forceinline__ bool begin() const {
    await_earlier_kernels();
    return !is_wary || !__syncthreads_or(fault->code != 0);
  }

  __forceinline__ void flag(i64 check, i64 value) const {
    if (atomicCAS(&fault->code, u64(0), u64(1 + first_check + check)) == 0) fault->value = value;
  }
};
