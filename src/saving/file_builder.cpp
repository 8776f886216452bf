#include "saving/file_builder.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>

#include "base/error.h"
#include "base/interruption.h"
#include "file/reader.h"
#include "frozen/narrowing.h"
#include "frozen/preparer.h"
#include "runtime/pages.h"
#include "saved/model.h"

namespace fw::saving {
namespace {

using file::Feed;

// Copies the elements with `order[0]` as the outermost axis, and returns the end of the copy.
std::byte* copy_in_order(const std::byte* from, const runtime::Layout& layout,
                         std::span<const size_t> order, std::byte* to) {
  const int64_t size = size_of(layout.dtype);
  if (order.empty()) return std::copy_n(from, size, to);
  const int64_t count = layout.shape[order.front()];
  const int64_t stride = layout.strides[order.front()];
  if (order.size() == 1 && stride == 1) return std::copy_n(from, count * size, to);
  for (int64_t i = 0; i < count; ++i)
    to = copy_in_order(from + (i * stride * size), layout, order.subspan(1), to);
  return to;
}

}  // namespace

std::vector<target::Target> best_first(const std::vector<std::string>& names) {
  std::vector<target::Target> targets;
  for (const std::string& name : names) {
    target::Target found = target::find(name);
    if (std::ranges::count(targets, found.name, &target::Target::name) == 0)
      targets.push_back(std::move(found));
  }
  const std::vector<std::string> ranking = target::names();
  std::ranges::stable_sort(targets, {}, [&](const target::Target& target) {
    const std::string_view name = target.name;  // an emulated target ranks as the real one
    return std::ranges::find(ranking, name.substr(name.find(':') + 1));
  });
  return targets;
}

FileBuilder::FileBuilder(const std::string& path) : writer_(path, file::Writer::Purpose::Keeping) {}

void FileBuilder::set_inputs(const std::vector<Source>& sources, bool has_seed) {
  inputs_.clear();
  for (const Source& source : sources) {
    if (const auto* weight = std::get_if<Weight>(&source)) {
      inputs_.emplace_back(make_dense(*weight));
    } else {
      inputs_.emplace_back(Feed{Feed::Kind::Argument, std::get<uint32_t>(source)});
    }
  }
  if (has_seed) inputs_.emplace_back(Feed{Feed::Kind::Seed});
}

FileBuilder::Dense FileBuilder::make_dense(const Weight& weight) {
  const auto& [memory, layout] = weight.tensor;
  Dense dense{{.name = weight.name,
               .dtype = layout.dtype,
               .shape = {layout.shape.begin(), layout.shape.end()},
               .strides = std::vector<int64_t>(layout.shape.size()),
               .is_state = weight.is_state},
              memory,
              memory.data};
  int64_t stride = 1;
  for (size_t i = weight.order.size(); i-- > 0;) {
    const size_t axis = weight.order[i];
    dense.stored.strides.at(axis) = stride;
    stride *= std::max<int64_t>(layout.shape[axis], 1);
  }
  if (!layout.has_places_of(dense.tensor().layout)) {
    const auto copy = std::make_shared<runtime::Pages>(file::bytes_of(dense.stored));
    copy_in_order(static_cast<const std::byte*>(memory.data), layout, weight.order, copy->data());
    dense.memory = {copy->data(), copy};
  }
  return dense;
}

std::map<size_t, DType> FileBuilder::frozen_inputs() const {
  std::map<const void*, int> sharers;
  for (const Input& input : inputs_) {
    if (const auto* weight = std::get_if<Dense>(&input)) ++sharers[weight->original];
  }
  std::map<size_t, DType> dtypes;
  for (size_t number = 0; number < inputs_.size(); ++number) {
    const auto* weight = std::get_if<Dense>(&inputs_[number]);
    if (weight != nullptr && !weight->stored.is_state && sharers[weight->original] == 1)
      dtypes[number] = frozen::narrowest_dtype(weight->tensor());
  }
  return dtypes;
}

std::vector<FileBuilder::Input> FileBuilder::with_constants(
    const passes::Preparation& preparation, const std::optional<compiler::DiskCache>& cache,
    runtime::Host& host, int threads) const {
  const frozen::Preparer preparer(preparation, cache);
  std::vector<runtime::Tensor> weights;
  for (const size_t number : preparer.sources())
    weights.push_back(std::get<Dense>(inputs_.at(number)).tensor());
  const std::vector<runtime::Tensor> constants = preparer.run(weights, host, threads);

  std::vector<Input> inputs;
  for (size_t i = 0; i < constants.size(); ++i) {
    const frozen::Preparer::Constant& c = preparer.constants()[i];
    const runtime::Memory& memory = constants[i].memory;
    inputs.emplace_back(Dense{{c.name, c.dtype, c.shape, c.strides}, memory, memory.data});
  }
  for (const size_t number : preparer.kept()) inputs.push_back(inputs_.at(number));
  return inputs;
}

// State that is all zeros takes no bytes. Equal bytes are written once: those of a weight and its
// transpose, or of a weight that two entries have packed alike.
file::Range FileBuilder::write(const Dense& weight) {
  const file::Bytes bytes(static_cast<const std::byte*>(weight.memory.data),
                          file::bytes_of(weight.stored));
  const auto is_zero = [](std::byte byte) { return byte == std::byte{}; };
  if (weight.stored.is_state && std::ranges::all_of(bytes, is_zero)) return {};
  if (bytes.empty()) return {};
  const uint64_t sum = file::checksum(bytes);
  for (auto [each, end] = written_.equal_range(sum); each != end; ++each) {
    const auto& [memory, range] = each->second;
    if (range.bytes == bytes.size() && std::memcmp(memory.data, bytes.data(), bytes.size()) == 0)
      return range;
  }
  const file::Range range = writer_.add_weight(bytes);
  written_.emplace(sum, std::pair(weight.memory, range));
  return range;
}

uint32_t FileBuilder::store(const Dense& weight) {
  file::Stored stored = weight.stored;
  stored.data = write(weight);
  const auto& [name, dtype, shape, strides, data, is_state] = stored;
  const Identity identity = is_state ? Identity(weight.original, "", 0, dtype, shape, strides)
                                     : Identity(nullptr, name, data.offset, dtype, shape, strides);
  const auto [found, is_new] = numbers_.try_emplace(identity, contents_.stored.size());
  if (is_new) contents_.stored.push_back(std::move(stored));
  return found->second;
}

void FileBuilder::add_entry(file::Entry entry,
                            std::span<const compiler::Compilation* const> compilations,
                            const std::optional<compiler::DiskCache>& cache, runtime::Host& host,
                            int threads) {
  if (compilations.empty()) throw InvalidInput("a file needs at least one target");
  for (const compiler::Compilation* compilation : compilations)
    entry.programs.push_back(compilation->program);
  const auto& preparation = compilations.front()->preparation;  // the same for every target
  const std::vector<Input> inputs =
      preparation ? with_constants(*preparation, cache, host, threads) : inputs_;
  for (const Input& input : inputs) {
    allow_interruption();
    const auto* weight = std::get_if<Dense>(&input);
    entry.feeds.push_back(weight != nullptr ? Feed{Feed::Kind::Stored, store(*weight)}
                                            : std::get<Feed>(input));
  }
  contents_.entries.push_back(std::move(entry));
}

void FileBuilder::add_asset(const std::string& name, file::Bytes bytes) {
  contents_.assets[name] = writer_.add_weight(bytes);
}

void FileBuilder::finish(std::string written_by,
                         const std::map<std::string, std::string>& metadata) {
  contents_.written_by = std::move(written_by);
  contents_.metadata = {metadata.begin(), metadata.end()};
  saved::validate(contents_);
  writer_.finish(contents_);
}

}  // namespace fw::saving
