// Checks that a call makes before it runs: of Python values that a trace read, and of overlap.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "bindings.h"
#include "ordered_keys.h"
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

PyObject* at(PyObject* tuple, Py_ssize_t i) { return PyTuple_GET_ITEM(tuple, i); }

// Equality alone would confuse 1, 1.0 and True.
bool is_same_key(nb::handle found, nb::handle expected) {
  if (found.is(expected)) return true;
  const bool is_exact = PyUnicode_CheckExact(found.ptr()) || PyLong_CheckExact(found.ptr());
  return is_exact && found.type().is(expected.type()) && found.equal(expected);
}

bool is_reorderable(PyObject* holder) {
  return PyDict_GET_SIZE(holder) > 1 && !PyDict_CheckExact(holder) && PyODict_Check(holder);
}

// For a dict or a set that has as many keys as `entries`.
bool has_entries_in_order(PyObject* holder, PyObject* entries, PyObject* unread) {
  Py_ssize_t i = 1;
  if (PyDict_Check(holder) && !is_reorderable(holder)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(holder, &position, &key, &value) != 0; i += 2) {
      const PyObject* expected = at(entries, i + 1);
      if (!is_same_key(key, at(entries, i)) || (value != expected && expected != unread))
        return false;
    }
    return true;
  }
  for (const nb::handle key : ordered_keys(holder)) {
    if (i == PyTuple_GET_SIZE(entries) || !is_same_key(key, at(entries, i))) return false;
    PyObject* expected = at(entries, i + 1);
    if (expected != unread && !has_item(holder, key.ptr(), expected)) return false;
    i += 2;
  }
  return true;
}

// `entries` is (is_whole, key, value, key, value, ...). Unless they are the whole, the holder may
// have others. Any value will do in the place of `unread`.
bool has_entries(PyObject* holder, PyObject* entries, PyObject* unread) {
  const Py_ssize_t count = PyTuple_GET_SIZE(entries) / 2;
  if (at(entries, 0) == Py_True) {
    if (PyDict_Check(holder))
      return PyDict_GET_SIZE(holder) == count && has_entries_in_order(holder, entries, unread);
    if (PySet_Check(holder))
      return PySet_GET_SIZE(holder) == count && has_entries_in_order(holder, entries, unread);
    if (std::cmp_not_equal(nb::len(holder), count)) return false;
  }
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* value = at(entries, 2 * i + 2);
    if (value != unread && !has_item(holder, at(entries, 2 * i + 1), value)) return false;
  }
  return true;
}

// A number that changes whenever the holder does, or 0 if there is none.
uint64_t version_of([[maybe_unused]] PyObject* holder) {
#if PY_VERSION_HEX < 0x030C0000  // later releases deprecate it
  if (PyDict_Check(holder) && !is_reorderable(holder)) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-reinterpret-cast): CPython's way to downcast
    return reinterpret_cast<PyDictObject*>(holder)->ma_version_tag;
  }
#endif
  return 0;
}

// Each of `holders` has its `entries`, and its version in `versions` as of its last check. The
// `attributes` are (owner, name, value, owner, ...), and the `readings` are (function, result,
// function, ...). All stay Python's, so that its collector sees the cycles through them.
bool any_rebound(const nb::tuple& holders, const nb::tuple& entries, nb::handle unread,
                 nb::bytearray& versions, const nb::tuple& attributes, const nb::tuple& readings) {
  const std::span checked(static_cast<uint64_t*>(versions.data()), versions.size() / 8);
  if (checked.size() != holders.size() || entries.size() != holders.size())
    throw nb::value_error("expected entries and a version for each holder");
  for (Py_ssize_t i = 0; i < std::ssize(checked); ++i) {
    const uint64_t version = version_of(at(holders.ptr(), i));
    if (version != 0 && version == checked[i]) continue;
    if (!has_entries(at(holders.ptr(), i), at(entries.ptr(), i), unread.ptr())) return true;
    checked[i] = version;
  }
  for (Py_ssize_t i = 0; i + 2 < PyTuple_GET_SIZE(attributes.ptr()); i += 3) {
    PyObject* owner = at(attributes.ptr(), i);
    PyObject* value = at(attributes.ptr(), i + 2);
    if (PyCell_Check(owner) ? PyCell_GET(owner) != value
                            : !is_same(PyObject_GetAttr(owner, at(attributes.ptr(), i + 1)), value))
      return true;
  }
  for (Py_ssize_t i = 0; i + 1 < PyTuple_GET_SIZE(readings.ptr()); i += 2) {
    const nb::handle read = at(readings.ptr(), i);
    if (!read().equal(nb::handle(at(readings.ptr(), i + 1)))) return true;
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
