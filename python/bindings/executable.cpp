#include "runtime/executable.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "compiler/compiler.h"
#include "runtime/cuda/gpu.h"
#include "torch_host.h"

namespace fw::python {
namespace {

using runtime::Tensor;

bool is_row_major(const runtime::Layout& layout) {
  int64_t stride = 1;
  for (size_t axis = layout.shape.size(); axis-- > 0; stride *= layout.shape[axis]) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != stride) return false;
  }
  return true;
}

// Keeps the GIL for the allocations at the start of a run, which would each have to take it back.
class CallHost final : public TorchHost {
 public:
  explicit CallHost(TorchHost host) : TorchHost(std::move(host)) {}

  void before_long_work() override {
    if (!released_) released_.emplace();
  }

 private:
  std::optional<nb::gil_scoped_release> released_;
};

// It keeps nothing of the user's between runs, and so is never part of a reference cycle.
class Executable {
 public:
  Executable(const compiler::Compilation& compilation, const Torch& torch,
             std::vector<std::string> size_names, int gpu)
      : executable_(compilation.program, runtime::cuda::on_gpu(gpu)),
        torch_(&torch),
        size_names_(std::move(size_names)) {}

  [[nodiscard]] nb::list run(const nb::list& inputs, const nb::list& size_inputs,
                             const nb::list& callees) const {
    return read_and_run(inputs, size_inputs, callees, nullptr);
  }

  // For a program that calls no host function, and whose inputs are `state` and then the user's
  // tensors. `kinds` has a letter for each argument: "t" for a tensor, or "i" for an int. None
  // unless they can be taken as they are.
  [[nodiscard]] nb::object run_as_given(const nb::list& state, std::string_view kinds,
                                        const nb::tuple& arguments) const {
    if (arguments.size() != kinds.size()) return nb::none();
    std::vector<Tensor> tensors;
    std::vector<int64_t> sizes;
    tensors.reserve(state.size() + arguments.size());
    try {
      for (const nb::handle weight : state) tensors.push_back(read(weight));
      for (size_t i = 0; i < kinds.size(); ++i) {
        const nb::handle argument = arguments[i];
        const bool fits =
            kinds[i] == 'i'
                ? PyLong_CheckExact(argument.ptr()) && nb::try_cast(argument, sizes.emplace_back())
                : torch_->is_plain(argument) &&
                      is_row_major(tensors.emplace_back(read(argument)).layout);
        if (!fits) return nb::none();
      }
    } catch (const nb::python_error&) {  // a sparse tensor, say
      return nb::none();
    }
    return launch({tensors, sizes}, TorchHost(*torch_, {}, {}), nullptr);
  }

  // Returns each span's kernel, thread, start and end, in seconds on the clock of time.monotonic.
  [[nodiscard]] nb::list trace(const nb::list& inputs, const nb::list& size_inputs,
                               const nb::list& callees) const {
    runtime::Trace by_thread;
    read_and_run(inputs, size_inputs, callees, &by_thread);
    const auto seconds = [](auto time) {
      return std::chrono::duration<double>(time.time_since_epoch()).count();
    };
    nb::list spans;
    for (size_t thread = 0; thread < by_thread.size(); ++thread) {
      for (const auto& [label, begin, end] : by_thread[thread]) {
        spans.append(nb::make_tuple(label, thread, seconds(begin), seconds(end)));
      }
    }
    return spans;
  }

 private:
  [[nodiscard]] Tensor read(nb::handle object) const {
    Tensor tensor = torch_->read(object);
    tensor.memory.handle = borrow(object);
    return tensor;
  }

  nb::list read_and_run(const nb::list& inputs, const nb::list& size_inputs,
                        const nb::list& callees, runtime::Trace* spans) const {
    const program::Program& program = executable_.program();
    if (inputs.size() != program.inputs.size()) {
      throw InvalidInput(
          fmt::format("got {} inputs, expected {}", inputs.size(), program.inputs.size()));
    }
    std::vector<Tensor> tensors(inputs.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const nb::object input = inputs[i];
      const bool is_opaque = program.buffers[program.inputs[i]].dtype == DType::Opaque;
      tensors[i] = is_opaque ? Tensor{{nullptr, borrow(input)}} : read(input);
    }

    std::vector<int64_t> sizes(size_inputs.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (!nb::try_cast(size_inputs[i], sizes[i])) {
        throw InvalidInput(fmt::format("the argument {} is no integer of 64 bits",
                                       nb::repr(size_inputs[i]).c_str()));
      }
    }
    return launch({tensors, sizes}, TorchHost(*torch_, inputs, callees), spans);
  }

  nb::list launch(runtime::Arguments arguments, TorchHost host, runtime::Trace* spans) const {
    const int threads = torch_->threads();
    const runtime::Values results = [&] {
      CallHost call_host(std::move(host));
      return executable_.run({arguments.tensors, arguments.sizes, size_names_}, call_host, threads,
                             spans);
    }();

    nb::list outputs;
    for (const auto& tensor : results.tensors) outputs.append(object_of(tensor.memory.handle));
    for (const int64_t size : results.sizes) outputs.append(size);
    return outputs;
  }

  runtime::Executable executable_;
  const Torch* torch_;
  std::vector<std::string> size_names_;
};

}  // namespace

void bind_executable(nb::module_& module) {
  nb::class_<Torch>(module, "Torch")
      .def(nb::init<const nb::module_&, nb::handle, const nb::dict&, nb::object>());
  nb::class_<Executable>(module, "Executable")
      .def(nb::init<const compiler::Compilation&, const Torch&, std::vector<std::string>, int>(),
           nb::keep_alive<1, 3>())
      .def("run", &Executable::run)
      .def("run_as_given", &Executable::run_as_given)
      .def("trace", &Executable::trace);
}

}  // namespace fw::python
