// The slots of a saved decoder.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <tuple>

#include "array_host.h"
#include "runtime/workspace.h"
#include "saved/buffer_pool.h"
#include "saved/prediction.h"
#include "torch_host.h"

namespace fw::python {
namespace {

using saved::Sampling;
using saved::Session;
using Tokens = std::vector<int64_t>;

nb::list advance(Session& session, const std::vector<std::tuple<int64_t, Tokens, int64_t>>& given,
                 const nb::callable& allocator, int threads) {
  std::vector<saved::Request> requests;
  requests.reserve(given.size());
  for (const auto& [slot, tokens, rows] : given) requests.push_back({slot, tokens, rows});
  ArrayHost host(allocator);
  runtime::Values results;
  {
    const nb::gil_scoped_release released;
    session.advance(requests, {host, *runtime::borrow_workspace(), threads}, results);
  }
  return to_list(results);
}

std::vector<Tokens> predict(Session& session,
                            const std::vector<std::tuple<int64_t, Tokens, Sampling>>& given,
                            int64_t guesses, saved::BufferPool& pool, int threads) {
  std::vector<saved::Prompt> prompts;
  prompts.reserve(given.size());
  for (const auto& [slot, tokens, sampling] : given)
    prompts.push_back({slot, tokens, sampling, guesses});
  const nb::gil_scoped_release released;
  return saved::predict(session, prompts, {pool, *runtime::borrow_workspace(), threads});
}

}  // namespace

void bind_decoder(nb::module_& module) {
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<double, double, double, double, int64_t, double, double, uint64_t>())
      .def("check", &Sampling::check);
  nb::class_<saved::BufferPool>(module, "BufferPool").def(nb::init<>());
  nb::class_<saved::Slots>(module, "Slots")
      .def("length", [](const saved::Slots& s, int64_t slot) { return s.tokens(slot).size(); })
      .def("rewind", &saved::Slots::rewind)
      .def("copy", &saved::Slots::copy)
      .def("hold_back", &saved::Slots::hold_back)
      .def("reveal", &saved::Slots::reveal);
  module.def("slots_of", &Session::slots, nb::rv_policy::reference, nb::keep_alive<0, 1>())
      .def("end_tokens_of", [](const Session& s) { return s.model().decoder().value().end_tokens; })
      .def("advance", &advance)
      .def("predict", &predict);
}

}  // namespace fw::python
