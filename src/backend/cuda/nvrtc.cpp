#include "backend/cuda/nvrtc.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/preamble.h"
#include "backend/cuda/source.h"
#include "base/format.h"
#include "base/shared_library.h"

namespace fw::backend::cuda {
namespace {

constexpr int kInvalidOption = 5;  // NVRTC_ERROR_INVALID_OPTION
constexpr std::pair kFirstWithCache(12, 9);

// As nvrtc.h declares them. Each returns 0 for success.
struct Nvrtc {
  using Program = void*;

  SharedLibrary library;
  int (*version)(int* major, int* minor) = library["nvrtcVersion"];
  int (*create)(Program*, const char* source, const char* name, int headers,
                const char* const* texts, const char* const* names) = library["nvrtcCreateProgram"];
  int (*compile)(Program, int count, const char* const* options) = library["nvrtcCompileProgram"];
  int (*log_size)(Program, size_t*) = library["nvrtcGetProgramLogSize"];
  int (*log)(Program, char*) = library["nvrtcGetProgramLog"];
  int (*cubin_size)(Program, size_t*) = library["nvrtcGetCUBINSize"];
  int (*cubin)(Program, std::byte*) = library["nvrtcGetCUBIN"];
  int (*destroy)(Program*) = library["nvrtcDestroyProgram"];
  const char* (*describe)(int result) = library["nvrtcGetErrorString"];

  void check(int result) const {
    if (result != 0) throw InternalError(fmt::format("NVRTC failed: {}", describe(result)));
  }
};

// From what ptxas reports.
std::string resources_in(const std::string& log) {
  const auto number = [&](std::string_view after) {
    const size_t end = log.find(after);
    if (end == std::string::npos) return std::string("?");
    const size_t start = log.find_last_not_of("0123456789", end - 1) + 1;
    return log.substr(start, end - start);
  };
  // For instance, that it had to serialize wgmma.
  const bool warns = log.find("Potential Performance Loss") != std::string::npos;
  return fmt::format("{} registers, {} bytes spilled{}", number(" registers"),
                     number(" bytes spill stores"), warns ? ", slower than written" : "");
}

}  // namespace

program::Code generate_code(const kernel::Function& function, const target::Gpu& gpu) {
  const Nvrtc nvrtc{{gpu.nvrtc, "NVRTC"}};
  const std::string source = preamble_of(function) + source_of(function);
  Nvrtc::Program program = nullptr;
  nvrtc.check(nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Nvrtc::Program, int (*)(Nvrtc::Program*)> owner(&program, nvrtc.destroy);

  const std::string architecture =
      fmt::format("--gpu-architecture=sm_{}{}", gpu.capability, gpu.is_sm_90a ? "a" : "");
  std::vector options = {architecture.c_str(),
                         "--std=c++17",
                         "--device-as-default-execution-space",
                         "--fmad=false",  // the kernel IR says where a product and a sum round once
                         "--diag-suppress=177,550",
                         "--ptxas-options=--verbose"};
  // On a hit in NVRTC's own cache, ptxas does not run, and reports nothing. We have a cache too.
  std::pair<int, int> release;
  nvrtc.check(nvrtc.version(&release.first, &release.second));
  if (release >= kFirstWithCache) options.push_back("--no-cache");
  const int result = nvrtc.compile(program, static_cast<int>(options.size()), options.data());

  size_t size = 0;
  nvrtc.check(nvrtc.log_size(program, &size));
  std::string log(size, '\0');
  nvrtc.check(nvrtc.log(program, log.data()));
  log.resize(std::min(log.find('\0'), log.size()));
  if (result == kInvalidOption)
    throw Unsupported(
        fmt::format("{} cannot compile for sm_{}: {}", gpu.nvrtc, gpu.capability, log));
  if (result != 0)
    throw InternalError(fmt::format("NVRTC rejects a kernel: {}\n{}", nvrtc.describe(result), log));

  program::Code code{.resources = resources_in(log)};
  nvrtc.check(nvrtc.cubin_size(program, &size));
  code.image.resize(size);
  nvrtc.check(nvrtc.cubin(program, code.image.data()));
  return code;
}

}  // namespace fw::backend::cuda
