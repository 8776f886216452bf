// A program's constants in the GPU's memory. They are freed in stream order, after the last kernel
// that reads them: waiting for the whole GPU instead would break any capture that is under way.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/cuda/driver.h"

namespace fw::runtime::cuda {

// It needs a current context, also to be destroyed, and one thread at a time.
class Constants {
 public:
  // The memory comes and goes on `stream`.
  explicit Constants(Object stream) : stream_(stream) {}
  Constants(const Constants&) = delete;
  Constants& operator=(const Constants&) = delete;
  ~Constants();

  // Null for no data.
  void* upload(std::span<const std::byte> data);

  // Call it after launching kernels that read them.
  void note_use(Object stream);

  // For a user's CUDA graph, which may be replayed long after the program is gone.
  void never_free() { owned_.clear(); }

 private:
  Object stream_;
  std::vector<void*> owned_;
  std::map<Object, Owned> last_uses_;  // an event for each stream
};

}  // namespace fw::runtime::cuda
