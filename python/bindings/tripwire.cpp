// Reports the calls of chosen built-in functions, through the calling thread's profiler hook. A
// hook in Python would be entered for every call of every function, and triple the time of a trace.
#include <unordered_set>

#include "bindings.h"

namespace fw::python {
namespace {

struct Tripwire {
  std::unordered_set<const PyMethodDef*> functions;
  nb::handle report;
};

// All that is bound from one method shares this.
const PyMethodDef* definition_of(PyObject* function) {
  if (PyCFunction_Check(function) == 0) return nullptr;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-reinterpret-cast): CPython's way to downcast
  return reinterpret_cast<PyCFunctionObject*>(function)->m_ml;
}

int on_event(PyObject* capsule, PyFrameObject* /*frame*/, int event, PyObject* function) {
  if (event != PyTrace_C_CALL) return 0;
  const auto* wire = static_cast<const Tripwire*>(PyCapsule_GetPointer(capsule, nullptr));
  if (!wire->functions.contains(definition_of(function))) return 0;
  return nb::steal(PyObject_CallOneArg(wire->report.ptr(), function)).is_valid() ? 0 : -1;
}

nb::object call_with_tripwire(const nb::callable& body, const nb::list& functions,
                              const nb::callable& report) {
  Tripwire wire{.functions = {}, .report = report};
  for (const nb::handle function : functions) {
    if (const PyMethodDef* definition = definition_of(function.ptr()))
      wire.functions.insert(definition);
  }
  struct Restore {
    Py_tracefunc hook = PyThreadState_Get()->c_profilefunc;
    nb::object owner = nb::borrow(PyThreadState_Get()->c_profileobj);
    ~Restore() { PyEval_SetProfile(hook, owner.ptr()); }
  } const restore;
  PyEval_SetProfile(on_event, nb::capsule(&wire).ptr());
  return body();
}

}  // namespace

void bind_tripwire(nb::module_& module) { module.def("call_with_tripwire", &call_with_tripwire); }

}  // namespace fw::python
