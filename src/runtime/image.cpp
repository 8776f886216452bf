#include "runtime/image.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace fw::runtime {
namespace {

int64_t padded_size(const program::Buffer& buffer) {
  return round_up(std::ssize(buffer.data), FW_KERNEL_ALIGNMENT);
}

}  // namespace

Image::Image(const program::Program& program) {
  for (const auto& code : program.code) {
    const Pages& pages = code_.emplace_back(Pages::executable(code->image));
    kernels_.push_back(reinterpret_cast<fw_kernel>(pages.data() + code->entry));
  }

  int64_t bytes = 0;
  for (const program::Buffer& buffer : program.buffers) bytes += padded_size(buffer);
  constants_ = Pages(bytes);
  std::byte* next = constants_.data();
  for (const program::Buffer& buffer : program.buffers) {
    addresses_.push_back(buffer.storage == program::Storage::Constant ? next : nullptr);
    std::ranges::copy(buffer.data, next);
    next += padded_size(buffer);
  }
}

}  // namespace fw::runtime
