// The host of a saved program, which has a Python function allocate its results.
#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <bit>
#include <utility>

#include "handles.h"
#include "saved/session.h"

namespace fw::python {

// The runtime enters it without the GIL.
class ArrayHost final : public saved::StandaloneHost {
 public:
  explicit ArrayHost(nb::handle allocator) : allocator_(allocator) {}

  runtime::Memory allocate(const runtime::Layout& layout) override {
    const nb::gil_scoped_acquire gil;
    auto [array, address] = nb::cast<std::pair<nb::object, uintptr_t>>(
        allocator_(to_string(layout.dtype), to_tuple(layout.shape)));
    if (address == 0 && layout.bytes() != 0) throw InvalidInput("a new tensor has no memory");
    return {std::bit_cast<void*>(address), own(std::move(array))};
  }

 private:
  nb::handle allocator_;
};

}  // namespace fw::python
