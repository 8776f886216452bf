#include "file/truncation.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>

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
constinit struct sigaction earlier_action{};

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

void on_bus_error(int number, siginfo_t* info, void* context) {
  const int error = errno;
  const bool is_ours = info->si_code == BUS_ADRERR && replace_with_zeros(info->si_addr);
  errno = error;
  if (is_ours) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    sigaction(number, &earlier_action, nullptr);
    raise(number);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(number, info, context);
  } else {
    earlier_action.sa_handler(number);
  }
}

void install_handler() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;  // Go's runtime asks for the latter
  sigaction(SIGBUS, &action, &earlier_action);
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
  static std::once_flag once;
  std::call_once(once, install_handler);
  range_->has_tripped = false;
  range_->bytes = mapping.size();
  range_->start = const_cast<std::byte*>(mapping.data());
}

TruncationGuard::~TruncationGuard() {
  range_->start = nullptr;
  range_->is_taken = false;
}

bool TruncationGuard::has_tripped() const { return range_->has_tripped; }

}  // namespace fw::file
