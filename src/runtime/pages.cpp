#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>

#include "base/error.h"

namespace fw::runtime {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

[[noreturn]] void fail(const char* action, size_t bytes) {
  const int error = errno;
  const std::string message = std::string("cannot ") + action + " " + std::to_string(bytes) +
                              " bytes: " + std::generic_category().message(error);
  if (error == ENOMEM) throw OutOfMemory(message);
  throw Unsupported(message);
}

std::byte* map(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("allocate", bytes);
  return static_cast<std::byte*>(start);
}

// Only an aligned range can have huge pages, so this maps one too many and trims both ends.
std::byte* map_huge(size_t bytes) {
  std::byte* base = map(bytes + kHugePage);
  const size_t lead = -reinterpret_cast<uintptr_t>(base) % kHugePage;
  if (lead != 0) munmap(base, lead);
  munmap(base + lead + bytes, kHugePage - lead);
  madvise(base + lead, bytes, MADV_HUGEPAGE);  // a hint, which the system may turn down
  return base + lead;
}

// Under MemoryDenyWriteExecute, pages that were writable never become executable, but a file may be
// mapped so. Returns false, with errno set, if that is refused too.
bool map_as_file(std::span<const std::byte> image, std::byte* place) {
  const int file = memfd_create("fusewright", MFD_CLOEXEC);
  if (file < 0) return false;
  const bool is_mapped =
      write(file, image.data(), image.size()) == std::ssize(image) &&
      mmap(place, image.size(), PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) == place;
  const int error = errno;
  close(file);
  errno = error;
  return is_mapped;
}

}  // namespace

Pages::Pages(size_t bytes) {
  if (bytes >= kHugePage / 2) {
    const size_t whole = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    start_ = {map_huge(whole), Unmap{whole}};
  } else if (bytes != 0) {
    start_ = {map(bytes), Unmap{bytes}};
  }
}

Pages Pages::executable(std::span<const std::byte> image) {
  Pages pages(image.size());
  std::ranges::copy(image, pages.data());
  if (mprotect(pages.data(), pages.size(), PROT_READ | PROT_EXEC) != 0 &&
      !map_as_file(image, pages.data())) {
    if (errno == ENOMEM) fail("execute", image.size());
    throw Unsupported(
        "the system does not let this process execute the code that it loads, neither by mprotect "
        "nor from a memfd (" +
        std::generic_category().message(errno) +
        "); under systemd, allow memfd_create or turn off MemoryDenyWriteExecute");
  }
  auto* start = reinterpret_cast<char*>(pages.data());
  __builtin___clear_cache(start, start + image.size());
  return pages;
}

void prefer_huge_pages(void* start, size_t bytes) {
  if (bytes < 2 * kHugePage) return;
  const size_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  madvise(static_cast<std::byte*>(start) + lead, (bytes - lead) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

void Pages::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

}  // namespace fw::runtime
