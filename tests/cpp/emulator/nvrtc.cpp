// NVRTC's functions, on top of the host's compiler. A "cubin" is a shared library.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

#include "temporary.h"

namespace {

using fw::emulator::TemporaryFile;

struct Program {
  std::string source;
  std::string log;
  std::string library;
};

constexpr const char* kEpilogue = R"(
extern "C" void emulated_entry(const void* parameter) {
  Arguments given;
  memcpy(&given, parameter, sizeof given);
  kernel(given);
}
extern "C" const unsigned long emulated_parameter_bytes = sizeof(Arguments);
)";

std::string contents_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

std::string own_path() {
  Dl_info info;
  dladdr(reinterpret_cast<void*>(&own_path), &info);
  return info.dli_fname;
}

constexpr const char* kDeviceHeader = FW_SOURCE_DIR "/tests/cpp/emulator/device.h";
constexpr const char* kCommand =
    "'" FW_HOST_COMPILER
    "' -std=c++20 -w -pipe -shared -fPIC -nostdlib -ffp-contract=off"
    " -Wl,--no-as-needed -fno-exceptions -fno-asynchronous-unwind-tables -DFW_EMULATED_KERNEL"
    " -fsanitize=alignment -fsanitize-undefined-trap-on-error";

// Compiled kernels stay in FUSEWRIGHT_TEST_CACHE, or else in the build folder, under a hash of all
// that goes into them.
std::filesystem::path cache_path(const std::string& source) {
  static const std::string setting = kCommand + contents_of(kDeviceHeader) +
                                     contents_of(FW_SOURCE_DIR "/include/fusewright/kernel_abi.h");
  const char* shared = std::getenv("FUSEWRIGHT_TEST_CACHE");
  const std::filesystem::path folder = shared != nullptr && *shared != '\0'
                                           ? std::filesystem::path(shared) / "cuda"
                                           : FW_KERNEL_CACHE;
  return folder / std::to_string(std::hash<std::string>()(setting + source));
}

bool compile(const std::string& text, const std::filesystem::path& library, std::string& messages) {
  create_directories(library.parent_path());
  const std::string partial = library.string() + "." + std::to_string(gettid());
  const TemporaryFile source(text);
  const TemporaryFile log;
  std::ostringstream command;
  command << kCommand << " -I'" FW_SOURCE_DIR "/include' -include '" << kDeviceHeader << "' -o '"
          << partial << "' '" << own_path() << "' -xc++ '" << source.path << "' 2>'" << log.path
          << "'";
  const int status = std::system(command.str().c_str());  // NOLINT(bugprone-command-processor)
  messages = contents_of(log.path);
  if (status == 0) std::filesystem::rename(partial, library);
  return status == 0;
}

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(int /*result*/) { return "the host's compiler failed"; }

int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return 0;
}

int nvrtcCreateProgram(Program** program, const char* source, const char* /*name*/, int /*count*/,
                       const char* const* /*headers*/, const char* const* /*names*/) {
  *program = new Program{source};
  return 0;
}

int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

// As in NVRTC 12.9 and later, ptxas reports nothing of a kernel that was in the cache.
int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  const std::span given(options, count);
  const bool is_hopper =
      std::ranges::count(given, std::string_view("--gpu-architecture=sm_90a")) > 0;
  const std::string source =
      program->source + kEpilogue + (is_hopper ? "extern \"C\" void emulated_hopper() {}" : "");
  const std::filesystem::path cached = cache_path(source);
  const bool is_hit = exists(cached);
  if (!is_hit && !compile(source, cached, program->log)) return 6;  // NVRTC_ERROR_COMPILATION
  if (!is_hit || std::ranges::count(given, std::string_view("--no-cache")) > 0)
    program->log = "0 bytes spill stores\nUsed 1 registers";
  program->library = contents_of(cached);
  return 0;
}

int nvrtcGetProgramLogSize(const Program* program, size_t* size) {
  *size = program->log.size() + 1;
  return 0;
}

int nvrtcGetProgramLog(const Program* program, char* log) {
  std::copy_n(program->log.c_str(), program->log.size() + 1, log);
  return 0;
}

int nvrtcGetCUBINSize(const Program* program, size_t* size) {
  *size = program->library.size();
  return 0;
}

int nvrtcGetCUBIN(const Program* program, char* cubin) {
  std::ranges::copy(program->library, cubin);
  return 0;
}
}
