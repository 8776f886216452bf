#include "file/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <utility>

#include "base/error.h"

namespace fw::file {
namespace {

// Beside a call that reads more weights than this, asking whether the file has changed costs
// little.
constexpr size_t kLargestCopy = size_t{4} << 20;

void require_regular(const struct stat& status, const std::string& path) {
  if (S_ISDIR(status.st_mode)) throw SystemError(path, EISDIR);
  if (!S_ISREG(status.st_mode)) throw InvalidInput(path + ": it is not a regular file");
}

}  // namespace

Mapping::Mapping(const std::string& path) {
  // Without O_NONBLOCK, a pipe would keep us waiting for its writer.
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw SystemError(path, errno);
  const auto close_it = [](const int* open) { close(*open); };
  std::unique_ptr<int, decltype(close_it)> closer(&descriptor);

  struct stat status{};
  if (fstat(descriptor, &status) != 0) throw SystemError(path, errno);
  require_regular(status, path);
  is_own_ = status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  const bool copies = size <= kLargestCopy;
  void* start = copies ? mmap(nullptr, size, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)
                       : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) throw SystemError(path, errno);
  memory_ = {static_cast<std::byte*>(start), Unmap{size}};
  if (copies) {
    copy(descriptor, path);
    return;
  }
  size_ = size;
  guard_.emplace(bytes());
  descriptor_ = *closer.release();
}

Mapping::~Mapping() {
  if (descriptor_ >= 0) close(descriptor_);
}

void Mapping::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

// A file that shrinks meanwhile ends early.
void Mapping::copy(int descriptor, const std::string& path) {
  while (true) {
    const ssize_t count =
        read(descriptor, memory_.get() + size_, memory_.get_deleter().bytes - size_);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw SystemError(path, errno);
    if (count == 0) return;
    size_ += count;
  }
}

std::optional<int64_t> Mapping::stamp() const {
  if (!guard_) return 0;
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || std::cmp_less(status.st_size, size_) ||
      guard_->has_tripped()) {
    return std::nullopt;
  }
  // Not the time of modification, which `cp -p` sets back.
  constexpr int64_t kNanoseconds = 1'000'000'000;
  return (status.st_ctim.tv_sec * kNanoseconds) + status.st_ctim.tv_nsec;
}

Replacement::Replacement(std::string path, mode_t permissions)
    : path_(std::move(path)), destination_(path_) {
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists) require_regular(old, path_);
  if (std::array<char, PATH_MAX> real{}; realpath(path_.c_str(), real.data()) != nullptr)
    destination_ = real.data();

  std::random_device random;
  temporary_ = destination_.substr(0, destination_.rfind('/') + 1) + "." +
               std::to_string(random()) + std::to_string(random()) + kSuffix;
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
  if (descriptor_ < 0) throw SystemError(path_, errno);
  if (exists) fchmod(descriptor_, old.st_mode & ACCESSPERMS);  // some file systems have none
}

Replacement::~Replacement() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Replacement::write(uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw SystemError(path_, errno);
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void Replacement::commit(bool sync) {
  if ((sync && fsync(descriptor_) != 0) || close(std::exchange(descriptor_, -1)) != 0 ||
      rename(temporary_.c_str(), destination_.c_str()) != 0) {
    throw SystemError(path_, errno);
  }
  temporary_.clear();
}

}  // namespace fw::file
