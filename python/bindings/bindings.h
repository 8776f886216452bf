// The parts of the module fusewright._native. _native.pyi describes them as Python sees them.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "base/dtype.h"

namespace fw::python {

namespace nb = nanobind;

// Python names dtypes as the text form does.
DType dtype_named(std::string_view name);

void bind_sizes(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_walks(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_executable(nb::module_& module);
void bind_frozen(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_arguments(nb::module_& module);
void bind_tripwire(nb::module_& module);
void bind_decoder(nb::module_& module);
void bind_batch(nb::module_& module);
void bind_saved(nb::module_& module);
void bind_search(nb::module_& module);
void bind_saving(nb::module_& module);

}  // namespace fw::python
