// Arrays as Python hands them to a saved program.
#pragma once

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "bindings.h"
#include "saved/argument.h"

namespace fw::python {

// Each with its address, its dtype and its shape.
using Arrays = std::vector<std::tuple<uintptr_t, std::string_view, std::vector<int64_t>>>;

inline std::vector<saved::Argument> arguments_of(const Arrays& arrays) {
  std::vector<saved::Argument> arguments;
  arguments.reserve(arrays.size());
  for (const auto& [address, dtype, shape] : arrays)
    arguments.push_back({std::bit_cast<void*>(address), dtype_named(dtype), shape});
  return arguments;
}

}  // namespace fw::python
