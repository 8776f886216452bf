// The pages of the KV caches that share a window. A page has the same number in each of them.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/pages.h"
#include "saved/argument.h"
#include "saved/decoder_ports.h"

namespace fw::saved {

// Its memory doubles when every page is in use.
class PagePool {
 public:
  // Of the caches that have this window.
  PagePool(const DecoderPorts& ports, int64_t window);
  PagePool(const PagePool& other);
  PagePool(PagePool&&) = default;

  [[nodiscard]] int64_t window() const { return window_; }

  // A page with one user.
  int64_t take();
  void share(int64_t page) { ++users_[page]; }
  void release(int64_t page);
  // The page itself if the caller is its only user, or else a copy in its stead.
  int64_t own(int64_t page);

  // Takes pages for the first `count` of a row of `batches`, which has a T[batch, pages, ...] for
  // each cache, and copies them there. Throws InvalidInput if they have other types.
  std::vector<int64_t> store(std::span<const Argument> batches, int64_t row, int64_t count);

  // Sets its caches among the program's arguments.
  void pass(std::span<Argument> arguments) const;

 private:
  struct Cache {
    size_t argument = 0;
    DType dtype = DType::F32;
    std::vector<int64_t> shape;  // with the pages first
    int64_t page_bytes = 0;
    runtime::Pages memory;
  };

  void grow();

  int64_t window_;
  std::vector<Cache> caches_;
  std::vector<int64_t> users_;  // of each page
  std::vector<int64_t> free_;   // the last is taken first
};

}  // namespace fw::saved
