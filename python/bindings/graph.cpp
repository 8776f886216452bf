#include "graph/graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/kv_page.h"
#include "bindings.h"
#include "graph/builder.h"
#include "graph/convolution.h"
#include "graph/text.h"
#include "lower/cuda/schedule.h"
#include "sizes.h"

namespace fw::python {
namespace {

using graph::Builder;
using graph::Graph;
using graph::Shape;
using graph::Strides;
using graph::Value;

// Raises the importer's Declined for a primitive that a GPU cannot run, without adding it.
class CudaBuilder final : public Builder {
 public:
  using Builder::Builder;

  [[nodiscard]] bool has_kernel(graph::Op op) const override { return lower::cuda::has_kernel(op); }

 private:
  Value push(graph::Node node) override {
    if (has_kernel(node.op)) return Builder::push(std::move(node));
    const nb::object type = nb::module_::import_("fusewright._torch.declined").attr("Declined");
    PyErr_SetString(type.ptr(), lower::cuda::kNoKernel);
    throw nb::python_error();
  }
};

std::vector<graph::Sliding> slidings_from(const std::vector<Shape>& triples) {
  std::vector<graph::Sliding> all;
  all.reserve(triples.size());
  for (const Shape& each : triples) all.push_back({each.at(0), each.at(1), each.at(2)});
  return all;
}

Failure failure_if(bool index_error) { return index_error ? Failure::Index : Failure::Invalid; }

graph::Region region_of(const Graph& graph) { return std::make_shared<const Graph>(graph); }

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
      .def("donate_inputs",
           [](Graph& g) {
             for (const Value input : g.inputs) g.nodes[input].attributes.donated = true;
           })
      .def("add_write", [](Graph& g, Value input,
                           Value value) { g.writes.push_back({.input = input, .value = value}); })
      .def("__str__", &graph::print)
      .def_static("parse", &graph::parse)
      .def("backed", &graph::backed_symbols)
      .def("unbacked", &graph::unbacked_symbols)
      .def_ro("size_inputs", &Graph::size_inputs)
      .def_ro("size_outputs", &Graph::size_outputs)
      .def("output_strides",
           [](const Graph& g) {
             nb::list all;
             for (const graph::Output& output : g.outputs) all.append(output.strides);
             return all;
           })
      .def("writes",
           [](const Graph& g) {
             nb::dict values;
             for (const auto& [input, value] : g.writes) values[nb::int_(input)] = value;
             return values;
           })
      .def("outputs",
           [](const Graph& g) {
             std::vector<Value> values;
             values.reserve(g.outputs.size());
             for (const graph::Output& output : g.outputs) values.push_back(output.value);
             return values;
           })
      .def("nodes", [](const Graph& g) {
        nb::list nodes;
        for (const graph::Node& node : g.nodes) {
          const bool located = node.location && !node.location->file.empty();
          nodes.append(nb::make_tuple(to_string(node.op), node.operands, to_string(node.type.dtype),
                                      node.type.shape, located ? to_string(*node.location) : ""));
        }
        return nodes;
      });
}

void bind_ops(nb::class_<Builder>& builder) {
  builder.def(nb::init<Graph&>(), nb::keep_alive<1, 2>())
      .def("locate",
           [](Builder& b, SourceLine source) {
             b.locate(std::make_shared<const SourceLine>(std::move(source)));
           })
      .def("shape", [](const Builder& b, Value value) { return b.type(value).shape; })
      .def("dtype", [](const Builder& b, Value value) { return to_string(b.type(value).dtype); })
      .def("input",
           [](Builder& b, std::string_view dtype, Shape shape, Strides strides, std::string name) {
             return b.input({dtype_named(dtype), std::move(shape)}, std::move(strides),
                            std::move(name));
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
      .def("windows", &Builder::windows)
      .def("concat", &Builder::concat)
      .def("gather",
           [](Builder& b, Value table, std::vector<Value> indices, std::vector<int64_t> axes,
              bool wraps, bool index_error) {
             return b.gather(table, std::move(indices), std::move(axes), wraps,
                             failure_if(index_error));
           })
      .def(
          "scatter",
          [](Builder& b, Value table, Value updates, std::vector<Value> indices,
             std::vector<int64_t> axes, std::optional<std::string_view> combine, bool wraps) {
            return b.scatter(table, updates, std::move(indices), std::move(axes),
                             combine ? std::optional(op_named(*combine)) : std::nullopt, wraps,
                             Failure::Index);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("scan", [](Builder& b, std::string_view op, Value x,
                      int64_t axis) { return b.scan(op_named(op), x, axis); })
      .def("repeat", &Builder::repeat)
      .def("argsort", &Builder::argsort)
      .def("reduce",
           [](Builder& b, std::string_view op, Value x, std::vector<int64_t> axes) {
             return b.reduce(op_named(op), x, std::move(axes));
           })
      .def("hadamard", &Builder::hadamard)
      .def("matmul", &Builder::matmul)
      .def("packed_matmul", &Builder::packed_matmul)
      .def("paged_attention", &Builder::paged_attention)
      .def("convolution",
           [](Builder& b, Value x, Value w, const std::vector<Shape>& slidings,
              const Shape& extents, bool may_flatten_images) {
             return graph::add_convolution(b, x, w, slidings_from(slidings), extents,
                                           may_flatten_images);
           })
      .def("filter_gradient",
           [](Builder& b, Value x, Value gradient, const std::vector<Shape>& slidings,
              const Shape& taps) {
             return graph::add_filter_gradient(b, x, gradient, slidings_from(slidings), taps);
           })
      .def("copy", &Builder::copy)
      .def("attention", &Builder::attention)
      .def("attention_gradient", &Builder::attention_gradient);
}

void bind_statements(nb::class_<Builder>& builder) {
  using Values = std::vector<Value>;
  builder.def("bind", &Builder::bind)
      .def("check",
           [](Builder& b, sym::Condition condition, std::string reason, bool assumed) {
             b.check(condition, std::move(reason),
                     assumed ? Failure::Assumption : Failure::Invalid);
           })
      .def("host_call", &Builder::host_call)
      .def("branch",
           [](Builder& b, sym::Condition condition, const Graph& if_true, const Graph& if_false,
              Values operands, std::vector<Strides> strides, Shape sizes, Shape binds) {
             return b.branch(condition, region_of(if_true), region_of(if_false),
                             std::move(operands), std::move(strides), std::move(sizes),
                             std::move(binds));
           })
      .def("loop",
           [](Builder& b, const Graph& test, const Graph& body, Values operands,
              std::vector<Strides> strides, Shape sizes) {
             return b.loop(region_of(test), region_of(body), std::move(operands),
                           std::move(strides), std::move(sizes));
           })
      .def("result", [](Builder& b, Value call, int64_t number, std::string_view dtype, Shape shape,
                        Strides strides) {
        return b.result(call, number, {dtype_named(dtype), std::move(shape)}, std::move(strides));
      });
}

}  // namespace

DType dtype_named(std::string_view name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  throw InternalError("no dtype is named " + std::string(name));
}

void bind_graph(nb::module_& module) {
  nb::class_<SourceLine>(module, "SourceLine")
      .def(nb::init<std::string, std::string, int, std::string, std::string>())
      .def_ro("op", &SourceLine::op)
      .def_ro("file", &SourceLine::file)
      .def_ro("line", &SourceLine::line)
      .def("of_op",
           [](SourceLine source, std::string op) {
             source.op = std::move(op);
             return source;
           })
      .def("__str__", [](const SourceLine& source) { return to_string(source); });
  module.attr("INDEXED") = graph::kIndexed;
  module.attr("PAGE_LENGTH") = kPageLength;
  bind_boundary(module);
  nb::class_<Builder> builder(module, "Builder");
  bind_ops(builder);
  bind_statements(builder);
  nb::class_<CudaBuilder, Builder>(module, "CudaBuilder")
      .def(nb::init<Graph&>(), nb::keep_alive<1, 2>());
}

}  // namespace fw::python
