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

// Where a call's arguments hold a program's inputs and size inputs.
struct Positions {
  std::vector<size_t> inputs;
  std::vector<size_t> sizes;
};

nb::handle item(const nb::args& arguments, size_t position) {
  if (position >= arguments.size()) throw nb::index_error("a call has too few arguments");
  return arguments[position];
}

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
    } catch (const nb::python_error&) {  // a sparse tensor, say
      return nb::none();
    }
    for (size_t i = 0; i < kinds.size(); ++i) {
      const nb::handle argument = arguments[i];
      if (kinds[i] == 'i') {
        if (!PyLong_CheckExact(argument.ptr()) || !nb::try_cast(argument, sizes.emplace_back()))
          return nb::none();
      } else if (std::optional<Tensor> tensor = torch_->read_plain(argument)) {
        tensors.push_back(*std::move(tensor));
      } else {
        return nb::none();
      }
    }
    return launch({tensors, sizes}, {}, {}, nullptr);
  }

  // For a program that calls no host function, behind guards that have checked the arguments.
  [[nodiscard]] nb::list run_guarded(const Positions& positions, const nb::args& arguments) const {
    nb::list inputs;
    nb::list size_inputs;
    for (const size_t position : positions.inputs) inputs.append(item(arguments, position));
    for (const size_t position : positions.sizes) size_inputs.append(item(arguments, position));
    return read_and_run(inputs, size_inputs, {}, nullptr);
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

  nb::list read_and_run(const nb::list& inputs, const nb::list& size_inputs, nb::handle callees,
                        runtime::Trace* spans) const {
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
    return launch({tensors, sizes}, inputs, callees, spans);
  }

  nb::list launch(runtime::Arguments arguments, nb::handle inputs, nb::handle callees,
                  runtime::Trace* spans) const {
    const int threads = torch_->threads();
    const runtime::Values results = [&] {
      CallHost host(*torch_, inputs, callees);
      return executable_.run({arguments.tensors, arguments.sizes, size_names_}, host, threads,
                             spans);
    }();
    return to_list(results);
  }

  runtime::Executable executable_;
  const Torch* torch_;
  std::vector<std::string> size_names_;
};

}  // namespace

void bind_executable(nb::module_& module) {
  nb::class_<Torch>(module, "Torch")
      .def(nb::init<const nb::module_&, nb::handle, nb::object, const nb::dict&>())
      .def("signature", &Torch::signature);
  nb::class_<Positions>(module, "Positions")
      .def(nb::init<std::vector<size_t>, std::vector<size_t>>());
  nb::class_<Executable>(module, "Executable")
      .def(nb::init<const compiler::Compilation&, const Torch&, std::vector<std::string>, int>(),
           nb::keep_alive<1, 3>())
      .def("run", &Executable::run)
      .def("run_as_given", &Executable::run_as_given)
      .def("run_guarded", &Executable::run_guarded)
      .def("trace", &Executable::trace);
}

}  // namespace fw::python
