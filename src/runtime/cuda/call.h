// A kernel with all that the driver needs to launch it.
#pragma once

#include <cstdint>
#include <vector>

#include "base/cuda.h"
#include "runtime/cuda/driver.h"
#include "runtime/dispatch.h"

namespace fw::runtime::cuda {

// It lasts no longer than its job.
class KernelCall {
 public:
  KernelCall(const Job& job, Object function, int shared_bytes, fw::cuda::Header header);

  [[nodiscard]] bool starts_early() const { return trailer().starts_early != 0; }
  // Makes `record` tell this call from others with the same sizes. False if it already did.
  bool note_addresses(std::vector<uint64_t>& record) const;

  // The node points into this object.
  KernelNode node();
  void launch(Object stream);

 private:
  [[nodiscard]] fw::cuda::Trailer<int64_t> trailer() const;

  const Job* job_;
  Object function_;
  int shared_bytes_;
  fw::cuda::Header header_;
  std::vector<uint64_t> parameter_;  // see base/cuda.h
  void* parameter_address_ = nullptr;
};

}  // namespace fw::runtime::cuda
