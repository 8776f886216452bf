#include "dlpack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "base/error.h"
#include "base/format.h"
#include "bindings.h"

namespace fw::python {
namespace {

// DLPackExchangeAPI, as of DLPack 1.2. Debian's header is older.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const ExchangeApi* older;
  void (*allocate_managed)();
  void (*managed_from_object)();
  void (*managed_to_object)();
  int (*tensor_from_object)(void* object, nb::dlpack::dltensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

DType to_dtype(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto by_width = [&](DType bits8, DType bits16, DType bits32, DType bits64) {
    switch (dtype.bits) {
      case 8: return bits8;
      case 16: return bits16;
      case 32: return bits32;
      case 64: return bits64;
      default: return DType::Opaque;
    }
  };
  // The codes of DLPack 1.1.
  if (dtype.code == 10) return DType::E4M3;
  if (dtype.code == 12) return DType::E5M2;
  if (dtype.code == 14) return DType::E8M0;
  switch (static_cast<Code>(dtype.code)) {
    case Code::Int: return by_width(DType::I8, DType::I16, DType::I32, DType::I64);
    case Code::UInt: return by_width(DType::U8, DType::U16, DType::U32, DType::U64);
    case Code::Float: return by_width(DType::Opaque, DType::F16, DType::F32, DType::F64);
    case Code::Bfloat: return DType::BF16;
    case Code::Bool: return DType::Bool;
    default: return DType::Opaque;
  }
}

}  // namespace

TensorReader::TensorReader(nb::handle example) {
  const auto api = nb::borrow<nb::capsule>(example.type().attr("__dlpack_c_exchange_api__"));
  const auto* table = static_cast<const ExchangeApi*>(api.data("dlpack_exchange_api"));
  while (table != nullptr && table->major_version != nb::dlpack::major_version)
    table = table->older;
  if (table == nullptr || table->tensor_from_object == nullptr) {
    throw Unsupported("this PyTorch does not offer version 1 of DLPack's exchange API");
  }
  describe_ = table->tensor_from_object;
  current_stream_ = table->current_stream;
  nb::dlpack::dltensor view;
  if (describe_(example.ptr(), &view) != 0) throw nb::python_error();
  device_ = view.device;
}

std::optional<nb::dlpack::dltensor> TensorReader::describe(nb::handle tensor) const {
  nb::dlpack::dltensor view;
  if (describe_(tensor.ptr(), &view) == 0) return view;
  PyErr_Clear();
  return std::nullopt;
}

void* TensorReader::stream() const {
  void* stream = nullptr;
  if (device_.device_type != nb::device::cpu::value &&
      current_stream_(device_.device_type, device_.device_id, &stream) != 0)
    throw nb::python_error();
  return stream;
}

runtime::Tensor TensorReader::read(nb::handle tensor) const {
  nb::dlpack::dltensor view;
  if (describe_(tensor.ptr(), &view) != 0) throw nb::python_error();
  const bool is_cpu = device_.device_type == nb::device::cpu::value;
  if (view.device.device_type != device_.device_type ||
      (!is_cpu && view.device.device_id != device_.device_id)) {
    throw InvalidInput(fmt::format("a tensor that was traced on {} is on another device",
                                   is_cpu ? "the CPU" : fmt::format("cuda:{}", device_.device_id)));
  }
  const auto rank = static_cast<size_t>(view.ndim);
  runtime::Tensor result{
      .layout = {to_dtype(view.dtype), {view.shape, rank}, {view.strides, rank}}};
  if (view.data != nullptr) {
    result.memory.data = static_cast<std::byte*>(view.data) + view.byte_offset;
  } else if (std::ranges::count(result.layout.shape, 0) == 0) {
    throw InvalidInput("a tensor has elements but no memory");
  }
  return result;
}

}  // namespace fw::python
