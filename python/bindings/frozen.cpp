// Frozen weights: their narrowest dtypes, their constants, and the check on each call.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "frozen/fingerprint.h"
#include "frozen/narrowing.h"
#include "frozen/preparer.h"
#include "torch_host.h"
#include "without_gil.h"

namespace fw::python {
namespace {

using frozen::Preparer;
using runtime::Tensor;

nb::handle item(const nb::list& inputs, size_t number) {
  if (number >= inputs.size()) throw nb::index_error("there is no input of that number");
  return PyList_GET_ITEM(inputs.ptr(), number);
}

// Both results are bytes, so that Python hashes and compares them in one step.
class WeightWatcher {
 public:
  WeightWatcher(const Torch& torch, std::vector<size_t> numbers, nb::str version_attribute)
      : torch_(&torch),
        numbers_(std::move(numbers)),
        version_attribute_(std::move(version_attribute)) {}

  [[nodiscard]] const std::vector<size_t>& numbers() const { return numbers_; }

  [[nodiscard]] nb::bytes identities(const nb::list& inputs) const {
    std::vector<uint64_t> words;
    words.reserve(numbers_.size());
    for (const size_t number : numbers_)
      words.push_back(reinterpret_cast<uintptr_t>(item(inputs, number).ptr()));
    return to_bytes(words);
  }

  // The version counter alone would not do: fused optimizers, a batch norm's update of its
  // statistics and `Module.to` all leave it as it is.
  [[nodiscard]] nb::bytes stamps(const nb::list& inputs) const {
    std::vector<uint64_t> words;
    words.reserve(2 * numbers_.size());
    for (const size_t number : numbers_) {
      const nb::handle weight = item(inputs, number);
      words.push_back(version_of(weight));
      words.push_back(frozen::fingerprint(torch_->read(weight)));
    }
    return to_bytes(words);
  }

 private:
  static nb::bytes to_bytes(const std::vector<uint64_t>& words) {
    return nb::bytes(static_cast<const void*>(words.data()), words.size() * sizeof(uint64_t));
  }

  // A tensor that was made in inference mode has no version counter, and raises RuntimeError.
  [[nodiscard]] uint64_t version_of(nb::handle weight) const {
    const nb::object version = nb::steal(PyObject_GetAttr(weight.ptr(), version_attribute_.ptr()));
    if (version.is_valid()) return nb::cast<uint64_t>(version);
    if (PyErr_ExceptionMatches(PyExc_RuntimeError) == 0) throw nb::python_error();
    PyErr_Clear();
    return 0;
  }

  const Torch* torch_;
  std::vector<size_t> numbers_;
  nb::str version_attribute_;
};

nb::list prepare(const Preparer& preparer, const Torch& torch, const nb::list& inputs) {
  std::vector<Tensor> weights;
  for (const size_t number : preparer.sources())
    weights.push_back(torch.read(item(inputs, number)));
  TorchHost host(torch, {}, {});
  const int threads = torch.threads();

  nb::list constants;
  for (const auto& [memory, layout] :
       without_gil([&] { return preparer.run(weights, host, threads); })) {
    const nb::capsule owner(new runtime::Handle(memory.handle), [](void* handle) noexcept {
      delete static_cast<runtime::Handle*>(handle);
    });
    const nb::ndarray<nb::pytorch, uint8_t> bytes(memory.data,
                                                  {static_cast<size_t>(layout.bytes())}, owner);
    constants.append(nb::make_tuple(bytes, to_string(layout.dtype), to_tuple(layout.shape)));
  }
  return constants;
}

nb::list program_inputs(const Preparer& preparer, const nb::list& inputs,
                        const nb::list& constants) {
  nb::list all;
  all.extend(constants);
  for (const size_t number : preparer.kept()) {
    if (number < inputs.size()) all.append(item(inputs, number));
  }
  return all;
}

}  // namespace

void bind_frozen(nb::module_& module) {
  nb::class_<WeightWatcher>(module, "WeightWatcher")
      .def(nb::init<const Torch&, std::vector<size_t>, nb::str>(), nb::keep_alive<1, 2>())
      .def_prop_ro("numbers", &WeightWatcher::numbers)
      .def("identities", &WeightWatcher::identities)
      .def("stamps", &WeightWatcher::stamps);
  nb::class_<Preparer>(module, "Preparer")
      .def(
          "__init__",
          [](Preparer* self, const passes::Preparation& preparation,
             const std::optional<compiler::DiskCache>& cache) {
            without_gil([&] { new (self) Preparer(preparation, cache); });
          },
          nb::arg(), nb::arg().none())
      .def_prop_ro("sources", &Preparer::sources)
      .def("run", &prepare)
      .def("program_inputs", &program_inputs);
  module.def("narrowest_dtype", [](const Torch& torch, nb::handle weight) {
    const Tensor tensor = torch.read(weight);
    return to_string(without_gil([&] { return frozen::narrowest_dtype(tensor); }));
  });
}

}  // namespace fw::python
