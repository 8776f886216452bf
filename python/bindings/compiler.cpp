#include "compiler/compiler.h"
#include "compiler/short_axes.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bindings.h"
#include "passes/pipeline.h"
#include "sizes.h"
#include "target/target.h"
#include "without_gil.h"

#ifdef FW_TESTS
#include "planted_fault.h"
#endif

namespace fw::python {
namespace {

using compiler::Boundary;
using compiler::Compilation;
using compiler::KernelReport;
using compiler::Report;
using graph::Graph;
using passes::Preparation;
using passes::Rewrite;
using passes::UserRule;
using target::Target;

// Its name, its sketches, and the functions that trace its pattern and its replacement.
using PythonRule = std::tuple<std::string, std::vector<Graph>, nb::callable, nb::callable>;

UserRule::Tracer borrow(nb::handle function) {
  return [function](const std::vector<graph::Type>& types) {
    const nb::gil_scoped_acquire gil;
    nb::list given;
    for (const graph::Type& type : types)
      given.append(nb::make_tuple(to_string(type.dtype), type.shape));
    return nb::cast<std::optional<Graph>>(function(given));
  };
}

Compilation compile(Graph graph, const Target& target, std::vector<std::string> disable,
                    const std::vector<PythonRule>& rules, bool streams,
                    std::optional<compiler::Example> describe,
                    std::optional<compiler::DiskCache> cache,
                    const std::map<size_t, std::string_view>& frozen, bool ignores_padding,
                    bool hides_source, const compiler::Example& example,
                    std::string_view precision) {
  for (const auto& [number, dtype] : frozen)
    graph.nodes[graph.inputs.at(number)].attributes.frozen = dtype_named(dtype);
  compiler::Options options{.target = target,
                            .disable = std::move(disable),
                            .passes = {.ignores_padding = ignores_padding,
                                       .arithmetic = {passes::precision_named(precision)}},
                            .streams = streams,
                            .describe = std::move(describe),
                            .cache = std::move(cache),
                            .hides_source = hides_source,
                            .short_axes = compiler::find_short_axes(graph, example)};
#ifdef FW_TESTS
  options.passes.observer = test::apply_planted_fault;
#endif
  for (const auto& [name, sketches, pattern, replacement] : rules) {
    options.passes.rules.push_back({name, sketches, borrow(pattern), borrow(replacement)});
  }
  return without_gil([&] { return compiler::compile(std::move(graph), options); });
}

void bind_report(nb::module_& module) {
  nb::class_<KernelReport>(module, "KernelReport")
      .def_ro("kind", &KernelReport::kind)
      .def_ro("ops", &KernelReport::ops)
      .def_ro("source", &KernelReport::source)
      .def_ro("arithmetic", &KernelReport::arithmetic)
      .def_ro("code", &KernelReport::code)
      .def_ro("operations", &KernelReport::operations);
  nb::class_<Boundary>(module, "Boundary")
      .def_ro("producer", &Boundary::producer)
      .def_ro("consumer", &Boundary::consumer)
      .def_ro("type", &Boundary::type)
      .def_ro("reason", &Boundary::reason);
  nb::class_<Rewrite>(module, "Rewrite")
      .def_ro("name", &Rewrite::name)
      .def_prop_ro("op", [](const Rewrite& r) { return to_string(r.op); })
      .def_prop_ro("type", [](const Rewrite& r) { return to_string(r.type); })
      .def_prop_ro("source",
                   [](const Rewrite& r) { return r.location ? *r.location : SourceLine{}; });
  nb::class_<Report>(module, "Report")
      .def_ro("rewrites", &Report::rewrites)
      .def_ro("kernels_compiled", &Report::kernels_compiled)
      .def_ro("cache_hits", &Report::cache_hits)
      .def_ro("seconds", &Report::seconds)
      .def_ro("ops_before", &Report::ops_before)
      .def_ro("ops_after", &Report::ops_after)
      .def_ro("graph_before", &Report::graph_before)
      .def_ro("graph_after", &Report::graph_after)
      .def_ro("remarks", &Report::remarks)
      .def_ro("log", &Report::log)
      .def_ro("kernels", &Report::kernels)
      .def_ro("boundaries", &Report::boundaries)
      .def_ro("peak_bytes", &Report::peak_bytes);
}

}  // namespace

void bind_compiler(nb::module_& module) {
#ifdef FW_TESTS
  module.def("plant_fault", &test::plant_fault);
#endif
  bind_report(module);
  const nb::class_<Preparation> preparation(module, "Preparation");
  nb::class_<Compilation>(module, "Compilation")
      .def_ro("program", &Compilation::program)
      .def_ro("report", &Compilation::report)
      .def_ro("preparation", &Compilation::preparation);
  nb::class_<compiler::DiskCache>(module, "DiskCache")
      .def(nb::init<std::filesystem::path, uint64_t>());
  nb::class_<Target>(module, "Target")
      .def(nb::new_(&target::find))
      .def_ro("name", &Target::name)
      .def("with_nvrtc",
           [](Target target, std::string path) {
             target.gpu.value().nvrtc = std::move(path);
             return target;
           })
      .def_static("with_lesser", &target::with_lesser);

  module
      .def("compile", &compile, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg("ignores_padding") = false,
           nb::arg("hides_source") = false, nb::arg("example") = compiler::Example(),
           nb::arg("precision") = "highest")
      .def("compile_peak",
           [](std::string_view name) { return compiler::compile_peak(target::find(name)); })
      .def(
          "run_passes",
          [](Graph& graph, const std::optional<std::vector<std::string>>& names) {
            passes::run_only(graph, names ? *names : passes::names());
          },
          nb::arg(), nb::arg().none())
      .def("pass_names", &passes::names)
      .def("target_names", &target::names)
      .def("runs_on_host", [](std::string_view name) { return runs_on_host(target::find(name)); });
}

}  // namespace fw::python
