#include "runtime/cuda/driver.h"

#include <string>

namespace fw::runtime::cuda {
namespace {

constexpr Result kOutOfMemory = 2;

}  // namespace

const Driver& driver() {
  static const Driver* const opened = new Driver;  // never destroyed: a program may outlive main
  return *opened;
}

void check(Result result, const char* action) {
  if (result == 0) return;
  const char* text = nullptr;
  driver().describe(result, &text);
  const std::string message = std::string("CUDA failed to ") + action + ": " +
                              (text != nullptr ? text : "error " + std::to_string(result));
  if (result == kOutOfMemory) throw OutOfMemory(message);
  throw Unsupported(message);
}

InContext::InContext(Object context)
    : driver_(&driver()), is_pushed_(driver_->push_context(context) == 0) {
  driver_->swap_capture_mode(&capture_mode_);
}

InContext::~InContext() {
  driver_->swap_capture_mode(&capture_mode_);
  Object popped = nullptr;
  if (is_pushed_) driver_->pop_context(&popped);
}

}  // namespace fw::runtime::cuda
