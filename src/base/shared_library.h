// A shared library that is opened at run time, so that nothing has to link to it.
#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.h"

namespace fw {

// It is never closed. Errors are Unsupported, and begin with `what`.
class SharedLibrary {
 public:
  SharedLibrary(const std::string& path, const std::string& what)
      : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), what_(what) {
    if (handle_ == nullptr) throw Unsupported(what + " cannot be loaded: " + dlerror());
  }

  // Converts to a pointer to any function.
  struct Symbol {
    void* address;

    template <typename Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
  };

  Symbol operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) throw Unsupported(what_ + " is too old: it lacks " + name);
    return {address};
  }

 private:
  void* handle_;
  std::string what_;
};

}  // namespace fw
