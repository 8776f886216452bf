// The settings of a generation: its constraints, and its beams.
#include "saved/search.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace fw::python {

void bind_search(nb::module_& module) {
  using saved::Constraints;
  using saved::Strategy;
  using Tokens = Constraints::Tokens;
  using Optional = std::optional<int64_t>;
  nb::class_<Constraints>(module, "Constraints")
      .def(nb::init<Tokens, int64_t, int64_t, int64_t, std::vector<Tokens>, Tokens, Tokens, Tokens,
                    Optional, Optional>(),
           nb::arg("end_tokens"), nb::arg("min_length"), nb::arg("max_length"),
           nb::arg("no_repeat_ngram_size"), nb::arg("banned"), nb::arg("banned_first"),
           nb::arg("forced_first"), nb::arg("forced_last"), nb::arg("first_timestamp").none(),
           nb::arg("latest_start").none());
  nb::enum_<Strategy::Stopping>(module, "Stopping")
      .value("EARLY", Strategy::Stopping::Early)
      .value("LIKELY", Strategy::Stopping::Likely)
      .value("NEVER", Strategy::Stopping::Never);
  nb::class_<Strategy>(module, "Strategy")
      .def(nb::init<Constraints, saved::Sampling, int64_t, double, Strategy::Stopping, bool>())
      .def_ro("beams", &Strategy::beams)
      .def("check", &Strategy::check);
}

}  // namespace fw::python
