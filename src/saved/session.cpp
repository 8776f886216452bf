#include "saved/session.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <list>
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

std::span<const int64_t> lengths_in(std::span<const Argument> encoded, size_t slots) {
  if (encoded.empty() || encoded[0].dtype != DType::I64 || encoded[0].shape.size() != 1)
    throw InvalidInput("the encoder does not return its sources' lengths");
  const std::span lengths(static_cast<const int64_t*>(encoded[0].data), encoded[0].shape[0]);
  if (lengths.size() != slots) {
    throw InvalidInput("got " + std::to_string(lengths.size()) + " sources for " +
                       std::to_string(slots) + " slots");
  }
  if (std::ranges::any_of(lengths, [](int64_t length) { return length < 1; }))
    throw InvalidInput("a source is empty");
  return lengths;
}

size_t piece_length_of(const file::Contents& contents) {
  const auto found = contents.metadata.find("fusewright.piece_length");
  if (found == contents.metadata.end()) return 0;
  const bool has_entry = contents.entries.size() > 1 && contents.entries[1].inputs.size() == 1;
  return has_entry ? std::strtoull(found->second.c_str(), nullptr, 10) : 0;
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model) : model_(std::move(model)) {
  const file::Contents& contents = model_->contents();
  is_stepwise_ = contents.metadata.contains("fusewright.stepwise");
  piece_length_ = piece_length_of(contents);
  if (const auto& decoder = model_->decoder()) slots_.emplace(*decoder);
  for (const file::Stored& stored : contents.stored) {
    const auto& pages = state_.emplace_back(stored.is_state ? bytes_of(stored) : 0);
    if (stored.is_state) std::ranges::copy(model_->data(stored.data), pages.data());
  }
  for (const file::Entry& entry : contents.entries) calls_.push_back(call_of(entry));
}

Session::Call Session::call_of(const file::Entry& entry) const {
  Call call;
  for (const uint32_t number : entry.size_feeds)
    call.size_names.push_back(entry.inputs[number].name);
  for (const auto [kind, number] : entry.feeds) {
    runtime::Tensor& input = call.inputs.tensors.emplace_back();
    if (kind != Feed::Kind::Stored) continue;
    const file::Stored& stored = model_->contents().stored[number];
    input.layout = {stored.dtype, stored.shape, stored.strides};
    input.memory.data = stored.is_state ? state_[number].data()
                                        : const_cast<std::byte*>(model_->data(stored.data).data());
  }
  return call;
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
    std::ranges::copy(model_->data(stored.data), state_[i].data());
  }
}

void Session::feed(const file::Entry& entry, std::span<const Argument> arguments,
                   runtime::Values& inputs) {
  size_t axes = 0;
  for (const auto [kind, number] : entry.feeds)
    axes += kind == Feed::Kind::Argument ? arguments[number].shape.size() : 0;
  inputs.numbers.resize(axes);

  std::span<int64_t> room = inputs.numbers;
  for (size_t i = 0; i < entry.feeds.size(); ++i) {
    const auto [kind, number] = entry.feeds[i];
    if (kind == Feed::Kind::Seed) inputs.tensors[i] = {{&seed_}, {DType::I64}};
    if (kind != Feed::Kind::Argument) continue;
    const auto& [data, dtype, shape] = arguments[number];
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; stride = checked_mul(stride, shape[axis]))
      room[axis] = stride;
    inputs.tensors[i] = {{data}, {dtype, shape, room.first(shape.size())}};
    room = room.subspan(shape.size());
  }

  inputs.sizes.clear();
  for (const uint32_t number : entry.size_feeds) {
    const auto& [data, dtype, shape] = arguments[number];
    if (dtype != DType::I64 || !shape.empty())
      throw InvalidInput(entry.inputs[number].name + " is an integer: expected i64 of rank 0");
    inputs.sizes.push_back(*static_cast<const int64_t*>(data));
  }
}

void Session::run(size_t entry, std::span<const Argument> arguments, int64_t seed,
                  const runtime::Resources& resources, runtime::Values& results) {
  const std::vector<file::Port>& ports = model_->entry(entry).inputs;
  check_count(arguments.size(), ports);
  for (size_t i = 0; i < ports.size(); ++i) check(arguments[i], ports[i]);
  seed_ = seed;
  if (slots_ && entry == 0) {
    advance({{{0, tokens_in(arguments[0], ports[0])}}}, resources, results);
  } else if (is_stepwise_ && entry == 0 && ports.size() == 1) {
    read_stepwise(tokens_in(arguments[0], ports[0]), resources, results);
  } else {
    execute(entry, arguments, resources, results);
  }
}

void Session::read_stepwise(std::span<const int64_t> tokens, const runtime::Resources& resources,
                            runtime::Values& results) {
  while (!tokens.empty()) {
    const bool is_piece = piece_length_ != 0 && tokens.size() >= piece_length_;
    const size_t count = is_piece ? piece_length_ : 1;
    const std::array<int64_t, 2> shape{1, std::ssize(tokens)};
    runtime::Values unread;
    execute(is_piece ? 1 : 0, {{{const_cast<int64_t*>(tokens.data()), DType::I64, shape}}},
            resources, tokens.size() > count ? unread : results);
    tokens = tokens.subspan(count);
  }
}

void Session::advance(std::span<const Request> requests, const runtime::Resources& resources,
                      runtime::Values& results) {
  const auto read = [&](std::span<const Request> all) {
    execute(0, slots().prepare(all), resources, results);
    slots().commit(all);
  };
  const auto switches_rope = [&](const Request& request) {
    const int64_t length = std::ssize(slots().tokens(request.slot));
    return model_->decoder()->switches_between(length, length + std::ssize(request.tokens));
  };
  if (std::ranges::none_of(requests, switches_rope)) return read(requests);

  // The keys in such a slot no longer hold, so its whole text is read again.
  slots().undo_on_error(requests, [&] {
    std::vector<Request> again(requests.begin(), requests.end());
    std::list<std::vector<int64_t>> texts;
    for (Request& request : again) {
      if (!switches_rope(request)) continue;
      const std::span<const int64_t> before = slots().tokens(request.slot);
      auto& text = texts.emplace_back(before.begin(), before.end());
      text.insert(text.end(), request.tokens.begin(), request.tokens.end());
      request.tokens = text;
      slots().rewind(request.slot, 0);
    }
    read(again);
  });
}

void Session::encode(std::span<const int64_t> targets, std::span<const Argument> arguments,
                     const runtime::Resources& resources) {
  const auto& ports = model_->decoder();
  if (!ports || !ports->has_sources()) throw Unsupported("this file's slots take no source");
  runtime::Values results;
  run(DecoderPorts::kEncoder, arguments, 0, resources, results);
  std::vector<Argument> outputs;
  outputs.reserve(results.tensors.size());
  for (const auto& [memory, layout] : results.tensors)
    outputs.push_back({memory.data, layout.dtype, layout.shape});
  const std::span<const int64_t> lengths = lengths_in(outputs, targets.size());
  for (int64_t row = 0; row < std::ssize(targets); ++row)
    slots().set_source(targets[row], std::span(outputs).subspan(1), row, lengths[row]);
}

Slots& Session::slots() {
  if (slots_) return *slots_;
  throw Unsupported(
      "this file has no slots: only a language model that `fusewright export` has given a paged "
      "cache has them");
}

void Session::execute(size_t entry, std::span<const Argument> arguments,
                      const runtime::Resources& resources, runtime::Values& results) {
  auto& [inputs, size_names] = calls_[entry];
  feed(model_->entry(entry), arguments, inputs);
  model_->require_unchanged();
  try {
    model_->executable(entry).run({inputs.tensors, inputs.sizes, size_names}, resources, results);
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
