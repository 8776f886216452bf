// Reads tensors through DLPack's C exchange API, which costs neither a Python call nor an
// allocation, and needs no link to the library that owns them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>

#include "runtime/host.h"

namespace fw::python {

class TensorReader {
 public:
  // For tensors of the example's class, and on its device.
  explicit TensorReader(nanobind::handle example);

  // The result borrows from `tensor`. Needs the GIL.
  [[nodiscard]] runtime::Tensor read(nanobind::handle tensor) const;
  // For a tensor on any device. Empty if DLPack has no way to describe it, as for a sparse one.
  [[nodiscard]] std::optional<nanobind::dlpack::dltensor> describe(nanobind::handle tensor) const;
  // The library's current one on that device, or null for the CPU.
  [[nodiscard]] void* stream() const;

 private:
  int (*current_stream_)(int32_t device_type, int32_t device_id, void** out) = nullptr;
  int (*describe_)(void* object, nanobind::dlpack::dltensor* out) = nullptr;
  nanobind::dlpack::device device_;
};

}  // namespace fw::python
