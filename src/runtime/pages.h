// Memory straight from the operating system.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace fw::runtime {

class Pages {
 public:
  Pages() = default;
  // Writable, and on huge pages if it is large. Throws OutOfMemory if the system refuses.
  explicit Pages(size_t bytes);

  // A copy that can be executed, and no longer written.
  static Pages executable(std::span<const std::byte> image);

  [[nodiscard]] std::byte* data() const { return start_.get(); }
  [[nodiscard]] size_t size() const { return start_ ? start_.get_deleter().bytes : 0; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* start) const;
  };

  std::unique_ptr<std::byte, Unmap> start_;
};

// Asks for huge pages under fresh memory of another allocator's. Writing it then takes a page fault
// for every 2 MB instead of every 4 KB, which otherwise costs more than a simple kernel does.
void prefer_huge_pages(void* start, size_t bytes);

}  // namespace fw::runtime
