// Files as the operating system has them. What it refuses throws SystemError.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "file/checksum.h"
#include "file/truncation.h"

namespace fw::file {

// A file's bytes, read-only. They stay as they are if the file is removed or replaced.
//
// A small file is copied. A large one is mapped, so that processes share it, and its bytes then
// change if the file is rewritten in place. Reading them is safe even so, and `stamp` tells.
class Mapping {
 public:
  explicit Mapping(const std::string& path);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  [[nodiscard]] Bytes bytes() const { return {memory_.get(), size_}; }
  // Whether this user owns the file, and nobody else may write to it.
  [[nodiscard]] bool is_own() const { return is_own_; }
  [[nodiscard]] bool is_copy() const { return !guard_; }
  // A number that changes when a mapped file is written to. Null if bytes have been lost.
  [[nodiscard]] std::optional<int64_t> stamp() const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* start) const;
  };

  void copy(int descriptor, const std::string& path);

  std::unique_ptr<std::byte, Unmap> memory_;
  size_t size_ = 0;
  bool is_own_ = false;
  int descriptor_ = -1;  // of a mapped file
  std::optional<TruncationGuard> guard_;
};

// A file that takes the place of `path` all at once, or never.
class Replacement {
 public:
  // Until then it lies beside that, under a name that ends so.
  static constexpr const char* kSuffix = ".fw-partial";

  // A file that is there already passes on its permissions instead.
  Replacement(std::string path, mode_t permissions);
  ~Replacement();
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  void write(uint64_t offset, Bytes bytes);
  // With `sync`, a loss of power leaves the old file or the new one too.
  void commit(bool sync);

 private:
  std::string path_;
  std::string destination_;  // with links followed
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace fw::file
