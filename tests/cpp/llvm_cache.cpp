// Keeps LLVM's machine code on disk between runs of the tests, which otherwise spend most of their
// time on kernels that have not changed. It is off unless FUSEWRIGHT_TEST_CACHE names a folder.
//
// The linker's --wrap puts it in front of backend::generate_code, so the product knows nothing of
// it. The key is the LLVM IR, the CPU, and FW_BACKEND_DIGEST: LLVM's version, the back end's source
// and the flags that it was built with.
#include <llvm/ADT/StringExtras.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/BLAKE3.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "backend/cpu/codegen.h"
#include "backend/cpu/translate.h"

namespace fw::test {

program::Code generate_uncached(const kernel::Function& function,
                                const target::InstructionSet& instructions) __asm__(FW_REAL);
program::Code generate_cached(const kernel::Function& function,
                              const target::InstructionSet& instructions) __asm__(FW_WRAP);

namespace {

std::string key_of(const kernel::Function& function, const target::InstructionSet& instructions) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module("kernel", context);
  backend::translate(function, module);
  llvm::SmallVector<char, 0> bitcode;
  llvm::BitcodeWriter writer(bitcode);
  writer.writeModule(module);
  writer.writeStrtab();

  llvm::BLAKE3 hash;
  hash.update(FW_BACKEND_DIGEST " " + instructions.cpu + " " + instructions.extension + " ");
  hash.update(llvm::StringRef(bitcode.data(), bitcode.size()));
  return llvm::toHex(hash.final<16>());
}

// An entry is the offset of the entry point, and then the image.
std::optional<program::Code> read_entry(const std::filesystem::path& path) {
  program::Code code;
  std::error_code error;
  const size_t size = file_size(path, error);
  if (error || size <= sizeof code.entry) return std::nullopt;
  code.image.resize(size - sizeof code.entry);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&code.entry), sizeof code.entry);
  file.read(reinterpret_cast<char*>(code.image.data()), std::ssize(code.image));
  if (!file) return std::nullopt;
  return code;
}

// Atomically, since processes share the folder. If it fails, the next run compiles again.
void write_entry(const std::filesystem::path& path, const program::Code& code) {
  [[maybe_unused]] const auto& [image, entry, only_for_a_gpu] = code;  // stops at a new field
  std::error_code ignored;
  create_directories(path.parent_path(), ignored);
  const std::string partial = path.string() + "." + std::to_string(gettid());
  std::ofstream file(partial, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&entry), sizeof entry);
  file.write(reinterpret_cast<const char*>(image.data()), std::ssize(image));
  file.close();
  if (file) std::filesystem::rename(partial, path, ignored);
}

}  // namespace

program::Code generate_cached(const kernel::Function& function,
                              const target::InstructionSet& instructions) {
  const char* folder = std::getenv("FUSEWRIGHT_TEST_CACHE");
  if (folder == nullptr || *folder == '\0') return generate_uncached(function, instructions);
  const auto path = std::filesystem::path(folder) / "llvm" / key_of(function, instructions);
  if (std::optional<program::Code> known = read_entry(path)) return *std::move(known);
  program::Code code = generate_uncached(function, instructions);
  write_entry(path, code);
  return code;
}

}  // namespace fw::test
