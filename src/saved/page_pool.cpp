#include "saved/page_pool.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace fw::saved {

PagePool::PagePool(const DecoderPorts& ports, int64_t window) : window_(window) {
  for (size_t i = 0; i < ports.caches.size(); ++i) {
    const auto& [dtype, page_shape, own_window] = ports.caches[i];
    if (own_window != window) continue;
    Cache cache{DecoderPorts::kFirstCache + i, dtype, {0}, size_of(dtype)};
    for (const int64_t size : page_shape) {
      cache.shape.push_back(size);
      cache.page_bytes = checked_mul(cache.page_bytes, size);
    }
    caches_.push_back(std::move(cache));
  }
}

PagePool::PagePool(const PagePool& other)
    : window_(other.window_), users_(other.users_), free_(other.free_) {
  for (const auto& [argument, dtype, shape, page_bytes, memory] : other.caches_) {
    caches_.push_back({argument, dtype, shape, page_bytes, runtime::Pages(memory.size())});
    for (int64_t page = 0; page < std::ssize(users_); ++page) {
      const int64_t start = page * page_bytes;
      if (users_[page] > 0)
        std::copy_n(memory.data() + start, page_bytes, caches_.back().memory.data() + start);
    }
  }
}

// If memory runs out on the way, some caches merely have more of it than they need.
void PagePool::grow() {
  const int64_t before = std::ssize(users_);
  const int64_t after = std::max<int64_t>(2 * before, 4);
  for (Cache& cache : caches_) {
    runtime::Pages larger(checked_mul(after, cache.page_bytes));
    std::copy_n(cache.memory.data(), before * cache.page_bytes, larger.data());
    cache.memory = std::move(larger);
  }
  free_.reserve(after);
  users_.resize(after);
  for (Cache& cache : caches_) cache.shape[0] = after;
  for (int64_t page = after; page-- > before;) free_.push_back(page);
}

int64_t PagePool::take() {
  if (free_.empty()) grow();
  const int64_t page = free_.back();
  free_.pop_back();
  users_[page] = 1;
  return page;
}

void PagePool::release(int64_t page) {
  if (--users_[page] == 0) free_.push_back(page);
}

int64_t PagePool::own(int64_t page) {
  if (users_[page] == 1) return page;
  const int64_t copy = take();
  for (const Cache& cache : caches_) {
    std::copy_n(cache.memory.data() + (page * cache.page_bytes), cache.page_bytes,
                cache.memory.data() + (copy * cache.page_bytes));
  }
  release(page);
  return copy;
}

std::vector<int64_t> PagePool::store(std::span<const Argument> batches, int64_t row,
                                     int64_t count) {
  const auto fits = [&](const Argument& batch, const Cache& cache) {
    const auto& shape = batch.shape;
    return batch.dtype == cache.dtype && shape.size() == cache.shape.size() + 1 && row < shape[0] &&
           count <= shape[1] &&
           std::ranges::equal(shape.subspan(2), std::span(cache.shape).subspan(1));
  };
  if (!std::ranges::equal(batches, caches_, fits))
    throw InvalidInput("the encoder's results do not fit the decoder's cache");
  while (std::ssize(free_) < count) grow();
  std::vector<int64_t> pages(count);
  for (int64_t& page : pages) page = take();
  for (size_t i = 0; i < caches_.size(); ++i) {
    const int64_t bytes = caches_[i].page_bytes;
    const auto* from =
        static_cast<const std::byte*>(batches[i].data) + (row * batches[i].shape[1] * bytes);
    for (int64_t j = 0; j < count; ++j)
      std::copy_n(from + (j * bytes), bytes, caches_[i].memory.data() + (pages[j] * bytes));
  }
  return pages;
}

void PagePool::pass(std::span<Argument> arguments) const {
  for (const Cache& cache : caches_)
    arguments[cache.argument] = {cache.memory.data(), cache.dtype, cache.shape};
}

}  // namespace fw::saved
