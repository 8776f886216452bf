// Each thread of a block is a fiber. A warp runs as far ahead of the others as barriers let it, and
// the order of warps, lanes and blocks turns round with each launch. Shared memory starts as NaNs.
// So a missing barrier or wait gives wrong results.
#include "block.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "device.h"

EmulatedIndex threadIdx, blockIdx;
char* shared_memory;

namespace fw::emulator {
namespace {

constexpr unsigned kMostThreads = 384;
constexpr size_t kStackBytes = 1 << 20;
constexpr size_t kSharedBytes = 256 << 10;

struct Thread {
  enum class State : std::uint8_t { Ready, Waiting, InWarp, AtBarrier, Done };

  State state = State::Done;
  std::array<void*, 5> place{};  // for __builtin_longjmp
  bool has_stack = false;
  Collective collective = nullptr;
  const std::function<bool()>* awaited = nullptr;
};

struct Block {
  std::array<Thread, kMostThreads> threads;
  std::array<Lane, kMostThreads> lanes;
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

// Until none of its threads can go on. False if none could.
bool run_warp(unsigned first) {
  using enum Thread::State;
  const std::span warp(&block().threads[first], kWarp);
  for (bool has_run = false;; has_run = true) {
    bool runs = false;
    for (unsigned i = 0; i < kWarp; ++i) {
      const Thread& thread = warp[in_order(i, kWarp)];
      const bool can_go_on = thread.state == Waiting ? (*thread.awaited)() : thread.state == Ready;
      if (!can_go_on) continue;
      resume(first + in_order(i, kWarp));
      runs = true;
    }
    if (!runs) return has_run;
    if (std::ranges::count(warp, InWarp, &Thread::state) < kWarp) continue;
    require(std::ranges::count(warp, warp[0].collective, &Thread::collective) == kWarp,
            "a warp has diverged at an instruction that needs all of it");
    warp[0].collective(Warp(&block().lanes[first], kWarp));
    for (Thread& thread : warp) thread.state = Ready;
  }
}

void run_block(unsigned count) {
  using enum Thread::State;
  const std::span threads(block().threads.data(), count);
  const std::span lanes(block().lanes.data(), count);
  std::ranges::fill(block().shared, '\xff');
  for (Lane& each : lanes) each.copies = {};
  do {
    for (Thread& thread : threads) thread.state = Ready;
    for (bool runs = true; std::exchange(runs, false);) {
      for (unsigned i = 0; i < count / kWarp; ++i)
        runs |= run_warp(in_order(i, count / kWarp) * kWarp);
    }
    block().vote = std::ranges::any_of(lanes, [](Lane& each) { return each.operands[0] != 0; });
  } while (std::ranges::count(threads, AtBarrier, &Thread::state) == count);
  require(std::ranges::count(threads, Done, &Thread::state) == count,
          "some threads wait for others that never come");
  for (const Lane& each : lanes)
    require(each.stores.open.empty(), "a block ends before TMA has read its shared memory");
}

}  // namespace

void Background::commit() { groups.push_back(std::exchange(open, {})); }

void Background::await(int pending) {
  for (; std::ssize(groups) > pending; groups.pop_front()) {
    for (const auto& action : groups.front()) action();
  }
}

Lane& lane() { return block().lanes[threadIdx.x]; }

void join_warp(Collective collective, void* result, const std::array<uint64_t, 6>& operands) {
  current().collective = collective;
  lane().result = result;
  lane().operands = operands;
  pause(Thread::State::InWarp);
}

void wait_until(const std::function<bool()>& holds) {
  current().awaited = &holds;
  if (!holds()) pause(Thread::State::Waiting);
}

void require_shared(const char* place, size_t bytes, size_t alignment) {
  const std::span<char> shared = block().shared;
  require(place >= shared.data() && place + bytes <= shared.data() + shared.size(),
          "an address is outside shared memory");
  require((place - shared.data()) % alignment == 0, "shared memory is misaligned");
}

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
  lane().operands[0] = predicate;
  pause(Thread::State::AtBarrier);
  return block().vote ? 1 : 0;
}
