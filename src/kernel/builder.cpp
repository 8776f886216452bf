// Instructions, arguments and control flow. Indices are in index.cpp, and memory in access.cpp.
#include "kernel/builder.h"

#include <fusewright/kernel_abi.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace fw::kernel {

Builder::Builder(Features features) : features_(std::move(features)), open_(1) {}

Kernel Builder::finish() {
  kernel_.function.body = std::move(open_.front());
  kernel_.sizes.insert(kernel_.sizes.end(), appended_sizes_.begin(), appended_sizes_.end());
  return std::move(kernel_);
}

void Builder::append_sizes(std::span<const Expr> sizes) {
  appended_sizes_.insert(appended_sizes_.end(), sizes.begin(), sizes.end());
}

Value Builder::append(Instruction instruction, size_t depth) {
  const Value value{this, static_cast<Id>(depths_.size()), instruction.type};
  kernel_.function.instructions.push_back(std::move(instruction));
  depths_.push_back(depth);
  if (depth < open_.size()) open_[depth].push_back(value.id);
  return value;
}

Value Builder::emit(Op op, Type type, const Values& operands, int64_t immediate,
                    std::vector<int> picks) {
  Instruction instruction{op, type, {}, immediate, std::move(picks)};
  size_t depth = 0;
  for (const Value& operand : operands) {
    instruction.operands.push_back(operand.id);
    depth = std::max(depth, depths_[operand.id]);
  }
  if (!is_pure(op)) return append(std::move(instruction), open_.size() - 1);

  const auto [entry, is_new] = shared_.try_emplace(instruction);
  if (is_new) entry->second = append(std::move(instruction), depth).id;
  return {this, entry->second, type};
}

Value Builder::bits(DType dtype, int64_t pattern) {
  return emit(Op::Constant, {dtype}, {}, pattern);
}

Value Builder::constant(DType dtype, double number) {
  if (dtype == DType::F64) return bits(dtype, std::bit_cast<int64_t>(number));
  if (dtype == DType::F32) return bits(dtype, std::bit_cast<uint32_t>(static_cast<float>(number)));
  return bits(dtype, static_cast<int64_t>(number));
}

std::vector<Expr> Builder::task_grid(std::span<const Expr> extents) {
  kernel_.tasks = sym::product(extents);
  return unflatten(bind(emit(Op::Task, {DType::I64}, {}), kernel_.tasks), extents);
}

Pointer Builder::buffer(size_t name, DType dtype) {
  const int64_t number =
      std::ranges::find(kernel_.buffers, name, &BufferUse::name) - kernel_.buffers.begin();
  if (std::cmp_equal(number, kernel_.buffers.size())) kernel_.buffers.push_back({name});
  return {emit(Op::Buffer, {}, {}, number), dtype};
}

int64_t Builder::hand_over(const Pointer& buffer, bool is_written) {
  const int64_t number = kernel_.function.instructions[buffer.base.id].immediate;
  kernel_.buffers[number].written |= is_written;
  return number;
}

Pointer Builder::scratch(DType dtype, Expr elements) {
  const Pointer start{emit(Op::Scratch, {}, {}), DType::U8, kernel_.scratch_bytes};
  kernel_.scratch_bytes =
      kernel_.scratch_bytes + sym::round_up(elements * size_of(dtype), FW_KERNEL_ALIGNMENT);
  return {address(start), dtype};
}

std::vector<Variable> Builder::variables(int count, Value initial) {
  std::vector<Variable> all;
  while (std::ssize(all) < count) all.push_back(variable(initial));
  return all;
}

Variable Builder::variable(Value initial) {
  const Variable result{emit(Op::Variable, initial.type, {})};
  set(result, initial);
  return result;
}

Value Builder::get(Variable variable) { return emit(Op::Get, variable.slot.type, {variable.slot}); }

Values Builder::get(std::span<const Variable> variables) {
  Values values;
  for (const Variable& variable : variables) values.push_back(get(variable));
  return values;
}

void Builder::set(Variable variable, Value value) {
  emit(Op::Set, {}, {variable.slot, splat(value, variable.slot.lanes())});
}

// The owner enters its block last, after whatever was moved out of its body.
void Builder::nest(Value owner, const std::function<void()>& body) {
  open_.emplace_back();
  body();
  kernel_.function.instructions[owner.id].body = std::move(open_.back());
  open_.pop_back();
  open_.back().push_back(owner.id);
}

void Builder::loop(Expr count, const std::function<void(Expr)>& body) {
  if (sym::proves_le(count, 0)) return;
  if (count == 1) {
    body(0);
    return;
  }
  const Value counter = append({Op::Loop, {DType::I64}, {index(count).id}}, open_.size());
  nest(counter, [&] { body(bind(counter, count)); });
}

void Builder::when(Value condition, const std::function<void()>& body) {
  nest(append({Op::If, {}, {condition.id}}, open_.size()), body);
}

void Builder::rarely(Value condition, const std::function<void()>& body) {
  nest(append({Op::If, {}, {condition.id}, 1}, open_.size()), body);
}

void Builder::when_less(Expr a, Expr b, const std::function<void()>& body) {
  if (sym::proves_lt(a, b)) {
    body();
  } else if (!sym::proves_le(b, a)) {
    when(index(a) < index(b), body);
  }
}

void Builder::fail(size_t check, Value offender) {
  emit(features_.lockstep ? Op::Flag : Op::Fail, {}, {offender}, static_cast<int64_t>(check));
}

}  // namespace fw::kernel
