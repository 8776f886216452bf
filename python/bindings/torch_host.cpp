#include "torch_host.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/format.h"

namespace fw::python {

using runtime::Handle;
using runtime::Layout;
using runtime::Memory;

namespace {

bool is_row_major(const Layout& layout) {
  int64_t stride = 1;
  for (size_t axis = layout.shape.size(); axis-- > 0; stride *= layout.shape[axis]) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != stride) return false;
  }
  return true;
}

}  // namespace

Torch::Torch(const nb::module_& torch, nb::handle example, nb::object empty, const nb::dict& dtypes)
    : tensor_type_(torch.attr("Tensor")),
      parameter_type_(torch.attr("nn").attr("Parameter")),
      is_neg_(tensor_type_.attr("is_neg")),
      is_grad_enabled_(torch.attr("is_grad_enabled")),
      get_num_threads_(torch.attr("get_num_threads")),
      empty_(std::move(empty)),
      requires_grad_(nb::steal<nb::str>(PyUnicode_InternFromString("requires_grad"))),
      reader_(example) {
  for (const auto [name, dtype] : dtypes)
    dtypes_.at(static_cast<size_t>(dtype_named(nb::cast<std::string_view>(name)))) =
        nb::borrow(dtype);
  dtypes_[static_cast<size_t>(DType::HiF8)] = dtypes_[static_cast<size_t>(DType::U8)];
}

nb::object Torch::allocate(const Layout& layout) const {
  const nb::object& dtype = dtypes_.at(static_cast<size_t>(layout.dtype));
  if (!dtype) throw InternalError(fmt::format("a program allocates {}", layout.dtype));
  try {
    return empty_(to_tuple(layout.shape), to_tuple(layout.strides), dtype);
  } catch (const nb::python_error& error) {
    nb::module_::import_("fusewright._base.errors")
        .attr("raise_if_out_of_memory")(error.value(), to_tuple(layout.shape));
    throw;
  }
}

std::optional<runtime::Tensor> Torch::read_plain(nb::handle object) const {
  if (!object.type().is(tensor_type_) && !object.type().is(parameter_type_)) return std::nullopt;
  const bool needs_gradient =
      nb::getattr(object, requires_grad_).is(Py_True) && is_grad_enabled_().is(Py_True);
  if (needs_gradient || is_neg_(object).is(Py_True)) return std::nullopt;
  try {
    runtime::Tensor tensor = read(object);
    tensor.memory.handle = borrow(object);
    return is_row_major(tensor.layout) ? std::optional(std::move(tensor)) : std::nullopt;
  } catch (const nb::python_error&) {  // a sparse tensor, say
    return std::nullopt;
  } catch (const InvalidInput&) {  // or one on another device
    return std::nullopt;
  }
}

nb::object Torch::signature(nb::handle tensor) const {
  const std::optional<nb::dlpack::dltensor> view = describe(tensor);
  if (!view || is_neg_(tensor).is(Py_True)) return nb::none();
  const bool is_complex = view->dtype.code == static_cast<uint8_t>(nb::dlpack::dtype_code::Complex);
  if (is_complex && tensor.attr("is_conj")().is(Py_True)) return nb::none();
  int64_t number = nb::getattr(tensor, requires_grad_).is(Py_True) ? 1 : 0;
  for (const int part : {int{view->dtype.code}, int{view->dtype.bits}, view->ndim,
                         view->device.device_type, view->device.device_id})
    number = number * 256 + part;
  return nb::int_(number);
}

Memory TorchHost::allocate(const Layout& layout) {
  const nb::gil_scoped_acquire gil;
  // Each round of a loop comes by here, so Ctrl-C ends one that would never end by itself.
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  nb::object tensor = torch_->allocate(layout);
  void* data = torch_->read(tensor).memory.data;
  return {data, own(std::move(tensor))};
}

void TorchHost::call(int64_t callee, std::span<const Handle> operands,
                     std::span<const int64_t> sizes, std::span<Handle> results,
                     std::span<int64_t> binds) {
  const nb::gil_scoped_acquire gil;
  nb::list arguments;
  for (const Handle& operand : operands) arguments.append(object_of(operand));
  for (const int64_t size : sizes) arguments.append(size);

  const auto [returned, bound] = nb::cast<std::pair<nb::list, std::vector<int64_t>>>(
      callees_[static_cast<size_t>(callee)](arguments));
  for (size_t i = 0; i < results.size(); ++i) results[i] = own(returned[i]);
  for (size_t i = 0; i < binds.size(); ++i) binds[i] = bound.at(i);
}

Memory TorchHost::lay_out(Handle result, const Layout& wanted) {
  const nb::gil_scoped_acquire gil;
  const auto [memory, layout] = torch_->read(object_of(result));
  if (!layout.has_type_of(wanted)) {
    throw BrokenAssumption(fmt::format("an op returned {}{}, but was traced to return {}{}",
                                       layout.dtype, layout.shape, wanted.dtype, wanted.shape));
  }
  if (layout.has_places_of(wanted)) return {memory.data, std::move(result)};
  Memory copy = allocate(wanted);
  object_of(copy.handle).attr("copy_")(object_of(result));
  return copy;
}

void TorchHost::release_input(size_t number) {
  const nb::gil_scoped_acquire gil;
  inputs_[number] = nb::none();
}

void* TorchHost::stream() {
  const nb::gil_scoped_acquire gil;
  return torch_->stream();
}

nb::list to_list(const runtime::Values& results) {
  nb::list outputs;
  for (const auto& tensor : results.tensors) outputs.append(object_of(tensor.memory.handle));
  for (const int64_t size : results.sizes) outputs.append(size);
  return outputs;
}

}  // namespace fw::python
