#include "compiler/compiler.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings.h"
#include "passes/pipeline.h"
#include "target/target.h"

namespace fw::python {
namespace {

using compiler::Compilation;
using compiler::KernelReport;
using compiler::Report;

Compilation compile(const graph::Graph& graph, std::string_view target,
                    std::vector<std::string> disable, bool describe) {
  return compiler::compile(
      graph, {.target = target::find(target), .disable = std::move(disable), .describe = describe});
}

}  // namespace

void bind_compiler(nb::module_& module) {
  nb::class_<KernelReport>(module, "KernelReport")
      .def_ro("kind", &KernelReport::kind)
      .def_ro("ops", &KernelReport::ops)
      .def_ro("source", &KernelReport::source)
      .def_ro("code", &KernelReport::code);
  nb::class_<Report>(module, "Report")
      .def_ro("ops_before", &Report::ops_before)
      .def_ro("ops_after", &Report::ops_after)
      .def_ro("graph", &Report::graph)
      .def_ro("rewrites", &Report::rewrites)
      .def_ro("kernels", &Report::kernels)
      .def_ro("kernels_compiled", &Report::kernels_compiled)
      .def_ro("cache_hits", &Report::cache_hits)
      .def_ro("seconds", &Report::seconds);
  nb::class_<Compilation>(module, "Compilation").def_ro("report", &Compilation::report);

  module.def("compile", &compile, nb::call_guard<nb::gil_scoped_release>())
      .def("pass_names", &passes::names)
      .def("target_names", &target::names)
      .def("runs_on_host", [](std::string_view name) { return runs_on_host(target::find(name)); });
}

}  // namespace fw::python
