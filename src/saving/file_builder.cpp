#include "saving/file_builder.h"

#include <algorithm>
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

// State that is all zeros takes no bytes. Views of the same memory, such as a weight and its
// transpose, share theirs.
file::Stored FileBuilder::store(const Dense& weight) {
  file::Stored stored = weight.stored;
  const file::Bytes bytes(static_cast<const std::byte*>(weight.memory.data),
                          file::bytes_of(stored));
  const auto is_zero = [](std::byte byte) { return byte == std::byte{}; };
  if (stored.is_state && std::ranges::all_of(bytes, is_zero)) return stored;
  const auto [entry, is_new] = written_.try_emplace({bytes.data(), bytes.size()});
  if (is_new) entry->second = writer_.add_weight(bytes);
  stored.data = entry->second;
  return stored;
}

void FileBuilder::finish(file::Contents contents,
                         std::span<const compiler::Compilation* const> compilations,
                         const std::optional<compiler::DiskCache>& cache, runtime::Host& host,
                         int threads) {
  if (compilations.empty()) throw InvalidInput("a file needs at least one target");
  for (const compiler::Compilation* compilation : compilations)
    contents.programs.push_back(compilation->program);
  const auto& preparation = compilations.front()->preparation;  // the same for every target
  const std::vector<Input> inputs =
      preparation ? with_constants(*preparation, cache, host, threads) : inputs_;
  for (const Input& input : inputs) {
    if (const auto* weight = std::get_if<Dense>(&input)) {
      allow_interruption();
      contents.feeds.push_back({Feed::Kind::Stored, static_cast<uint32_t>(contents.stored.size())});
      contents.stored.push_back(store(*weight));
    } else {
      contents.feeds.push_back(std::get<Feed>(input));
    }
  }
  saved::validate(contents);
  writer_.finish(contents);
}

}  // namespace fw::saving
