#include "runtime/cuda/call.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "base/arithmetic.h"

namespace fw::runtime::cuda {
namespace {

using TensorMap = fw::cuda::TensorMap<int64_t>;
using Trailer = fw::cuda::Trailer<int64_t>;

template <typename T>
constexpr size_t kWords = sizeof(T) / sizeof(uint64_t);

template <typename T>
void append(std::vector<uint64_t>& words, const T& record) {
  for (const uint64_t word : std::bit_cast<std::array<uint64_t, kWords<T>>>(record))
    words.push_back(word);
}

// Removes it from the end of the sizes.
template <typename T>
T take_last(std::span<const int64_t>& sizes) {
  T record{};
  std::memcpy(&record, sizes.last(kWords<T>).data(), sizeof record);
  sizes = sizes.first(sizes.size() - kWords<T>);
  return record;
}

void require_small(int64_t count) {
  if (count > INT32_MAX) throw Unsupported("a tensor is too large for one CUDA kernel");
}

EncodedMap encode(const TensorMap& map, void* const* buffers) {
  constexpr int kPromoteTo128Bytes = 2;  // CU_TENSOR_MAP_L2_PROMOTION_L2_128B
  std::ranges::for_each(map.extents, require_small);
  const auto log2 = [](int64_t n) { return std::countr_zero<uint64_t>(n); };
  const int type = map.element_bytes == 8 ? 4 : log2(map.element_bytes);  // an unsigned integer
  const std::array<unsigned, fw::cuda::kMapRank> box = {
      static_cast<unsigned>(map.box_bytes / map.element_bytes), static_cast<unsigned>(map.box_rows),
      1, 1};
  const std::array<unsigned, fw::cuda::kMapRank> steps = {1, 1, 1, 1};
  EncodedMap encoded;
  check(driver().encode_map(&encoded, type, fw::cuda::kMapRank,
                            static_cast<char*>(buffers[map.buffer]) + map.start, map.extents.data(),
                            map.strides.data(), box.data(), steps.data(), 0,
                            log2(map.box_bytes / 16), kPromoteTo128Bytes, 0),
        "describe a tensor");
  return encoded;
}

}  // namespace

KernelCall::KernelCall(const Job& job, Object function, int shared_bytes, fw::cuda::Header header)
    : job_(&job), function_(function), shared_bytes_(shared_bytes), header_(header) {
  require_small(job.tasks);
}

Trailer KernelCall::trailer() const {
  std::span sizes(job_->sizes, job_->source->sizes.size());
  return take_last<Trailer>(sizes);
}

bool KernelCall::note_addresses(std::vector<uint64_t>& record) const {
  const std::span buffers(job_->buffers, job_->source->buffers.size());
  record.resize(buffers.size() + 1);
  bool differs = false;
  for (size_t i = 0; i < record.size(); ++i) {
    const auto address = std::bit_cast<uint64_t>(i < buffers.size() ? buffers[i] : header_.fault);
    differs |= std::exchange(record[i], address) != address;
  }
  return differs;
}

KernelNode KernelCall::node() {
  std::span sizes(job_->sizes, job_->source->sizes.size());
  const Trailer trailer = take_last<Trailer>(sizes);
  std::vector<TensorMap> maps(trailer.tensor_maps);
  for (size_t i = maps.size(); i-- > 0;) maps[i] = take_last<TensorMap>(sizes);

  parameter_.clear();
  for (const TensorMap& map : maps) append(parameter_, encode(map, job_->buffers));
  append(parameter_, header_);
  for (void* buffer : std::span(job_->buffers, job_->source->buffers.size()))
    append(parameter_, buffer);
  parameter_.insert(parameter_.end(), sizes.begin(), sizes.end());
  parameter_.resize(round_up(std::ssize(parameter_), alignof(EncodedMap) / sizeof(uint64_t)));
  parameter_address_ = parameter_.data();
  return {function_,
          {static_cast<unsigned>(job_->tasks), 1, 1},
          {static_cast<unsigned>(trailer.threads), 1, 1},
          static_cast<unsigned>(shared_bytes_),
          &parameter_address_};
}

void KernelCall::launch(Object stream) {
  const KernelNode own = node();
  const LaunchAttribute early{kStartsEarly, {1}};
  const LaunchConfiguration configuration{
      {own.blocks[0], 1, 1},   {own.threads[0], 1, 1}, own.shared_bytes, stream, &early,
      starts_early() ? 1U : 0U};
  check(driver().launch(&configuration, function_, own.parameters, nullptr), "launch a kernel");
}

}  // namespace fw::runtime::cuda
