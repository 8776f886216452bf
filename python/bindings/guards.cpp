// Checks that a call makes before it runs: of Python values that a trace read, and of overlap.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "bindings.h"
#include "runtime/overlap.h"

namespace fw::python {
namespace {

// Takes the result of a lookup. An error that means "it was deleted" counts as a difference.
bool is_same(PyObject* found, PyObject* expected) {
  if (found != nullptr) return nb::steal(found).is(expected);
  for (PyObject* missing : {PyExc_LookupError, PyExc_AttributeError, PyExc_ValueError}) {
    if (PyErr_ExceptionMatches(missing) == 0) continue;
    PyErr_Clear();
    return false;
  }
  throw nb::python_error();
}

bool has_item(PyObject* holder, PyObject* key, PyObject* value) {
  if (!PyDict_Check(holder)) return is_same(PyObject_GetItem(holder, key), value);
  const PyObject* found = PyDict_GetItemWithError(holder, key);
  if (found == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return found == value;
}

bool has_length(PyObject* holder, PyObject* length) {
  const size_t now = PyDict_CheckExact(holder) ? PyDict_GET_SIZE(holder) : nb::len(holder);
  return now == PyLong_AsSize_t(length);
}

// The tuples are flat: (holder, key, value, holder, key, ...), (owner, name, value, ...) and
// (holder, length, ...). They stay Python's, so that its collector sees the cycles through them.
bool any_rebound(const nb::tuple& items, const nb::tuple& attributes, const nb::tuple& lengths) {
  const auto at = [](const nb::tuple& flat, size_t i) { return PyTuple_GET_ITEM(flat.ptr(), i); };
  for (size_t i = 0; i + 2 < items.size(); i += 3) {
    if (!has_item(at(items, i), at(items, i + 1), at(items, i + 2))) return true;
  }
  for (size_t i = 0; i + 1 < lengths.size(); i += 2) {
    if (!has_length(at(lengths, i), at(lengths, i + 1))) return true;
  }
  for (size_t i = 0; i + 2 < attributes.size(); i += 3) {
    if (!is_same(PyObject_GetAttr(at(attributes, i), at(attributes, i + 1)), at(attributes, i + 2)))
      return true;
  }
  return false;
}

// An address, the bytes in an element, a shape, strides, and the bytes in a stride of 1.
using View = std::tuple<uintptr_t, int64_t, std::vector<int64_t>, std::vector<int64_t>, int64_t>;

// Each view becomes a tensor of bytes with one more axis, so that any dtype will do.
std::optional<std::pair<size_t, size_t>> find_overlap(std::vector<std::optional<View>> views,
                                                      const std::vector<size_t>& written) {
  std::vector<runtime::Tensor> tensors(views.size());
  for (size_t i = 0; i < views.size(); ++i) {
    if (!views[i]) continue;
    auto& [address, element_bytes, shape, strides, stride_bytes] = *views[i];
    if (shape.size() != strides.size()) throw nb::value_error("expected a stride for each axis");
    for (int64_t& stride : strides) stride = checked_mul(stride, stride_bytes);
    shape.push_back(element_bytes);
    strides.push_back(1);
    tensors[i] = {{std::bit_cast<void*>(address)}, {DType::U8, shape, strides}};
  }
  std::vector<bool> is_written(views.size());
  for (const size_t position : written) is_written.at(position) = true;
  const auto overlap = runtime::find_overlap(tensors, is_written);
  return overlap ? std::optional(std::pair(overlap->written, overlap->other)) : std::nullopt;
}

}  // namespace

void bind_guards(nb::module_& module) {
  module.def("any_rebound", &any_rebound).def("find_overlap", &find_overlap);
}

}  // namespace fw::python
