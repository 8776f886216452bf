// The parts of the module fusewright._native. _native.pyi describes them as Python sees them.
#pragma once

#include <nanobind/nanobind.h>

namespace fw::python {

namespace nb = nanobind;

void bind_sizes(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_executable(nb::module_& module);

}  // namespace fw::python
