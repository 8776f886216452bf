#include "runtime/cuda/constants.h"

namespace fw::runtime::cuda {

// The driver may have shut down, as the process ends. Nothing is then left to free.
Constants::~Constants() {
  for (const auto& [stream, event] : last_uses_) {
    if (driver().wait(stream_, event.get(), 0) != 0) return;
  }
  for (void* address : owned_) driver().free(address, stream_);
}

void* Constants::upload(std::span<const std::byte> data) {
  if (data.empty()) return nullptr;
  void* address = create("allocate a constant", driver().allocate, data.size(), stream_);
  owned_.push_back(address);
  check(driver().upload(address, data.data(), data.size(), stream_), "copy to the GPU");
  check(driver().await_stream(stream_), "copy to the GPU");
  return address;
}

void Constants::note_use(Object stream) {
  if (!owned_.empty()) check(driver().record(event_in(last_uses_, stream), stream), "mark a use");
}

}  // namespace fw::runtime::cuda
