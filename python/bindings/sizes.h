// In Python a constant size is an int, so that static shapes are plain tuples of numbers. Only a
// size that has symbols is an Expr.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "sym/expr.h"

namespace fw::python {

struct Symbolic {
  sym::Expr expr;
};

}  // namespace fw::python

template <>
struct nanobind::detail::type_caster<fw::sym::Expr> {
  NB_TYPE_CASTER(fw::sym::Expr, const_name("int | Expr"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (int64_t constant = 0; try_cast(source, constant, /*convert=*/false)) {
      value = constant;
      return true;
    }
    fw::python::Symbolic symbolic;
    if (!try_cast(source, symbolic, /*convert=*/false)) return false;
    value = symbolic.expr;
    return true;
  }

  static handle from_cpp(fw::sym::Expr size, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    if (const auto constant = size.constant()) return PyLong_FromLongLong(*constant);
    return make_caster<fw::python::Symbolic>::from_cpp(fw::python::Symbolic{size}, rv_policy::move,
                                                       cleanup);
  }
};
