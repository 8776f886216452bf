// Each thread of a block is a fiber. A warp runs as far ahead of the others as barriers let it, and
// the order of warps, lanes and blocks turns round with each launch. Shared memory starts as NaNs,
// and a background copy lands as late as it may. So a missing barrier or wait gives wrong results.
//
// The fragments are laid out as the PTX manual says, under "Matrix Fragments for mma.m16n8k16 with
// floating point type" and "Warp-level matrix load instruction: ldmatrix".
#include "block.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "device.h"

EmulatedIndex threadIdx, blockIdx;
char* shared_memory;

namespace fw::emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 128;
constexpr size_t kStackBytes = 1 << 20;
constexpr size_t kSharedBytes = 128 << 10;
constexpr int kCopyBytes = 16;

struct Thread;
using Warp = std::span<Thread, kWarp>;
// An instruction that a whole warp executes at once.
using Collective = void (*)(Warp);

struct Copy {
  char* to;
  const char* from;
  int bytes;
};

struct Thread {
  enum class State : std::uint8_t { InWarp, AtBarrier, Done };

  State state = State::Done;
  std::array<void*, 5> place{};  // for __builtin_longjmp
  bool has_stack = false;

  Collective collective = nullptr;
  std::array<uint64_t, 6> operands{};
  void* result = nullptr;

  std::vector<Copy> open_copies;
  std::deque<std::vector<Copy>> copy_groups;
};

struct Block {
  std::array<Thread, kMostThreads> threads;
  std::array<void*, 5> scheduler{};
  Entry entry = nullptr;
  const void* parameter = nullptr;
  std::span<char> shared;
  bool vote = false;  // of the last barrier
  bool is_backward = false;
};

Block& block() {
  static auto* const only = new Block;
  return *only;
}

Thread& current() { return block().threads[threadIdx.x]; }

// Between pages that cannot be touched.
char* guarded(size_t bytes) {
  constexpr size_t kPage = 1 << 16;
  void* start = mmap(nullptr, bytes + (2 * kPage), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(start != MAP_FAILED, "out of memory");
  mprotect(static_cast<char*>(start) + kPage, bytes, PROT_READ | PROT_WRITE);
  return static_cast<char*>(start) + kPage;
}

// swapcontext would make a system call each time.
[[gnu::noinline, noreturn]] void jump(void** place) { __builtin_longjmp(place, 1); }

[[gnu::noinline]] void pause(Thread::State state) {
  current().state = state;
  if (__builtin_setjmp(current().place.data()) == 0) jump(block().scheduler.data());
}

[[noreturn]] void live() {
  while (true) {
    block().entry(block().parameter);
    pause(Thread::State::Done);
  }
}

[[gnu::noinline]] void start_fiber() {
  static ucontext_t context;
  current().has_stack = true;
  getcontext(&context);
  context.uc_stack = {guarded(kStackBytes), 0, kStackBytes};
  makecontext(&context, live, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned number) {
  threadIdx.x = number;
  if (__builtin_setjmp(block().scheduler.data()) != 0) return;
  if (!current().has_stack) start_fiber();
  jump(current().place.data());
}

unsigned in_order(unsigned i, unsigned count) { return block().is_backward ? count - 1 - i : i; }

// Until its threads are at a barrier or done.
void run_warp(unsigned first) {
  const Warp warp(&block().threads[first], kWarp);
  while (true) {
    for (unsigned i = 0; i < kWarp; ++i) resume(first + in_order(i, kWarp));
    const auto waiting = std::ranges::count(warp, Thread::State::InWarp, &Thread::state);
    if (waiting == 0) return;
    require(waiting == kWarp &&
                std::ranges::count(warp, warp[0].collective, &Thread::collective) == kWarp,
            "a warp has diverged at an instruction that needs all of it");
    warp[0].collective(warp);
  }
}

void run_block(unsigned count) {
  const std::span threads(block().threads.data(), count);
  std::ranges::fill(block().shared, '\xff');
  for (Thread& thread : threads) {
    thread.open_copies.clear();
    thread.copy_groups.clear();
  }
  while (true) {
    for (unsigned i = 0; i < count / kWarp; ++i) run_warp(in_order(i, count / kWarp) * kWarp);
    const auto done = std::ranges::count(threads, Thread::State::Done, &Thread::state);
    if (done == count) return;
    require(done == 0, "some threads have left the others at a barrier");
    block().vote = std::ranges::any_of(threads, [](Thread& t) { return t.operands[0] != 0; });
  }
}

void join_warp(Collective collective, void* result, const std::array<uint64_t, 6>& operands) {
  current().collective = collective;
  current().result = result;
  current().operands = operands;
  pause(Thread::State::InWarp);
}

void require_shared(const char* place) {
  const std::span<char> shared = block().shared;
  require(place >= shared.data() && place + kCopyBytes <= shared.data() + shared.size(),
          "an address is outside shared memory");
  require(std::bit_cast<uintptr_t>(place) % kCopyBytes == 0, "shared memory is misaligned");
}

void shuffle(Warp warp) {
  for (unsigned lane = 0; lane < kWarp; ++lane)
    *static_cast<uint64_t*>(warp[lane].result) = warp[lane ^ warp[lane].operands[1]].operands[0];
}

// Lanes 8m to 8m + 7 name the rows of matrix m. Each group of four lanes gets one row of it.
template <bool Transposed>
void load_matrices(Warp warp) {
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    std::array<uint16_t, 8> halves{};
    for (unsigned i = 0; i < halves.size(); ++i) {
      unsigned row = lane / 4;
      unsigned column = (lane % 4 * 2) + (i % 2);
      if (Transposed) std::swap(row, column);
      halves[i] = std::bit_cast<const uint16_t*>(warp[(i / 2 * 8) + row].operands[0])[column];
    }
    std::memcpy(warp[lane].result, halves.data(), sizeof halves);
  }
}

float from_bf16(unsigned short x) { return std::bit_cast<float>(uint32_t{x} << 16); }

template <float (*Widen)(unsigned short)>
void multiply(Warp warp) {
  std::array<std::array<float, 16>, 16> a{};
  std::array<std::array<float, 8>, 16> b{};
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    const unsigned group = lane >> 2;
    const unsigned in_group = lane % 4;
    const auto element = [&](unsigned first_register, unsigned i) {
      return Widen(warp[lane].operands[first_register + (i / 2)] >> (i % 2 * 16));
    };
    for (unsigned i = 0; i < 8; ++i) {
      const unsigned row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][(in_group * 2) + (i & 1) + (i >= 4 ? 8 : 0)] = element(0, i);
    }
    for (unsigned i = 0; i < 4; ++i)
      b[(in_group * 2) + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(4, i);
  }
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned row = (lane >> 2) + (i >= 2 ? 8 : 0);
      const unsigned column = (lane % 4 * 2) + (i & 1);
      float& sum = static_cast<float*>(warp[lane].result)[i];
      for (unsigned k = 0; k < 16; ++k) sum += a[row][k] * b[k][column];
    }
  }
}

}  // namespace

void run_grid(Entry entry, const void* parameter, unsigned blocks, unsigned threads,
              unsigned shared_bytes) {
  require(blocks > 0 && threads % kWarp == 0 && threads <= kMostThreads, "a grid is malformed");
  static char* const shared_end = guarded(kSharedBytes) + kSharedBytes;
  shared_memory = shared_end - shared_bytes;
  block().shared = {shared_memory, shared_bytes};
  block().entry = entry;
  block().parameter = parameter;
  block().is_backward = !block().is_backward;
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx.x = in_order(i, blocks);
    run_block(threads);
  }
}

}  // namespace fw::emulator

using namespace fw::emulator;

int __syncthreads_or(int predicate) {
  current().operands[0] = predicate;
  pause(Thread::State::AtBarrier);
  return block().vote ? 1 : 0;
}

unsigned long long emulated_shuffle(unsigned long long x, int distance) {
  require(distance > 0 && distance < static_cast<int>(kWarp), "a shuffle leaves its warp");
  uint64_t result = 0;
  join_warp(shuffle, &result, {x, static_cast<uint64_t>(distance)});
  return result;
}

float from_f16(unsigned short x) { return static_cast<float>(std::bit_cast<_Float16>(x)); }

unsigned short to_f16(float x) { return std::bit_cast<unsigned short>(static_cast<_Float16>(x)); }

void copy_start(char* to, const char* from, int bytes) {
  require_shared(to);
  require(std::bit_cast<uintptr_t>(from) % kCopyBytes == 0, "a copy's source is misaligned");
  require(bytes >= 0 && bytes <= kCopyBytes, "a copy has a bad size");
  std::memset(to, 0xff, kCopyBytes);
  current().open_copies.push_back({to, from, bytes});
}

void copy_commit() { current().copy_groups.push_back(std::exchange(current().open_copies, {})); }

void emulated_copy_wait(int pending) {
  for (auto& groups = current().copy_groups; std::ssize(groups) > pending; groups.pop_front()) {
    for (const auto& [to, from, bytes] : groups.front())
      std::fill(std::copy_n(from, bytes, to), to + kCopyBytes, 0);
  }
}

void load_fragments(unsigned* to, const char* row) {
  require_shared(row);
  join_warp(load_matrices<false>, to, {std::bit_cast<uint64_t>(row)});
}

void load_transposed_fragments(unsigned* to, const char* row) {
  require_shared(row);
  join_warp(load_matrices<true>, to, {std::bit_cast<uint64_t>(row)});
}

void mma_f16(float* sums, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
             unsigned b1) {
  join_warp(multiply<from_f16>, sums, {a0, a1, a2, a3, b0, b1});
}

void mma_bf16(float* sums, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
              unsigned b1) {
  join_warp(multiply<from_bf16>, sums, {a0, a1, a2, a3, b0, b1});
}
