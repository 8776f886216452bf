#include "runtime/signature.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "base/error.h"

namespace fw::runtime {
namespace {

using std::to_string;

std::string list(std::span<const int64_t> values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + to_string(value);
  return "[" + text + "]";
}

std::string describe(Arguments arguments, size_t input) {
  const Tensor& tensor = arguments.tensors[input];
  return "input " + to_string(input) + " is " + std::string(to_string(tensor.dtype)) +
         list(tensor.shape);
}

void check_count(const char* what, size_t actual, size_t expected) {
  if (actual == expected) return;
  throw InvalidInput("got " + to_string(actual) + " " + what + ", expected " + to_string(expected));
}

}  // namespace

int64_t Signature::Place::read(Arguments arguments) const {
  if (kind == Kind::SizeInput) return arguments.sizes[input];
  const Tensor& tensor = arguments.tensors[input];
  return kind == Kind::Size ? tensor.shape[axis] : tensor.strides[axis];
}

bool Signature::Place::matters(Arguments arguments) const {
  if (kind != Kind::Stride) return true;
  const std::span<const int64_t> shape = arguments.tensors[input].shape;
  return shape[axis] > 1 && std::ranges::count(shape, 0) == 0;
}

void Signature::Place::reject(Arguments arguments, int64_t expected) const {
  if (kind == Kind::SizeInput) {
    throw InvalidInput("size input " + to_string(input) + " is " + to_string(read(arguments)) +
                       ", expected " + to_string(expected));
  }
  const std::string problem =
      kind == Kind::Size
          ? ", expected size "
          : " with strides " + list(arguments.tensors[input].strides) + ", expected stride ";
  throw InvalidInput(describe(arguments, input) + problem + to_string(expected) + " along axis " +
                     to_string(axis));
}

Signature::Signature(const program::Program& program) : size_inputs_(program.size_inputs.size()) {
  for (uint32_t i = 0; i < size_inputs_; ++i) {
    places_.push_back({Place::Kind::SizeInput, i, 0, program.size_inputs[i]});
  }
  for (uint32_t i = 0; i < program.inputs.size(); ++i) {
    const program::Buffer& buffer = program.buffers[program.inputs[i]];
    types_.push_back({buffer.dtype, buffer.shape.size()});
    for (uint32_t axis = 0; axis < buffer.shape.size(); ++axis) {
      places_.push_back({Place::Kind::Size, i, axis, buffer.shape[axis]});
      places_.push_back({Place::Kind::Stride, i, axis, buffer.strides[axis]});
    }
  }
  // With sizes ahead of strides, a tensor of the wrong shape is reported as that.
  std::ranges::stable_sort(places_, {}, &Place::kind);
  std::copy_if(places_.rbegin(), places_.rend(), std::back_inserter(symbols_), [&](Place place) {
    return program.sizes[place.size].op == program::Formula::Op::Symbol;
  });
}

void Signature::bind(Arguments arguments, std::span<int64_t> sizes) const {
  check_types(arguments);
  // The last value written stays: that of the first place that matters, if there is one.
  for (const Place& place : symbols_) sizes[place.size] = place.read(arguments);
  for (const Place& place : symbols_) {
    if (place.matters(arguments)) sizes[place.size] = place.read(arguments);
  }
}

void Signature::check(Arguments arguments, std::span<const int64_t> sizes) const {
  for (const Place& place : places_) {
    if (place.read(arguments) != sizes[place.size] && place.matters(arguments)) {
      place.reject(arguments, sizes[place.size]);
    }
  }
}

void Signature::check_types(Arguments arguments) const {
  check_count("inputs", arguments.tensors.size(), types_.size());
  check_count("size inputs", arguments.sizes.size(), size_inputs_);
  for (size_t i = 0; i < types_.size(); ++i) {
    const auto [dtype, rank] = types_[i];
    const Tensor& tensor = arguments.tensors[i];
    if (dtype == DType::Opaque) continue;
    if (tensor.dtype != dtype || tensor.shape.size() != rank) {
      throw InvalidInput(describe(arguments, i) + ", expected " + std::string(to_string(dtype)) +
                         " of rank " + to_string(rank));
    }
    check_count("strides", tensor.strides.size(), rank);
  }
}

}  // namespace fw::runtime
