// Long native work that other Python threads may run beside, and that Ctrl-C can stop.
#pragma once

#include <nanobind/nanobind.h>

#include "base/interruption.h"

namespace fw::python {

auto without_gil(const auto& work) {
  const Interruptible by_signals([] {
    const nanobind::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  });
  const nanobind::gil_scoped_release released;
  return work();
}

}  // namespace fw::python
