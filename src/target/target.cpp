#include "target/target.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/cpu.h"
#include "base/cuda.h"
#include "base/error.h"
#include "base/format.h"

namespace fw::target {
namespace {

constexpr int64_t kKiB = 1024;

// Each row of a tile may need a general register for its address.
constexpr int kMostRows = 8;

constexpr std::string_view kEmulated = "emulated:";

constexpr const char* kVnni = "+avx512vnni";
constexpr const char* kVbmi = "+avx512vnni,+avx512vbmi";
constexpr const char* kBf16 = "+avx512vnni,+avx512vbmi,+avx512bf16";
constexpr const char* kAmx = "+avx512vnni,+avx512vbmi,+amx-bf16,+amx-int8";

// Best first. The caches are typical of such CPUs, and the system is never asked for the real ones:
// their sizes set the order of a matmul's additions, and differ between the cores of a hybrid CPU.
const std::vector<Target>& all_targets() {
  using enum Architecture;
  using enum IntegerDot;
  // clang-format off
  static const std::vector<Target> targets = {
      //                                     f16    round  FMA                            bf16   lookup   vector: bytes, count; line, L1, L2
      {"avx512-amx",  {X86_64,  "x86-64-v4", true,  true,  true,  MixedBytes, kAmx,       false, true},   64, 32, 64, 48 * kKiB, 2048 * kKiB, true},
      {"avx512-bf16", {X86_64,  "x86-64-v4", true,  true,  true,  MixedBytes, kBf16,      true,  true},   64, 32, 64, 32 * kKiB, 1024 * kKiB},
      {"avx512-vbmi", {X86_64,  "x86-64-v4", true,  true,  true,  MixedBytes, kVbmi,      false, true},   64, 32, 64, 32 * kKiB, 1024 * kKiB},
      {"avx512-vnni", {X86_64,  "x86-64-v4", true,  true,  true,  MixedBytes, kVnni},                     64, 32, 64, 32 * kKiB, 1024 * kKiB},
      {"avx512",      {X86_64,  "x86-64-v4", true,  true,  true,  Pairs},                                 64, 32, 64, 32 * kKiB, 1024 * kKiB},
      {"avx2-vnni",   {X86_64,  "x86-64-v3", true,  true,  true,  MixedBytes, "+avxvnni"},                32, 16, 64, 32 * kKiB, 1024 * kKiB},
      {"avx2",        {X86_64,  "x86-64-v3", true,  true,  true,  Pairs},                                 32, 16, 64, 32 * kKiB, 512 * kKiB},
      {"x86-64",      {X86_64,  "x86-64",    false, false, false, Pairs},                                 16, 16, 64, 32 * kKiB, 256 * kKiB},
      {"neon-dot",    {AArch64, "generic",   true,  true,  true,  Bytes,      "+dotprod"},                16, 32, 64, 32 * kKiB, 256 * kKiB},
      {"neon",        {AArch64, "generic",   true,  true,  true,  None},                                  16, 32, 64, 32 * kKiB, 256 * kKiB},
  };
  // clang-format on
  return targets;
}

// The sums leave room for one row's vectors, a broadcast and, without FMA, a product.
Tile tile_of(const Target& target, int vectors) {
  const int spare = vectors + (target.instructions.fused_multiply_add ? 1 : 2);
  return {std::min((target.vector_registers - spare) / vectors, kMostRows), vectors};
}

Target host() {
  const auto best = std::ranges::find_if(all_targets(), runs_on_host);
  if (best == all_targets().end()) throw Unsupported("fusewright runs on x86-64 and AArch64 only");
  return *best;
}

Target emulated(Target target) {
  const InstructionSet real = host().instructions;
  InstructionSet& set = target.instructions;
  set.architecture = real.architecture;
  set.cpu = real.cpu;
  set.extension.clear();
  set.float16_conversion &= real.float16_conversion;
  set.rounding &= real.rounding;
  set.fused_multiply_add &= real.fused_multiply_add;
  set.is_emulated = true;
  target.name.insert(0, kEmulated);
  return target;
}

// Null unless it is the name of one with asynchronous copies. The largest of each generation has
// that many multiprocessors, which only decides how finely work is cut.
std::optional<Target> find_gpu(std::string_view name) {
  const std::string prefix = fmt::format("{}:sm_", cuda::kTargetPrefix);
  if (!name.starts_with(prefix)) return std::nullopt;
  int capability = 0;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), capability);
  const bool is_sm_90a = name == prefix + "90a";
  if (capability < 80 || (name != prefix + std::to_string(capability) && !is_sm_90a))
    return std::nullopt;
  return Target{.name = std::string(name),
                .has_matrix_unit = true,
                .gpu = Gpu{capability, capability < 90 ? 108 : 132, {}, is_sm_90a}};
}

}  // namespace

std::vector<std::string> InstructionSet::features() const {
  std::vector<std::string> all = {architecture == Architecture::X86_64 ? cpu : "aarch64"};
  std::istringstream extensions(extension);
  for (std::string each; getline(extensions, each, ',');) all.push_back(each.substr(1));
  if (bfloat16_dot && !is_emulated) all.emplace_back("amd");
  return all;
}

int Target::lanes(DType dtype) const {
  // Narrow integers share the lanes of the 32-bit values that they are usually mixed with.
  return vector_bytes / static_cast<int>(std::max<int64_t>(size_of(dtype), 4));
}

bool Target::gains_from_streaming() const {
  return vector_bytes == 32 || instructions.bfloat16_dot;
}

// At least 16 float32 lanes a row.
Tile Target::tile() const {
  return tile_of(*this, vector_registers == 32 && vector_bytes == 16 ? 4 : 2);
}

Tile Target::broad_tile() const { return tile_of(*this, vector_registers / 8); }

Tile Target::wide_tile() const { return tile_of(*this, std::max(tile().vectors, 3)); }

std::vector<std::string> names() {
  std::vector<std::string> result;
  for (const Target& target : all_targets()) result.push_back(target.name);
  return result;
}

Target find(std::string_view name) {
  if (name == "host") return host();
  if (auto gpu = find_gpu(name)) return *std::move(gpu);
  const bool emulates = name.starts_with(kEmulated);
  const auto found =
      std::ranges::find(all_targets(), name.substr(emulates ? kEmulated.size() : 0), &Target::name);
  if (found == all_targets().end()) {
    throw InvalidInput(
        fmt::format("unknown target '{}'; the known ones are host, {}, and cuda:sm_80 or later",
                    name, fmt::join(names(), ", ")));
  }
  return emulates ? emulated(*found) : *found;
}

std::vector<Target> with_lesser(std::string_view name) {
  const Target own = find(name);
  std::vector<Target> found;
  for (const Target& target : all_targets()) {
    if (target.instructions.architecture != own.instructions.architecture) continue;
    if (name == "host" || target.name == own.name || !found.empty()) found.push_back(target);
  }
  return found.empty() ? std::vector{own} : found;
}

bool runs_on_host(const Target& target) {
  return !target.gpu && cpu_has_all(target.instructions.features());
}

}  // namespace fw::target
