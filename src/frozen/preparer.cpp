#include "frozen/preparer.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "compiler/compiler.h"
#include "runtime/pages.h"

namespace fw::frozen {
namespace {

constexpr size_t kAlignment = 64;  // a cache line

std::vector<int64_t> evaluated(const std::vector<sym::Expr>& sizes) {
  std::vector<int64_t> values;
  values.reserve(sizes.size());
  for (const sym::Expr size : sizes) values.push_back(sym::evaluate(size, {}));
  return values;
}

std::shared_ptr<runtime::Pages> allocate(size_t bytes) {
  try {
    return std::make_shared<runtime::Pages>(std::max<size_t>(bytes, 1));
  } catch (const OutOfMemory&) {
    throw OutOfMemory(fmt::format("cannot allocate {} bytes for frozen weights", bytes));
  }
}

}  // namespace

Preparer::Preparer(const passes::Preparation& preparation, std::optional<compiler::DiskCache> cache)
    : sources_(preparation.sources),
      kept_(preparation.kept),
      executable_(compiler::compile(preparation.graph, {.cache = std::move(cache)}).program) {
  for (const auto& [name, type] : preparation.constants) {
    constants_.push_back({name, type.dtype, evaluated(type.shape),
                          evaluated(graph::contiguous_strides(type.shape)), bytes_});
    bytes_ += sym::evaluate(type.elements() * size_of(type.dtype), {});
    bytes_ += -bytes_ % kAlignment;
  }
}

std::vector<runtime::Tensor> Preparer::run(std::span<const runtime::Tensor> weights,
                                           runtime::Host& host, int threads) const {
  const auto pages = allocate(bytes_);
  std::vector<runtime::Tensor> inputs(weights.begin(), weights.end());
  for (const Constant& c : constants_)
    inputs.push_back({{pages->data() + c.offset, pages}, {c.dtype, c.shape, c.strides}});
  static_cast<void>(executable_.run({inputs}, host, threads, nullptr));
  return {inputs.begin() + std::ssize(weights), inputs.end()};
}

}  // namespace fw::frozen
