#include "runtime/executable.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "bindings.h"
#include "compiler/compiler.h"
#include "dlpack.h"

namespace fw::python {
namespace {

using program::BufferId;
using Integers = std::span<const int64_t>;

nb::list to_list(Integers integers) {
  nb::list list;
  for (const int64_t integer : integers) list.append(integer);
  return list;
}

bool same_addresses(const runtime::Tensor& tensor, Integers strides) {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != strides[axis]) return false;
  }
  return true;
}

// The Python objects behind one run's buffers. The runtime enters it without the GIL.
class PythonHost final : public runtime::Host {
 public:
  PythonHost(size_t buffers, TensorReader reader, nb::handle allocator, nb::handle callees)
      : objects_(buffers), reader_(reader), allocator_(allocator), callees_(callees) {}

  nb::object& operator[](BufferId buffer) { return objects_.at(buffer); }

  void* allocate(BufferId buffer, DType dtype, Integers shape, Integers strides) override {
    const nb::gil_scoped_acquire gil;
    objects_.at(buffer) = allocator_(to_string(dtype), to_list(shape), to_list(strides));
    return reader_.read(objects_.at(buffer)).data;
  }

  void release(BufferId buffer) override {
    const nb::gil_scoped_acquire gil;
    objects_.at(buffer).reset();
  }

  void call(const program::HostCall& call, Integers sizes, std::span<int64_t> binds) override {
    const nb::gil_scoped_acquire gil;
    nb::list arguments;
    for (const BufferId operand : call.operands) arguments.append(objects_.at(operand));
    for (const int64_t size : sizes) arguments.append(size);

    const auto [results, bound] = nb::cast<std::pair<nb::list, std::vector<int64_t>>>(
        callees_[static_cast<size_t>(call.callee)](arguments));
    for (size_t i = 0; i < call.results.size(); ++i) objects_.at(call.results[i]) = results[i];
    for (size_t i = 0; i < binds.size(); ++i) binds[i] = bound.at(i);
  }

  void* result(BufferId buffer, DType dtype, Integers shape, Integers strides) override {
    const nb::gil_scoped_acquire gil;
    const nb::object returned = objects_.at(buffer);
    const runtime::Tensor tensor = reader_.read(returned);
    if (tensor.dtype != dtype || !std::ranges::equal(tensor.shape, shape)) {
      throw InvalidInput(fmt::format("an op that ran in PyTorch returned {}{}, expected {}{}",
                                     tensor.dtype, tensor.shape, dtype, shape));
    }
    if (same_addresses(tensor, strides)) return tensor.data;
    void* data = allocate(buffer, dtype, shape, strides);
    objects_.at(buffer).attr("copy_")(returned);
    return data;
  }

 private:
  std::vector<nb::object> objects_;
  TensorReader reader_;
  nb::handle allocator_;
  nb::handle callees_;
};

// It keeps no Python object between runs, and so is never part of a reference cycle.
class Executable {
 public:
  Executable(const compiler::Compilation& compilation, const nb::capsule& exchange_api)
      : executable_(compilation.program), reader_(exchange_api) {}

  [[nodiscard]] nb::list run(const nb::list& inputs, const std::vector<int64_t>& size_inputs,
                             const nb::callable& allocator, const nb::list& callees,
                             int threads) const {
    const program::Program& program = executable_.program();
    if (inputs.size() != program.inputs.size()) {
      throw InvalidInput(
          fmt::format("got {} inputs, expected {}", inputs.size(), program.inputs.size()));
    }
    PythonHost host(program.buffers.size(), reader_, allocator, callees);
    std::vector<runtime::Tensor> tensors(inputs.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const BufferId buffer = program.inputs[i];
      host[buffer] = inputs[i];
      if (program.buffers[buffer].dtype != DType::Opaque) tensors[i] = reader_.read(host[buffer]);
    }

    const std::vector<int64_t> size_outputs = [&] {
      const nb::gil_scoped_release released;
      return executable_.run(tensors, size_inputs, host, threads);
    }();

    nb::list outputs;
    for (const BufferId buffer : program.outputs) outputs.append(host[buffer]);
    for (const int64_t size : size_outputs) outputs.append(size);
    return outputs;
  }

 private:
  runtime::Executable executable_;
  TensorReader reader_;
};

}  // namespace

void bind_executable(nb::module_& module) {
  nb::class_<Executable>(module, "Executable")
      .def(nb::init<const compiler::Compilation&, const nb::capsule&>())
      .def("run", &Executable::run);
}

}  // namespace fw::python
