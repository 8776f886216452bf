#include "guarded.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <numeric>

#include "base/arithmetic.h"

namespace fw::test {
namespace {

constexpr std::byte kUntouched{0xff};

int64_t page() { return sysconf(_SC_PAGESIZE); }

// In elements, from the first to just past the last.
int64_t reach(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  if (std::ranges::count(shape, 0) != 0) return 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

}  // namespace

GuardedTensor::GuardedTensor(DType dtype, std::span<const int64_t> shape,
                             std::span<const int64_t> strides, Flush flush, int64_t alignment)
    : dtype_(dtype), shape_(shape.begin(), shape.end()), strides_(strides.begin(), strides.end()) {
  const int64_t bytes = reach(shape, strides) * size_of(dtype);
  const size_t length = round_up(bytes, page());
  void* base = mmap(nullptr, length + (2 * page()), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  allowed_ = {static_cast<std::byte*>(base) + page(), length};
  mprotect(allowed_.data(), length, PROT_READ | PROT_WRITE);
  std::ranges::fill(allowed_, kUntouched);
  first_ = allowed_.data() + (flush == Flush::End ? length - round_up(bytes, alignment) : 0);
}

GuardedTensor::~GuardedTensor() {
  munmap(allowed_.data() - page(), allowed_.size() + (2 * page()));
}

interp::Tensor GuardedTensor::read() const {
  interp::Tensor values = interp::Tensor::zeros(dtype_, shape_);
  const int64_t width = size_of(dtype_);
  interp::for_each_index(shape_, [&](interp::Index index, int64_t position) {
    std::copy_n(address(index), width, &values.data[position * width]);
  });
  return values;
}

void GuardedTensor::write(const interp::Tensor& values) {
  const int64_t width = size_of(dtype_);
  interp::for_each_index(shape_, [&](interp::Index index, int64_t position) {
    std::copy_n(&values.data[position * width], width, address(index));
  });
}

bool GuardedTensor::gaps_are_untouched() const {
  std::vector<std::byte> copy(allowed_.begin(), allowed_.end());
  interp::for_each_index(shape_, [&](interp::Index index, int64_t) {
    std::fill_n(&copy[address(index) - allowed_.data()], size_of(dtype_), kUntouched);
  });
  return std::ranges::count(copy, kUntouched) == std::ssize(copy);
}

std::byte* GuardedTensor::address(interp::Index index) const {
  const int64_t offset =
      std::inner_product(index.begin(), index.end(), strides_.begin(), int64_t{0});
  return first_ + (offset * size_of(dtype_));
}

}  // namespace fw::test
