// The keys of a dict or a set, in the order in which Python code meets them.
#pragma once

#include <nanobind/nanobind.h>

namespace fw::python {

// No code of a subclass runs. `move_to_end` changes an OrderedDict, but not the dict beneath it.
inline nanobind::iterator ordered_keys(PyObject* holder) {
  const PyTypeObject& base = PyODict_Check(holder)  ? PyODict_Type
                             : PyDict_Check(holder) ? PyDict_Type
                                                    : PySet_Type;
  PyObject* keys = base.tp_iter(holder);
  if (keys == nullptr) throw nanobind::python_error();
  return nanobind::steal<nanobind::iterator>(keys);
}

}  // namespace fw::python
