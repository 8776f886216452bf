// In Python a constant size is an int, so that static shapes are plain tuples of numbers. Only a
// size that has symbols is an Expr. A bool is accepted wherever a Condition is.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <unordered_map>

#include "sym/condition.h"
#include "sym/expr.h"

namespace fw::python {

// What Python holds of an interned value. There is one for each, so `is` agrees with `==`.
template <typename T>
struct Interned {
  T value;

  static nanobind::handle object_for(T value) noexcept {
    static std::unordered_map<T, nanobind::handle> objects;  // under the GIL
    nanobind::handle& object = objects[value];
    if (!object.is_valid()) {
      object = nanobind::detail::make_caster<Interned>::from_cpp(
          Interned{value}, nanobind::rv_policy::move, nullptr);
    }
    return object.inc_ref();
  }

  // Reads such an object, or else a constant.
  template <typename Constant>
  static bool read(nanobind::handle source, T& value) noexcept {
    Constant constant{};
    Interned held;
    const bool is_constant = nanobind::try_cast(source, constant, /*convert=*/false);
    if (!is_constant && !nanobind::try_cast(source, held, /*convert=*/false)) return false;
    value = is_constant ? T(constant) : held.value;
    return true;
  }
};

}  // namespace fw::python

template <>
struct nanobind::detail::type_caster<fw::sym::Expr> {
  NB_TYPE_CASTER(fw::sym::Expr, const_name("int | Expr"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return fw::python::Interned<Value>::read<int64_t>(source, value);
  }

  static handle from_cpp(Value size, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    if (const auto constant = size.constant()) return PyLong_FromLongLong(*constant);
    return fw::python::Interned<Value>::object_for(size);
  }
};

template <>
struct nanobind::detail::type_caster<fw::sym::Condition> {
  NB_TYPE_CASTER(fw::sym::Condition, const_name("bool | Condition"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return fw::python::Interned<Value>::read<bool>(source, value);
  }

  static handle from_cpp(Value c, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return fw::python::Interned<Value>::object_for(c);
  }
};
