// Follows prelude.cuh in a kernel that has the instructions of kernel/hopper.h.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// The tests' emulation brings its own.
#ifdef __CUDACC__
// A block of three warpgroups starts with 168 for each thread.
template <int Count>
__forceinline__ void keep_registers() {
  if constexpr (Count > 168) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Count));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Count));
  }
}

__forceinline__ void async_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__forceinline__ void mbarrier_init(char* mbarrier, i32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(mbarrier)), "r"(arrivals)
               : "memory");
}

__forceinline__ void mbarrier_arrive(char* mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :
               : "r"(shared_address(mbarrier))
               : "memory");
}

__forceinline__ void mbarrier_expect(char* mbarrier, i32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(mbarrier)), "r"(bytes)
               : "memory");
}

__forceinline__ void mbarrier_wait(char* mbarrier, i32 parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }"
      :
      : "r"(shared_address(mbarrier)), "r"(parity)
      : "memory");
}

__forceinline__ void tma_prepare(const char* map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(map) : "memory");
}

#define BOX "[%0, {%1, %2, %3, %4}]"
#define OF_BOX "l"(map), "r"(x), "r"(y), "r"(z), "r"(w)

__forceinline__ void tma_prefetch(const char* map, i32 x, i32 y, i32 z, i32 w) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global " BOX ";" : : OF_BOX : "memory");
}

__forceinline__ void tma_load(char* to, char* mbarrier, const char* map, i32 x, i32 y, i32 z,
                              i32 w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%5], " BOX
      ", [%6];"
      :
      : OF_BOX, "r"(shared_address(to)), "r"(shared_address(mbarrier))
      : "memory");
}

__forceinline__ void tma_store(char* from, const char* map, i32 x, i32 y, i32 z, i32 w) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group " BOX ", [%5];"
               :
               : OF_BOX, "r"(shared_address(from))
               : "memory");
}

__forceinline__ void tma_wait() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// The compiler moves no use of the register past this.
__forceinline__ void hold(f32& x) { asm volatile("" : "+f"(x) : : "memory"); }
__forceinline__ void hold(i32& x) { asm volatile("" : "+r"(x) : : "memory"); }

template <typename T, int N>
__forceinline__ void hold(T (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) hold(sums[i]);
}

template <typename... Sums>
__forceinline__ void wgmma_fence(Sums&... sums) {
  (hold(sums), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending, typename... Sums>
__forceinline__ void wgmma_wait(Sums&... complete) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
  (hold(complete), ...);
}
#endif

__forceinline__ u64 descriptor(const char* start, u64 bits) {
  return bits >> 32 << 32 | u32(bits) + (shared_address(start) >> 4);
}
