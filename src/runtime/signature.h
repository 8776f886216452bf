// What a program expects of its inputs. Kernels trust sizes and strides, so every call checks them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "program/program.h"
#include "runtime/host.h"

namespace fw::runtime {

// A mismatch is an InvalidInput that names the input, the dimension, the value and what was
// expected. Opaque inputs are not looked at.
class Signature {
 public:
  explicit Signature(const program::Program& program);

  // Checks counts, dtypes and ranks, gives the symbols their values, and checks their bounds.
  void bind(Arguments arguments, std::span<int64_t> sizes) const;
  // Checks every size and stride, once the formulas have been evaluated.
  void check(Arguments arguments, std::span<const int64_t> sizes) const;
  // Throws OverlappingInputs.
  void check_overlap(Arguments arguments) const;

 private:
  // One integer that the caller passes.
  struct Field {
    enum class Kind : std::uint8_t { SizeInput, Size, Stride };

    Kind kind;
    uint32_t input;
    uint32_t axis;
    program::SizeId size;

    [[nodiscard]] int64_t read(Arguments arguments) const;
    // A stride that no element's address depends on may be anything.
    [[nodiscard]] bool matters(Arguments arguments) const;
  };

  // A field that holds `scale * dimension + shift`.
  struct Source {
    Field field;
    const program::Dimension* dimension;
    int64_t scale;
    int64_t shift;
  };

  struct Type {
    DType dtype;
    size_t rank;
  };

  void find_sources();
  void check_types(Arguments arguments) const;
  [[nodiscard]] int64_t solve(const Source& source, Arguments arguments) const;

  [[nodiscard]] const Source* source_at(const Field& field) const;
  [[nodiscard]] std::string name(size_t input) const;
  [[nodiscard]] std::string describe(size_t input, Arguments arguments) const;
  [[nodiscard]] std::string origin(const Field& field) const;
  [[noreturn]] void reject(const Field& field, Arguments arguments,
                           const std::string& expected) const;

  const program::Program* program_;
  // Flat copies of the program's tables: a model's weights have evicted both by its next call.
  std::vector<Type> types_;
  std::vector<bool> is_written_;  // empty if none is
  std::vector<Field> fields_;
  std::vector<std::vector<Source>> sources_;  // for each dimension, in order; never empty
};

}  // namespace fw::runtime
