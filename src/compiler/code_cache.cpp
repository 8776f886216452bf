#include "compiler/code_cache.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "backend/cpu/codegen.h"
#include "backend/cuda/nvrtc.h"
#include "base/interruption.h"
#include "base/lru_cache.h"

namespace fw::compiler {
namespace {

using SharedCode = std::shared_ptr<const program::Code>;

constexpr size_t kMostThreads = 8;

class Cache {
 public:
  using Key = std::pair<std::string, kernel::Function>;  // the device first

  SharedCode find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    return entries_.find(key).value_or(nullptr);
  }

  void insert(Key key, SharedCode code) {
    const std::scoped_lock lock(mutex_);
    entries_.insert(std::move(key), std::move(code));
  }

 private:
  struct Hash {
    size_t operator()(const Key& key) const {
      size_t hash = 0;
      for (const kernel::Instruction& instruction : key.second.instructions)
        hash = (hash * 31 + static_cast<size_t>(instruction.op)) * 31 + instruction.immediate;
      return hash;
    }
  };

  std::mutex mutex_;
  LruCache<Key, SharedCode, Hash> entries_{kMostRememberedKernels};
};

// The extensions are all for narrow numbers, so a saved file's targets share most other kernels.
bool gains_from_extensions(const kernel::Function& function) {
  return std::ranges::any_of(function.instructions, [](const kernel::Instruction& instruction) {
    using enum kernel::Op;
    const auto [op, dtype] = std::pair(instruction.op, instruction.type.dtype);
    const bool is_dot = op == DotPairs || op == DotMixed || op == DotBytes || op == DotFloats;
    return is_dot || op == MatrixClaim || (dtype != DType::Bool && size_of(dtype) == 1);
  });
}

}  // namespace

GeneratedCode code_for(std::span<const kernel::Function* const> functions,
                       const target::Target& target) {
  static auto* const cache = new Cache;  // never destroyed: a thread may outlive main
  GeneratedCode result{std::vector<SharedCode>(functions.size())};
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> hits = 0;
  const auto find_or_generate = [&](const kernel::Function& function) -> SharedCode {
    target::InstructionSet instructions = target.instructions;
    if (!gains_from_extensions(function)) instructions.extension.clear();
    Cache::Key key(
        target.gpu ? target.name + target.gpu->nvrtc : instructions.cpu + instructions.extension,
        function);
    if (SharedCode known = cache->find(key)) {
      ++hits;
      return known;
    }
    auto code = std::make_shared<program::Code>(
        target.gpu ? backend::cuda::generate_code(function, *target.gpu)
                   : backend::generate_code(function, instructions));
    cache->insert(std::move(key), code);
    return code;
  };
  const auto work = [&] {
    try {
      for (size_t i = next++; i < functions.size(); i = next++) {
        allow_interruption();
        result.code[i] = find_or_generate(*functions[i]);
      }
    } catch (...) {
      next = functions.size();  // the exception waits for the other threads
      throw;
    }
  };

  const size_t threads =
      std::min({functions.size(), kMostThreads, size_t{std::thread::hardware_concurrency()}});
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < threads; ++i) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (auto& helper : helpers) helper.get();
  result.cache_hits = hits;
  return result;
}

}  // namespace fw::compiler
