// A kernel refers only to its own constants, and only relative to the program counter. So it can
// be laid out once, at address 0, and the runtime never has to relocate it.
#include "backend/cpu/link.h"

#include <llvm/ExecutionEngine/JITLink/ELF.h>
#include <llvm/ExecutionEngine/JITLink/JITLink.h>
#include <llvm/ExecutionEngine/JITLink/aarch64.h>
#include <llvm/ExecutionEngine/JITLink/x86_64.h>

#include <algorithm>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"

namespace fw::backend {
namespace {

namespace jit = llvm::jitlink;

void require(llvm::Error error) {
  if (error) throw InternalError("linking a kernel: " + llvm::toString(std::move(error)));
}

// Gives each block an address, and returns the blocks.
std::vector<jit::Block*> lay_out(jit::LinkGraph& graph) {
  std::vector<jit::Block*> blocks;
  for (jit::Section& section : graph.sections()) {
    if (section.getMemLifetime() == llvm::orc::MemLifetime::NoAlloc) continue;
    blocks.insert(blocks.end(), section.blocks().begin(), section.blocks().end());
  }
  uint64_t end = 0;
  for (jit::Block* block : blocks) {
    block->setAddress(llvm::orc::ExecutorAddr(jit::alignToBlock(end, *block)));
    end = block->getAddress().getValue() + block->getSize();
  }
  return blocks;
}

void resolve_references(jit::LinkGraph& graph, jit::Block& block) {
  std::ignore = block.getMutableContent(graph);  // copies it out of the object file
  for (const jit::Edge& edge : block.edges()) {
    require(graph.getTargetTriple().isX86() ? jit::x86_64::applyFixup(graph, block, edge, nullptr)
                                            : jit::aarch64::applyFixup(graph, block, edge));
  }
}

}  // namespace

program::Code link(std::string_view object, std::string_view entry) {
  auto parsed = jit::createLinkGraphFromELFObject(llvm::MemoryBufferRef(object, "kernel"));
  require(parsed.takeError());
  jit::LinkGraph& graph = **parsed;
  if (const auto imports = graph.external_symbols(); !imports.empty()) {
    throw InternalError("a kernel imports the symbol " + (*imports.begin())->getName().str());
  }

  program::Code code;
  for (jit::Block* block : lay_out(graph)) {
    resolve_references(graph, *block);
    const uint64_t start = block->getAddress().getValue();
    code.image.resize(start + block->getSize());
    std::ranges::copy(std::as_bytes(std::span(block->getContent())), code.image.data() + start);
  }
  for (const jit::Symbol* symbol : graph.defined_symbols()) {
    if (symbol->getName() == llvm::StringRef(entry)) code.entry = symbol->getAddress().getValue();
  }
  return code;
}

}  // namespace fw::backend
