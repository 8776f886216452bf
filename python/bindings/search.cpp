// Generation under constraints, and beam search.
#include "saved/search.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "runtime/workspace.h"
#include "saved/buffer_pool.h"

namespace fw::python {

void bind_search(nb::module_& module) {
  using saved::Constraints;
  using saved::Search;
  using saved::Strategy;
  using Tokens = Search::Tokens;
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
  nb::class_<Search>(module, "Search")
      .def(nb::init<Strategy, const std::vector<Tokens>&>())
      .def("settled", &Search::settled);
  module.def(
      "search_step",
      [](saved::Session& session, Search& search, saved::BufferPool& pool, int threads) {
        return search.step(session, {pool, *runtime::borrow_workspace(), threads});
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace fw::python
