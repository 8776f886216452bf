// Only LLVM's code generator runs, not its optimizer: the kernel IR is already vectorized,
// unrolled and hoisted, and the optimizer would double the time to compile.
#include "backend/cpu/codegen.h"

#include <llvm-c/Target.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>

#include <array>
#include <memory>
#include <mutex>
#include <string>

#include "backend/cpu/link.h"
#include "backend/cpu/translate.h"
#include "base/error.h"

namespace fw::backend {
namespace {

void initialize_llvm() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  // To shorten chains, this pass would split vpdpwssd and regroup a register tile's integer sums,
  // which then spill. LLVM is linked in privately, so no other user of it sees the option.
  const std::array options = {"fusewright", "-x86-machine-combiner=false"};
  llvm::cl::ParseCommandLineOptions(options.size(), options.data());
}

std::unique_ptr<llvm::TargetMachine> make_machine(const target::InstructionSet& instructions) {
  static std::once_flag initialized;
  std::call_once(initialized, initialize_llvm);

  const bool x86 = instructions.architecture == target::Architecture::X86_64;
  const std::string triple = x86 ? "x86_64-unknown-linux-gnu" : "aarch64-unknown-linux-gnu";
  std::string problem;
  const llvm::Target* architecture = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (architecture == nullptr) throw InternalError("LLVM: " + problem);
  return std::unique_ptr<llvm::TargetMachine>(architecture->createTargetMachine(
      triple, instructions.cpu, instructions.extension, llvm::TargetOptions(), llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

}  // namespace

program::Code generate_code(const kernel::Function& function,
                            const target::InstructionSet& instructions) {
  const auto machine = make_machine(instructions);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module("kernel", context);
  module.setTargetTriple(machine->getTargetTriple().str());
  module.setDataLayout(machine->createDataLayout());
  translate(function, module);

  // Verified here, because the code generator would abort the process instead.
  std::string problem;
  if (llvm::raw_string_ostream stream(problem); llvm::verifyModule(module, &stream)) {
    throw InternalError("a kernel became invalid LLVM IR: " + problem);
  }

  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile)) {
    throw InternalError("LLVM cannot write object files for " + instructions.cpu);
  }
  passes.run(module);
  return link({object.data(), object.size()}, kEntryName);
}

}  // namespace fw::backend
