#include "saved/session.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "base/arithmetic.h"

namespace fw::saved {
namespace {

using file::Feed;

// What the program's own signature takes on trust.
void check(const Argument& argument, const file::Port& port) {
  const auto fail = [&](const char* complaint) { throw InvalidInput(port.name + complaint); };
  if (std::ranges::any_of(argument.shape, [](int64_t size) { return size < 0; }))
    fail(" has a negative size");
  if (std::ranges::count(argument.shape, 0) != 0) return;
  if (argument.data == nullptr) fail(" has elements but no memory");
  if (reinterpret_cast<uintptr_t>(argument.data) % size_of(argument.dtype) != 0)
    fail(" is not aligned as its dtype");
}

void check_count(size_t count, const std::vector<file::Port>& ports) {
  if (count == ports.size()) return;
  std::string message =
      "got " + std::to_string(count) + " inputs, expected " + std::to_string(ports.size());
  const char* lead = ": ";
  for (const file::Port& port : ports) message += std::exchange(lead, ", ") + port.name;
  throw InvalidInput(message);
}

std::span<const int64_t> tokens_in(const Argument& argument, const file::Port& port) {
  const auto& [data, dtype, shape] = argument;
  if (dtype != DType::I64 || shape.size() != 2 || shape[0] != 1 || shape[1] == 0)
    throw InvalidInput(port.name + " must be i64 of shape [1, n], with 1 token or more");
  return {static_cast<const int64_t*>(data), static_cast<size_t>(shape[1])};
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model) : model_(std::move(model)) {
  const file::Contents& contents = model_->contents();
  if (const auto& decoder = model_->decoder()) slots_.emplace(*decoder);
  for (const file::Stored& stored : contents.stored) {
    const auto& pages = state_.emplace_back(stored.is_state ? bytes_of(stored) : 0);
    if (stored.is_state) std::ranges::copy(model_->data(stored), pages.data());
  }
  for (const uint32_t number : contents.size_feeds)
    size_names_.push_back(contents.inputs[number].name);
  for (const auto [kind, number] : contents.feeds) {
    runtime::Tensor& input = inputs_.tensors.emplace_back();
    if (kind != Feed::Kind::Stored) continue;
    const file::Stored& stored = contents.stored[number];
    input.layout = {stored.dtype, stored.shape, stored.strides};
    input.memory.data = stored.is_state ? state_[number].data()
                                        : const_cast<std::byte*>(model_->data(stored).data());
  }
}

Session::Session(const Session& other) : Session(other.model_) {
  if (other.slots_) slots_.emplace(*other.slots_);
  for (size_t i = 0; i < state_.size(); ++i) {
    const file::Stored& stored = model_->contents().stored[i];
    if (stored.is_state) std::copy_n(other.state_[i].data(), bytes_of(stored), state_[i].data());
  }
}

void Session::reset() {
  if (slots_) slots_->clear();
  for (size_t i = 0; i < state_.size(); ++i) {
    const file::Stored& stored = model_->contents().stored[i];
    if (!stored.is_state) continue;
    if (stored.data.bytes == 0) std::fill_n(state_[i].data(), bytes_of(stored), std::byte{});
    std::ranges::copy(model_->data(stored), state_[i].data());
  }
}

void Session::feed(std::span<const Argument> arguments) {
  const file::Contents& contents = model_->contents();
  size_t axes = 0;
  for (const auto [kind, number] : contents.feeds)
    axes += kind == Feed::Kind::Argument ? arguments[number].shape.size() : 0;
  inputs_.numbers.resize(axes);

  std::span<int64_t> room = inputs_.numbers;
  for (size_t i = 0; i < contents.feeds.size(); ++i) {
    const auto [kind, number] = contents.feeds[i];
    if (kind == Feed::Kind::Seed) inputs_.tensors[i] = {{&seed_}, {DType::I64}};
    if (kind != Feed::Kind::Argument) continue;
    const auto& [data, dtype, shape] = arguments[number];
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; stride = checked_mul(stride, shape[axis]))
      room[axis] = stride;
    inputs_.tensors[i] = {{data}, {dtype, shape, room.first(shape.size())}};
    room = room.subspan(shape.size());
  }

  inputs_.sizes.clear();
  for (const uint32_t number : contents.size_feeds) {
    const auto& [data, dtype, shape] = arguments[number];
    if (dtype != DType::I64 || !shape.empty())
      throw InvalidInput(contents.inputs[number].name + " is an integer: expected i64 of rank 0");
    inputs_.sizes.push_back(*static_cast<const int64_t*>(data));
  }
}

void Session::run(std::span<const Argument> arguments, int64_t seed,
                  const runtime::Resources& resources, runtime::Values& results) {
  const std::vector<file::Port>& ports = model_->contents().inputs;
  check_count(arguments.size(), ports);
  for (size_t i = 0; i < ports.size(); ++i) check(arguments[i], ports[i]);
  seed_ = seed;
  if (slots_) {
    advance({{{0, tokens_in(arguments[0], ports[0])}}}, resources, results);
  } else {
    execute(arguments, resources, results);
  }
}

void Session::advance(std::span<const Request> requests, const runtime::Resources& resources,
                      runtime::Values& results) {
  execute(slots().prepare(requests), resources, results);
  slots().commit(requests);
}

Slots& Session::slots() {
  if (slots_) return *slots_;
  throw Unsupported(
      "this file has no slots: only a language model that `fusewright export` has given a paged "
      "cache has them");
}

void Session::execute(std::span<const Argument> arguments, const runtime::Resources& resources,
                      runtime::Values& results) {
  feed(arguments);
  model_->require_unchanged();
  try {
    model_->executable().run({inputs_.tensors, inputs_.sizes, size_names_}, resources, results);
  } catch (const InvalidInput&) {
    model_->require_unchanged();  // which would be the real cause
    throw;
  }
  model_->require_unchanged();
}

void StandaloneHost::call(int64_t /*callee*/, std::span<const runtime::Handle> /*operands*/,
                          std::span<const int64_t> /*sizes*/,
                          std::span<runtime::Handle> /*results*/, std::span<int64_t> /*binds*/) {
  throw InternalError("a saved program called its host");
}

// The importer gives a region's results the strides that its caller expects.
runtime::Memory StandaloneHost::lay_out(runtime::Handle /*result*/,
                                        const runtime::Layout& /*layout*/) {
  throw BrokenAssumption("a branch or a loop returned another shape than it was traced with");
}

}  // namespace fw::saved
