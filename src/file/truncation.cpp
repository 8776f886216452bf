#include "file/truncation.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <utility>

namespace fw::file {

// A signal handler can take no lock, so ranges form a list that only grows, and are reused.
struct TruncationGuard::Range {
  std::atomic<bool> is_taken = true;
  std::atomic<std::byte*> start = nullptr;  // set last, and cleared first
  std::atomic<size_t> bytes = 0;
  std::atomic<bool> has_tripped = false;
  Range* next = nullptr;
};

namespace {

using Range = TruncationGuard::Range;

constinit std::atomic<Range*> ranges = nullptr;

// Others, such as Python's faulthandler, may install a handler over ours, and pass signals back to
// it. We then install another over theirs. Each of ours has its own predecessor, so no chain loops.
constexpr size_t kMostHandlers = 8;
constinit std::array<struct sigaction, kMostHandlers> predecessors{};

bool replace_with_zeros(const void* address) {
  for (Range* range = ranges; range != nullptr; range = range->next) {
    std::byte* start = range->start;
    const size_t bytes = range->bytes;
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= bytes) continue;
    range->has_tripped = true;
    return mmap(start, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start;
  }
  return false;
}

template <size_t kLevel>
void on_bus_error(int number, siginfo_t* info, void* context) {
  const int error = errno;
  const bool is_ours = info->si_code == BUS_ADRERR && replace_with_zeros(info->si_addr);
  errno = error;
  if (is_ours) return;
  const struct sigaction& earlier_action = predecessors[kLevel];
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    sigaction(number, &earlier_action, nullptr);
    raise(number);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, info, context);
  } else {
    earlier_action.sa_handler(number);
  }
}

constexpr auto kHandlers = []<size_t... kLevels>(std::index_sequence<kLevels...>) {
  return std::array{&on_bus_error<kLevels>...};
}(std::make_index_sequence<kMostHandlers>());

bool is_installed() {
  struct sigaction current{};
  sigaction(SIGBUS, nullptr, &current);
  return std::ranges::find(kHandlers, current.sa_sigaction) != kHandlers.end();
}

Range* take_range() {
  for (Range* range = ranges; range != nullptr; range = range->next) {
    if (!range->is_taken.exchange(true)) return range;
  }
  auto* range = new Range{.next = ranges};
  while (!ranges.compare_exchange_weak(range->next, range)) {
  }
  return range;
}

}  // namespace

TruncationGuard::TruncationGuard(Bytes mapping) : range_(take_range()) {
  renew_handler();
  range_->has_tripped = false;
  range_->bytes = mapping.size();
  range_->start = const_cast<std::byte*>(mapping.data());
}

TruncationGuard::~TruncationGuard() {
  range_->start = nullptr;
  range_->is_taken = false;
}

void TruncationGuard::renew_handler() {
  if (is_installed()) return;
  static std::mutex mutex;
  static size_t level = 0;
  const std::scoped_lock lock(mutex);
  if (level == kMostHandlers || is_installed()) return;
  struct sigaction action{};
  action.sa_sigaction = kHandlers.at(level);
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;  // Go's runtime asks for the latter
  sigaction(SIGBUS, &action, &predecessors.at(level++));
}

bool TruncationGuard::has_tripped() const { return range_->has_tripped; }

}  // namespace fw::file
