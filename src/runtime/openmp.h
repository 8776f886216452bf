// The OpenMP runtime that the process may have loaded, as PyTorch does. We never link to one.
#pragma once

#include <dlfcn.h>

namespace fw::runtime {

// Null unless it is loaded. The global scope comes first, because it is where PyTorch's own calls
// go. The handle stays open so that the library stays loaded.
template <typename Function>
Function* find_in_openmp(const char* name) {
  void* symbol = dlsym(RTLD_DEFAULT, name);
  if (symbol == nullptr) {
    if (void* library = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD))
      symbol = dlsym(library, name);
  }
  return reinterpret_cast<Function*>(symbol);
}

}  // namespace fw::runtime
