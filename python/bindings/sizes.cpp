#include "sizes.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <functional>

#include "base/format.h"
#include "bindings.h"
#include "sym/facts.h"

namespace fw::python {
namespace {

using sym::Condition;
using sym::Expr;
using sym::Facts;
using sym::Interval;
using End = std::optional<int64_t>;

template <typename T, typename Operator>
void bind_operator(nb::class_<Interned<T>>& type, const char* name, const char* reflected,
                   Operator apply) {
  type.def(name, [=](Interned<T> a, T b) { return apply(a.value, b); }, nb::is_operator());
  type.def(reflected, [=](Interned<T> b, T a) { return apply(a, b.value); }, nb::is_operator());
}

template <typename T>
void bind_common(nb::class_<Interned<T>>& type) {
  using Self = Interned<T>;
  type.def(
          "__eq__", [](Self a, T b) { return a.value == b; }, nb::is_operator())
      .def("__hash__", [](Self a) { return std::hash<T>()(a.value); })
      .def("__repr__", [](Self a) { return to_string(a.value); })
      .def_prop_ro("symbols", [](Self a) { return symbols(a.value); })
      .def("substitute",
           [](Self a, const sym::Map<Expr>& with) { return substitute(a.value, with); });
  type.attr("__module__") = "fusewright.sym";
}

Expr divisor(Expr e) {
  if (e != 0) return e;
  PyErr_SetString(PyExc_ZeroDivisionError, "integer division or modulo by zero");
  throw nb::python_error();
}

[[noreturn]] void refuse_truth(const std::string& text) {
  throw nb::type_error(
      fmt::format("{} is neither true nor false by itself: ask Facts.decide", text).c_str());
}

// The outermost operator, by its name in Python, and its operands.
nb::tuple parts_of(Expr e) {
  constexpr std::array kNames{"", "", "add", "mul", "floordiv", "mod", "min", "max"};
  const std::vector<Expr> operands(e.operands().begin(), e.operands().end());
  return nb::make_tuple(kNames.at(static_cast<size_t>(e.kind())), operands);
}

nb::tuple parts_of(Condition c) {
  constexpr std::array kNames{"ge", "eq", "ne", "and_", "or_"};
  const char* name = kNames.at(static_cast<size_t>(c.kind()));
  if (c.kind() < Condition::Kind::All)
    return nb::make_tuple(name, std::vector<Expr>{c.subject(), 0});
  return nb::make_tuple(name, std::vector<Condition>(c.parts().begin(), c.parts().end()));
}

void bind_expr(nb::module_& module) {
  nb::class_<Interned<Expr>> type(module, "Expr");
  bind_common(type);
  bind_operator(type, "__add__", "__radd__", std::plus());
  bind_operator(type, "__sub__", "__rsub__", std::minus());
  bind_operator(type, "__mul__", "__rmul__", std::multiplies());
  bind_operator(type, "__floordiv__", "__rfloordiv__",
                [](Expr a, Expr b) { return a / divisor(b); });
  bind_operator(type, "__mod__", "__rmod__", [](Expr a, Expr b) { return a % divisor(b); });
  bind_operator(type, "__lt__", "__gt__", sym::less);
  bind_operator(type, "__le__", "__ge__", sym::less_equal);
  type.def("__neg__", [](Interned<Expr> a) { return -a.value; })
      .def("_parts", [](Interned<Expr> a) { return parts_of(a.value); })
      .def("__bool__", [](Interned<Expr> a) -> bool { refuse_truth(to_string(a.value)); });

  module.def("size_min", [](Expr a, Expr b) { return min(a, b); })
      .def("size_max", [](Expr a, Expr b) { return max(a, b); })
      .def("proves_le", &sym::proves_le)
      .def(
          "symbol",
          [](const std::string& name, End low, End high) {
            return sym::symbol(
                name, {low.value_or(Interval::kMinusInfinity), high.value_or(Interval::kInfinity)});
          },
          nb::arg(), nb::arg().none(), nb::arg().none());
}

void bind_condition(nb::module_& module) {
  nb::class_<Interned<Condition>> type(module, "Condition");
  bind_common(type);
  bind_operator(type, "__and__", "__rand__", std::bit_and());
  bind_operator(type, "__or__", "__ror__", std::bit_or());
  type.def("__invert__", [](Interned<Condition> c) { return !c.value; })
      .def("_parts", [](Interned<Condition> c) { return parts_of(c.value); })
      .def("__bool__", [](Interned<Condition> c) {
        if (!c.value.is(true) && !c.value.is(false)) refuse_truth(to_string(c.value));
        return c.value.is(true);
      });
  module.def("equal", &sym::equal)
      .def("less_equal", &sym::less_equal)
      .def("indicator", &sym::indicator);
}

void bind_facts(nb::module_& module) {
  nb::class_<Facts>(module, "Facts")
      .def(nb::init<size_t>())
      .def("introduce", &Facts::introduce)
      .def("assume", &Facts::assume)
      .def("decide",
           [](Facts& facts, Condition question) -> std::optional<bool> {
             const sym::Truth truth = facts.decide(question);
             if (truth == sym::Truth::Unknown) return std::nullopt;
             return truth == sym::Truth::True;
           })
      .def("range",
           [](Facts& facts, Expr e) {
             const Interval range = facts.range(e);
             return std::pair(range.has_low() ? End(range.low) : std::nullopt,
                              range.has_high() ? End(range.high) : std::nullopt);
           })
      .def("simplify", &Facts::simplify)
      .def("cache_info",
           [](const Facts& facts) {
             const CacheInfo info = facts.cache_info();
             return std::tuple(info.hits, info.misses, info.capacity, info.size);
           })
      .def("cache_clear", &Facts::cache_clear);
}

}  // namespace

void bind_sizes(nb::module_& module) {
  bind_expr(module);
  bind_condition(module);
  bind_facts(module);
}

}  // namespace fw::python
