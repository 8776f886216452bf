// Continuous batching of a saved language model's generations.
#include "saved/batch.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.h"
#include "runtime/workspace.h"
#include "saved/buffer_pool.h"
#include "saved/search.h"

namespace fw::python {

void bind_batch(nb::module_& module) {
  using saved::Batch;
  using saved::Progress;
  nb::class_<Progress>(module, "Progress")
      .def_ro("id", &Progress::id)
      .def_ro("token", &Progress::token)
      .def_ro("reused", &Progress::reused)
      .def_ro("error", &Progress::error);
  nb::class_<Batch>(module, "Batch")
      .def(nb::new_([](std::shared_ptr<const saved::Model> model, int64_t running, int64_t cached) {
        return new Batch(std::move(model), {running, cached});
      }))
      .def("join",
           [](Batch& batch, std::vector<int64_t> prompt, const saved::Strategy& strategy) {
             return batch.join({std::move(prompt), strategy.sampling, strategy.constraints});
           })
      .def("leave", &Batch::leave)
      .def(
          "step",
          [](Batch& batch, saved::BufferPool& pool, int threads) {
            return batch.step({pool, *runtime::borrow_workspace(), threads});
          },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace fw::python
