#include "runtime/signature.h"

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/error.h"
#include "runtime/overlap.h"

namespace fw::runtime {
namespace {

using program::Formula;
using program::SizeId;
using std::to_string;

std::string list(std::span<const int64_t> values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : ", ") + to_string(value);
  return "[" + text + "]";
}

void check_count(const char* what, size_t actual, size_t expected) {
  if (actual == expected) return;
  throw InvalidInput("got " + to_string(actual) + " " + what + ", expected " + to_string(expected));
}

// If the formula applies `op` to a constant, takes that constant out of it.
int64_t peel(const std::vector<Formula>& table, SizeId& id, Formula::Op op, int64_t otherwise) {
  const Formula& formula = table[id];
  if (formula.op != op) return otherwise;
  const bool on_left = table[formula.left].op == Formula::Op::Constant;
  const Formula& constant = table[on_left ? formula.left : formula.right];
  if (constant.op != Formula::Op::Constant) return otherwise;
  id = on_left ? formula.right : formula.left;
  return constant.constant;
}

}  // namespace

int64_t Signature::Field::read(Arguments arguments) const {
  if (kind == Kind::SizeInput) return arguments.sizes[input];
  const Layout& layout = arguments.tensors[input].layout;
  return kind == Kind::Size ? layout.shape[axis] : layout.strides[axis];
}

bool Signature::Field::matters(Arguments arguments) const {
  if (kind != Kind::Stride) return true;
  const std::span<const int64_t> shape = arguments.tensors[input].layout.shape;
  return shape[axis] > 1 && std::ranges::count(shape, 0) == 0;
}

Signature::Signature(const program::Program& program) : program_(&program) {
  for (uint32_t i = 0; i < program.size_inputs.size(); ++i) {
    fields_.push_back({Field::Kind::SizeInput, i, 0, program.size_inputs[i]});
  }
  for (uint32_t i = 0; i < program.inputs.size(); ++i) {
    const program::Buffer& buffer = program.buffers[program.inputs[i]];
    types_.push_back({buffer.dtype, buffer.shape.size()});
    if (buffer.is_written) {
      is_written_.resize(program.inputs.size());
      is_written_[i] = true;
    }
    for (uint32_t axis = 0; axis < buffer.shape.size(); ++axis) {
      fields_.push_back({Field::Kind::Size, i, axis, buffer.shape[axis]});
      fields_.push_back({Field::Kind::Stride, i, axis, buffer.strides[axis]});
    }
  }
  // With sizes ahead of strides, a tensor of the wrong shape is reported as that.
  std::ranges::stable_sort(fields_, {}, &Field::kind);
  find_sources();
}

void Signature::find_sources() {
  for (const program::Dimension& dimension : program_->dimensions) {
    std::vector<Source>& sources = sources_.emplace_back();
    for (const Field& field : fields_) {
      SizeId core = field.size;
      const int64_t shift = peel(program_->sizes, core, Formula::Op::Add, 0);
      const int64_t scale = peel(program_->sizes, core, Formula::Op::Mul, 1);
      const bool readable = field.kind == Field::Kind::Size ? scale > 0 : core == field.size;
      if (core == dimension.size && readable) sources.push_back({field, &dimension, scale, shift});
    }
    if (sources.empty()) throw InvalidInput("invalid program: no input shows " + dimension.name);
  }
}

void Signature::bind(Arguments arguments, std::span<int64_t> sizes) const {
  check_types(arguments);
  for (const std::vector<Source>& sources : sources_) {
    const auto source =
        std::ranges::find_if(sources, [&](const Source& s) { return s.field.matters(arguments); });
    const program::Dimension& dimension = *sources.front().dimension;
    sizes[dimension.size] =
        source != sources.end()
            ? solve(*source, arguments)
            : std::clamp(sources.front().field.read(arguments), dimension.low, dimension.high);
  }
}

int64_t Signature::solve(const Source& source, Arguments arguments) const {
  const auto& [field, dimension, scale, shift] = source;
  const int64_t scaled = checked_add(field.read(arguments), -shift);
  const int64_t value = floor_div(scaled, scale);
  const auto at = [&](int64_t bound) {
    return to_string(checked_add(checked_mul(bound, scale), shift));
  };
  if (value < dimension->low) reject(field, arguments, "at least " + at(dimension->low));
  if (value > dimension->high) reject(field, arguments, "at most " + at(dimension->high));
  if (value * scale != scaled) reject(field, arguments, "a size such as " + at(value));
  return value;
}

void Signature::check(Arguments arguments, std::span<const int64_t> sizes) const {
  for (const Field& field : fields_) {
    if (field.read(arguments) != sizes[field.size] && field.matters(arguments)) {
      reject(field, arguments, to_string(sizes[field.size]) + origin(field));
    }
  }
}

void Signature::check_overlap(Arguments arguments) const {
  if (is_written_.empty()) return;
  if (const auto overlap = find_overlap(arguments.tensors, is_written_)) {
    throw OverlappingInputs("the program changes " + name(overlap->written) +
                            ", whose memory overlaps that of " + name(overlap->other));
  }
}

void Signature::check_types(Arguments arguments) const {
  check_count("inputs", arguments.tensors.size(), types_.size());
  check_count("size inputs", arguments.sizes.size(), program_->size_inputs.size());
  for (size_t i = 0; i < types_.size(); ++i) {
    const auto [dtype, rank] = types_[i];
    const Layout& layout = arguments.tensors[i].layout;
    if (dtype == DType::Opaque) continue;
    if (layout.dtype != dtype || layout.shape.size() != rank) {
      throw InvalidInput(describe(i, arguments) + ", expected " + std::string(to_string(dtype)) +
                         " of rank " + to_string(rank));
    }
    check_count("strides", layout.strides.size(), rank);
  }
}

const Signature::Source* Signature::source_at(const Field& field) const {
  for (const std::vector<Source>& sources : sources_) {
    for (const Source& source : sources) {
      if (source.field.size == field.size) return &source;
    }
  }
  return nullptr;
}

std::string Signature::name(size_t input) const {
  const std::string& given = program_->buffers[program_->inputs[input]].name;
  return given.empty() ? "input " + to_string(input) : given;
}

std::string Signature::describe(size_t input, Arguments arguments) const {
  const Layout& layout = arguments.tensors[input].layout;
  return name(input) + " is " + std::string(to_string(layout.dtype)) + list(layout.shape);
}

// Which other size a dimension's value came from.
std::string Signature::origin(const Field& field) const {
  const Source* source = source_at(field);
  if (source == nullptr) return "";
  const Field& first = sources_[source->dimension - program_->dimensions.data()].front().field;
  if (first.kind != Field::Kind::Size) return "";
  return " to match dimension " + to_string(first.axis) + " of " + name(first.input);
}

void Signature::reject(const Field& field, Arguments arguments, const std::string& expected) const {
  std::string formula;
  if (const Source* source = source_at(field)) {
    const auto& [ignored, dimension, scale, shift] = *source;
    formula = " (" + (scale == 1 ? "" : to_string(scale) + "*") + dimension->name;
    if (shift != 0) formula += (shift < 0 ? " - " : " + ") + to_string(std::abs(shift));
    formula += ")";
  }
  std::string subject;
  if (field.kind != Field::Kind::SizeInput) {
    subject = describe(field.input, arguments) +
              (field.kind == Field::Kind::Size ? ": dimension " : ": the stride of dimension ") +
              to_string(field.axis);
  } else if (field.input < arguments.size_names.size()) {
    subject = arguments.size_names[field.input];
  } else {
    subject = "size input " + to_string(field.input);
  }
  if (formula == " (" + subject + ")") formula.clear();
  throw InvalidInput(subject + formula + " is " + to_string(field.read(arguments)) + ", expected " +
                     expected);
}

}  // namespace fw::runtime
