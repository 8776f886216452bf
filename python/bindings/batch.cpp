// Continuous batching of a saved decoder's generations.
#include "saved/batch.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.h"
#include "located_arrays.h"
#include "runtime/workspace.h"
#include "saved/buffer_pool.h"
#include "saved/search.h"

namespace fw::python {

void bind_batch(nb::module_& module) {
  using saved::Batch;
  using saved::Progress;
  nb::class_<Progress>(module, "Progress")
      .def_ro("id", &Progress::id)
      .def_ro("is_last", &Progress::is_last)
      .def_ro("tokens", &Progress::tokens)
      .def_ro("choice", &Progress::choice)
      .def_ro("reused", &Progress::reused)
      .def_ro("error", &Progress::error);
  nb::class_<saved::Opening>(module, "Opening")
      .def(nb::init<std::vector<int64_t>, int64_t, double>());
  nb::class_<Batch>(module, "Batch")
      .def(nb::new_([](std::shared_ptr<const saved::Model> model, int64_t running, int64_t cached) {
        return new Batch(std::move(model), {running, cached});
      }))
      .def(
          "join",
          [](Batch& batch, std::vector<int64_t> prompt, const saved::Strategy& strategy,
             const Arrays& source, std::optional<saved::Opening> opening) {
            saved::Generation generation{std::move(prompt), strategy, {}, std::move(opening)};
            for (const saved::Argument& each : arguments_of(source))
              generation.source.emplace_back(each);
            return batch.join(std::move(generation));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("leave", &Batch::leave)
      .def(
          "step",
          [](Batch& batch, saved::BufferPool& pool, int threads) {
            return batch.step({pool, *runtime::borrow_workspace(), threads});
          },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace fw::python
