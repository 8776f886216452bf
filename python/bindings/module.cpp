#include <exception>

#include "base/error.h"
#include "bindings.h"

namespace fw::python {
namespace {

void set_error(const char* python_class, const Error& error) {
  const nb::object type = nb::module_::import_("fusewright._errors").attr(python_class);
  PyErr_SetString(type.ptr(), error.what());
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IndexError& error) {
    set_error("BadIndexError", error);
  } catch (const BrokenAssumption& error) {
    set_error("BrokenAssumptionError", error);
  } catch (const OverlappingInputs& error) {
    set_error("OverlapError", error);
  } catch (const InvalidInput& error) {
    set_error("InvalidInputError", error);
  } catch (const Unsupported& error) {
    set_error("UnsupportedError", error);
  } catch (const Error& error) {
    set_error("InternalError", error);
  }
}

}  // namespace
}  // namespace fw::python

NB_MODULE(_native, module) {
  // PyTorch's caches keep compiled graphs alive until the process ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(fw::python::translate_error);

  fw::python::bind_sizes(module);
  fw::python::bind_graph(module);
  fw::python::bind_walks(module);
  fw::python::bind_compiler(module);
  fw::python::bind_executable(module);
}
