#include "sizes.h"

#include <nanobind/stl/string.h>

#include <functional>

#include "bindings.h"

namespace fw::python {
namespace {

using sym::Expr;

template <typename Operator>
void bind_operator(nb::class_<Symbolic>& type, const char* name, const char* reflected) {
  type.def(name, [](Symbolic a, Expr b) { return Operator{}(a.expr, b); }, nb::is_operator());
  type.def(reflected, [](Symbolic b, Expr a) { return Operator{}(a, b.expr); }, nb::is_operator());
}

}  // namespace

void bind_sizes(nb::module_& module) {
  nb::class_<Symbolic> type(module, "Expr");
  bind_operator<std::plus<>>(type, "__add__", "__radd__");
  bind_operator<std::minus<>>(type, "__sub__", "__rsub__");
  bind_operator<std::multiplies<>>(type, "__mul__", "__rmul__");
  bind_operator<std::divides<>>(type, "__floordiv__", "__rfloordiv__");
  bind_operator<std::modulus<>>(type, "__mod__", "__rmod__");
  type.def("__neg__", [](Symbolic a) { return -a.expr; })
      .def(
          "__eq__", [](Symbolic a, Expr b) { return a.expr == b; }, nb::is_operator())
      .def("__hash__", [](Symbolic a) { return a.expr.hash(); })
      .def("__repr__", [](Symbolic a) { return to_string(a.expr); });

  module.def("size_symbol", &sym::size)
      .def("integer_symbol", &sym::integer)
      .def("size_min", &sym::min)
      .def("size_max", &sym::max)
      .def("proves_le", &sym::proves_le);
}

}  // namespace fw::python
