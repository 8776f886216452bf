// PyTorch as the host of a run, reached through its Python objects.
#pragma once

#include <array>
#include <optional>

#include "dlpack.h"
#include "handles.h"

namespace fw::python {

// What every call needs of PyTorch, looked up once. All of it needs the GIL.
class Torch {
 public:
  // It serves the device of `example`. `empty` takes a shape, strides and one of `dtypes`, which
  // has them by the names that the text form gives them.
  Torch(const nb::module_& torch, nb::handle example, nb::object empty, const nb::dict& dtypes);

  [[nodiscard]] runtime::Tensor read(nb::handle tensor) const { return reader_.read(tensor); }
  [[nodiscard]] auto describe(nb::handle tensor) const { return reader_.describe(tensor); }
  // A number for all that a trace fixes of a tensor, but for its sizes and strides. None for one
  // that only PyTorch can read.
  [[nodiscard]] nb::object signature(nb::handle tensor) const;
  [[nodiscard]] nb::object allocate(const runtime::Layout& layout) const;
  [[nodiscard]] int threads() const { return nb::cast<int>(get_num_threads_()); }
  [[nodiscard]] void* stream() const { return reader_.stream(); }
  // Only if it is a row-major tensor of no subclass, whose memory holds its values, and which needs
  // no gradient now.
  [[nodiscard]] std::optional<runtime::Tensor> read_plain(nb::handle object) const;

 private:
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object is_neg_;
  nb::object is_grad_enabled_;
  nb::object get_num_threads_;
  nb::object empty_;
  nb::str requires_grad_;
  TensorReader reader_;
  std::array<nb::object, kDTypes.size()> dtypes_;
};

// The runtime may enter it with or without the GIL.
class TorchHost : public runtime::Host {
 public:
  // The two lists may be null if the program has no use for them.
  TorchHost(const Torch& torch, nb::handle inputs, nb::handle callees)
      : torch_(&torch), inputs_(inputs), callees_(callees) {}

  runtime::Memory allocate(const runtime::Layout& layout) override;
  void call(int64_t callee, std::span<const runtime::Handle> operands,
            std::span<const int64_t> sizes, std::span<runtime::Handle> results,
            std::span<int64_t> binds) override;
  runtime::Memory lay_out(runtime::Handle result, const runtime::Layout& wanted) override;
  void release_input(size_t number) override;
  void* stream() override;

 private:
  const Torch* torch_;
  nb::handle inputs_;
  nb::handle callees_;
};

// For a caller that holds the GIL. It is kept for the allocations at the start of a run, which
// would each have to take it back.
class CallHost final : public TorchHost {
 public:
  using TorchHost::TorchHost;

  void before_long_work() override {
    if (!released_) released_.emplace();
  }

 private:
  std::optional<nb::gil_scoped_release> released_;
};

// The tensors, and then the integers.
nb::list to_list(const runtime::Values& results);

}  // namespace fw::python
