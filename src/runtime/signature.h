// What a program expects of its inputs. Kernels trust sizes and strides, so every call checks them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/program.h"
#include "runtime/executable.h"

namespace fw::runtime {

struct Arguments {
  std::span<const Tensor> tensors;
  std::span<const int64_t> sizes;
};

// Its methods throw InvalidInput, naming the input and the axis. Opaque inputs are not looked at.
class Signature {
 public:
  explicit Signature(const program::Program& program);

  // Checks counts, dtypes and ranks, and gives the symbols their values.
  void bind(Arguments arguments, std::span<int64_t> sizes) const;
  // Checks every size and stride, once the formulas have been evaluated.
  void check(Arguments arguments, std::span<const int64_t> sizes) const;

 private:
  // One integer that the caller passes.
  struct Place {
    enum class Kind : std::uint8_t { SizeInput, Size, Stride };

    Kind kind;
    uint32_t input;
    uint32_t axis;
    program::SizeId size;

    [[nodiscard]] int64_t read(Arguments arguments) const;
    // A stride that no element's address depends on may be anything.
    [[nodiscard]] bool matters(Arguments arguments) const;
    [[noreturn]] void reject(Arguments arguments, int64_t expected) const;
  };

  struct Type {
    DType dtype;
    size_t rank;
  };

  void check_types(Arguments arguments) const;

  // Flat copies of the program's tables: a model's weights have evicted both by its next call.
  std::vector<Type> types_;
  size_t size_inputs_;
  std::vector<Place> places_;
  std::vector<Place> symbols_;  // the places of symbols, last to first
};

}  // namespace fw::runtime
