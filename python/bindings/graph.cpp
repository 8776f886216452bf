#include "graph/graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "bindings.h"
#include "graph/builder.h"
#include "graph/text.h"
#include "sizes.h"

namespace fw::python {
namespace {

using graph::Builder;
using graph::Graph;
using graph::Shape;
using graph::Strides;
using graph::Value;

// Python names dtypes and ops as the text form does.
DType dtype_named(std::string_view name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  throw InternalError("no dtype is named " + std::string(name));
}

graph::Op op_named(std::string_view name) {
  if (const auto op = graph::parse_op(name)) return *op;
  throw InternalError("no op is named " + std::string(name));
}

void bind_boundary(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("add_size_input", [](Graph& g, sym::Expr size) { g.size_inputs.push_back(size); })
      .def("add_size_output", [](Graph& g, sym::Expr size) { g.size_outputs.push_back(size); })
      .def("add_output",
           [](Graph& g, Value value, Strides strides) {
             g.outputs.push_back({.value = value, .strides = std::move(strides)});
           })
      .def("add_write", [](Graph& g, Value input,
                           Value value) { g.writes.push_back({.input = input, .value = value}); })
      .def("__str__", &graph::print);
}

void bind_builder(nb::module_& module) {
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<Graph&>(), nb::keep_alive<1, 2>())
      .def("locate",
           [](Builder& b, SourceLine source) {
             b.locate(std::make_shared<const SourceLine>(std::move(source)));
           })
      .def("shape", [](const Builder& b, Value value) { return b.type(value).shape; })
      .def("input",
           [](Builder& b, std::string_view dtype, Shape shape, Strides strides) {
             return b.input({dtype_named(dtype), std::move(shape)}, std::move(strides));
           })
      .def("constant",
           [](Builder& b, std::string_view dtype, Shape shape, const nb::bytes& data) {
             const auto bytes = std::as_bytes(std::span(data.c_str(), data.size()));
             return b.constant({dtype_named(dtype), std::move(shape)},
                               {bytes.begin(), bytes.end()});
           })
      .def("size", &Builder::size)
      .def("iota", &Builder::iota)
      .def("elementwise",
           [](Builder& b, std::string_view op, std::vector<Value> operands) {
             return b.elementwise(op_named(op), std::move(operands));
           })
      .def("cast",
           [](Builder& b, Value x, std::string_view to) { return b.cast(x, dtype_named(to)); })
      .def("bitcast",
           [](Builder& b, Value x, std::string_view to) { return b.bitcast(x, dtype_named(to)); })
      .def("reshape", &Builder::reshape)
      .def("broadcast", &Builder::broadcast)
      .def("permute", &Builder::permute)
      .def("slice", &Builder::slice)
      .def("concat", &Builder::concat)
      .def("gather", &Builder::gather)
      .def("reduce",
           [](Builder& b, std::string_view op, Value x, std::vector<int64_t> axes) {
             return b.reduce(op_named(op), x, std::move(axes));
           })
      .def("matmul", &Builder::matmul)
      .def("attention", &Builder::attention, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def("host_call", &Builder::host_call)
      .def("result", [](Builder& b, Value call, int64_t number, std::string_view dtype, Shape shape,
                        Strides strides) {
        return b.result(call, number, {dtype_named(dtype), std::move(shape)}, std::move(strides));
      });
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<SourceLine>(module, "SourceLine")
      .def(nb::init<std::string, std::string, int, std::string, std::string>())
      .def_ro("op", &SourceLine::op)
      .def_ro("file", &SourceLine::file)
      .def_ro("line", &SourceLine::line)
      .def("__str__", [](const SourceLine& source) { return to_string(source); });
  module.attr("INDEXED") = graph::kIndexed;
  bind_boundary(module);
  bind_builder(module);
}

}  // namespace fw::python
