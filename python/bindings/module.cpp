#include <cerrno>
#include <cstring>
#include <exception>
#include <new>

#include "base/error.h"
#include "bindings.h"

namespace fw::python {
namespace {

void set_error(const char* python_class, const std::exception& error) {
  const nb::object type = nb::module_::import_("fusewright._base.errors").attr(python_class);
  // A path, or text from a file, need not be UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  PyErr_SetObject(type.ptr(), message.ptr());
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
  } catch (const SystemError& error) {
    errno = error.code;
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path.c_str());
  } catch (const OutOfMemory& error) {
    set_error("OutOfMemoryError", error);
  } catch (const std::bad_alloc& error) {
    set_error("OutOfMemoryError", error);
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
  fw::python::bind_frozen(module);
  fw::python::bind_guards(module);
  fw::python::bind_arguments(module);
  fw::python::bind_tripwire(module);
  fw::python::bind_saved(module);
  fw::python::bind_decoder(module);
  fw::python::bind_batch(module);
  fw::python::bind_search(module);
  fw::python::bind_saving(module);
}
