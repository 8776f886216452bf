#include "backend/cpu/translate.h"

#include <fusewright/kernel_abi.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/Triple.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <ranges>
#include <vector>

#include "base/error.h"
#include "kernel/matrices.h"
#include "kernel/value.h"

namespace fw::backend {
namespace {

using kernel::Id;
using kernel::Instruction;
using kernel::Op;
using Binary = llvm::Instruction::BinaryOps;
using Predicate = llvm::CmpInst::Predicate;

constexpr std::array<llvm::Intrinsic::ID, 4> kMatrixBytes = {
    llvm::Intrinsic::x86_tdpbuud, llvm::Intrinsic::x86_tdpbusd, llvm::Intrinsic::x86_tdpbsud,
    llvm::Intrinsic::x86_tdpbssd};

// LLVM tells floats, signed and unsigned integers apart by opcode, not by type.
template <typename T>
T by_dtype(DType dtype, T for_float, T for_signed, T for_unsigned) {
  if (is_float(dtype)) return for_float;
  return is_signed(dtype) ? for_signed : for_unsigned;
}

class Translator {
 public:
  Translator(const kernel::Function& source, llvm::Module& module)
      : source_(source), ir_(module.getContext()), values_(source.instructions.size()) {
    auto* signature =
        llvm::FunctionType::get(ir_.getInt32Ty(), {ir_.getPtrTy(), ir_.getInt64Ty()}, false);
    function_ = llvm::Function::Create(signature, llvm::Function::ExternalLinkage,
                                       llvm::StringRef(kEntryName), module);
    function_->setDoesNotThrow();
    function_->addFnAttr("no-builtins");
    function_->addFnAttr("prefer-vector-width", "512");
  }

  void run() {
    ir_.SetInsertPoint(new_block());
    emit_block(source_.body);
    ir_.CreateRet(ir_.getInt32(0));
    llvm::DominatorTree dominators(*function_);
    llvm::PromoteMemToReg(variables_, dominators);
  }

 private:
  llvm::BasicBlock* new_block() {
    return llvm::BasicBlock::Create(ir_.getContext(), "", function_);
  }

  llvm::Type* element_type(DType dtype) {
    if (dtype == kernel::kAddress) return ir_.getPtrTy();
    if (dtype == DType::Bool) return ir_.getInt1Ty();
    if (dtype == DType::F16) return ir_.getHalfTy();
    if (dtype == DType::F32) return ir_.getFloatTy();
    if (dtype == DType::F64) return ir_.getDoubleTy();
    return ir_.getIntNTy(8 * size_of(dtype));
  }

  llvm::Type* type_of(kernel::Type type) {
    llvm::Type* element = element_type(type.dtype);
    return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
  }

  kernel::Type operand_type(const Instruction& instruction, size_t number) const {
    return source_.instructions[instruction.operands[number]].type;
  }

  llvm::Value* load_at(llvm::Type* type, llvm::Value* base, size_t bytes) {
    return ir_.CreateLoad(type, ir_.CreatePtrAdd(base, ir_.getInt64(bytes)));
  }

  llvm::Value* call_field(size_t offset) {
    return load_at(ir_.getPtrTy(), function_->getArg(0), offset);
  }

  void emit_block(const std::vector<Id>& block) {
    for (const Id id : block) values_[id] = emit(id);
  }

  llvm::Value* emit(Id id) {
    const Instruction& instruction = source_.instructions[id];
    std::vector<llvm::Value*> x;
    x.reserve(instruction.operands.size());
    for (const Id operand : instruction.operands) x.push_back(values_[operand]);
    llvm::Type* type = type_of(instruction.type);
    const int64_t immediate = instruction.immediate;
    const DType dtype = x.empty() ? instruction.type.dtype : operand_type(instruction, 0).dtype;

    const auto intrinsic = [&](llvm::Intrinsic::ID name) {
      return ir_.CreateIntrinsic(name, {type}, x);
    };
    const auto binary = [&](Binary for_float, Binary for_signed, Binary for_unsigned) {
      return ir_.CreateBinOp(by_dtype(dtype, for_float, for_signed, for_unsigned), x[0], x[1]);
    };
    const auto compare = [&](Predicate for_float, Predicate for_signed, Predicate for_unsigned) {
      return ir_.CreateCmp(by_dtype(dtype, for_float, for_signed, for_unsigned), x[0], x[1]);
    };
    const auto on_matrices = [&](llvm::Intrinsic::ID name) {
      for (const int matrix : instruction.picks | std::views::reverse)
        x.insert(x.begin(), ir_.getInt8(matrix));
      return ir_.CreateIntrinsic(name, {}, x);
    };

    using enum llvm::Instruction::BinaryOps;
    using enum llvm::CmpInst::Predicate;
    switch (instruction.op) {
      case Op::Constant: return emit_constant(type, immediate);
      case Op::Buffer:
        return load_at(type, call_field(offsetof(fw_kernel_call, buffers)), 8 * immediate);
      case Op::Size:
        return load_at(type, call_field(offsetof(fw_kernel_call, sizes)), 8 * immediate);
      case Op::Scratch: return call_field(offsetof(fw_kernel_call, scratch));
      case Op::Task: return function_->getArg(1);

      case Op::Ramp: return ir_.CreateStepVector(type);
      case Op::Splat: return ir_.CreateVectorSplat(instruction.type.lanes, x[0]);
      case Op::Join: return join(type, x);
      case Op::Shuffle: return emit_shuffle(x[0], x[1], instruction.picks);

      case Op::Lookup: return emit_lookup(x[0], instruction.picks);
      case Op::Neg: return ir_.CreateFNeg(x[0]);
      case Op::Abs: return intrinsic(llvm::Intrinsic::fabs);
      case Op::Sqrt: return intrinsic(llvm::Intrinsic::sqrt);
      case Op::Floor: return intrinsic(llvm::Intrinsic::floor);
      case Op::Ceil: return intrinsic(llvm::Intrinsic::ceil);
      case Op::Trunc: return intrinsic(llvm::Intrinsic::trunc);
      case Op::Round: return intrinsic(llvm::Intrinsic::roundeven);
      case Op::MulAdd: return intrinsic(llvm::Intrinsic::fmuladd);
      case Op::DotPairs:
      case Op::DotMixed:
      case Op::DotHalves:
      case Op::DotFloats:
      case Op::DotBytes: return emit_dot(instruction, x[0], x[1], x[2]);
      case Op::Add: return binary(FAdd, Add, Add);
      case Op::Sub: return binary(FSub, Sub, Sub);
      case Op::Mul: return binary(FMul, Mul, Mul);
      case Op::Div: return binary(FDiv, SDiv, UDiv);
      case Op::Rem: return binary(FRem, SRem, URem);
      case Op::And: return ir_.CreateAnd(x[0], x[1]);
      case Op::Or: return ir_.CreateOr(x[0], x[1]);
      case Op::Xor: return ir_.CreateXor(x[0], x[1]);
      case Op::Shl: return ir_.CreateShl(x[0], x[1]);
      case Op::Shr: return ir_.CreateBinOp(is_signed(dtype) ? AShr : LShr, x[0], x[1]);
      case Op::Equal: return compare(FCMP_OEQ, ICMP_EQ, ICMP_EQ);
      case Op::NotEqual: return compare(FCMP_UNE, ICMP_NE, ICMP_NE);
      case Op::Less: return compare(FCMP_OLT, ICMP_SLT, ICMP_ULT);
      case Op::LessEqual: return compare(FCMP_OLE, ICMP_SLE, ICMP_ULE);
      case Op::Select: return ir_.CreateSelect(x[0], x[1], x[2]);
      case Op::Convert: return emit_convert(x[0], dtype, instruction.type);
      case Op::Bitcast: return ir_.CreateBitCast(x[0], type);
      case Op::Any: return ir_.CreateOrReduce(x[0]);
      case Op::Count: return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, bits_of(x[0]));
      case Op::Compress: return emit_compress(x[0], x[1]);
      case Op::Library: return emit_library_call(immediate, x, instruction.type);
      case Op::Advance:
        return ir_.CreateGEP(llvm::ArrayType::get(ir_.getInt8Ty(), immediate), x[0], x[1]);

      case Op::Load: return emit_load(type, x[0], x.size() > 1 ? x[1] : nullptr);
      case Op::Store: return emit_store(x[0], x[1], x.size() > 2 ? x[2] : nullptr);
      case Op::Stream: return emit_stream(x[0], x[1]);
      case Op::IsAligned:
        return ir_.CreateIsNull(
            ir_.CreateAnd(ir_.CreatePtrToInt(x[0], ir_.getInt64Ty()), immediate - 1));
      case Op::Pin: return emit_pin(x[0]);
      case Op::Prefetch: return emit_prefetch(x[0]);
      case Op::MatrixClaim: return emit_matrix_claim();
      case Op::MatrixRelease: return on_matrices(llvm::Intrinsic::x86_tilerelease);
      case Op::MatrixZero: return on_matrices(llvm::Intrinsic::x86_tilezero);
      case Op::MatrixLoad: return on_matrices(llvm::Intrinsic::x86_tileloadd64);
      case Op::MatrixStream: return on_matrices(llvm::Intrinsic::x86_tileloaddt164);
      case Op::MatrixStore: return on_matrices(llvm::Intrinsic::x86_tilestored64);
      case Op::MatrixFloats: return on_matrices(llvm::Intrinsic::x86_tdpbf16ps);
      case Op::MatrixBytes: return on_matrices(kMatrixBytes.at(immediate));
      case Op::Variable: return emit_variable(type);
      case Op::Get: return ir_.CreateLoad(type, x[0]);
      case Op::Set: return ir_.CreateStore(x[1], x[0]);
      case Op::Loop: return emit_loop(id, x[0]);
      case Op::If: return emit_if(x[0], instruction.body, immediate != 0);
      case Op::Fail: return emit_fail(immediate, x[0]);

      case Op::Begin:
      case Op::Exit:
      case Op::Thread:
      case Op::Warp:
      case Op::Barrier:
      case Op::WarpBarrier:
      case Op::Exchange:
      case Op::CopyStart:
      case Op::CopyCommit:
      case Op::CopyWait:
      case Op::FragmentLoad:
      case Op::FragmentDot:
      case Op::TensorMap:
      case Op::KeepRegisters:
      case Op::AsyncFence:
      case Op::MbarrierInit:
      case Op::MbarrierArrive:
      case Op::MbarrierExpect:
      case Op::MbarrierWait:
      case Op::TmaPrepare:
      case Op::TmaPrefetch:
      case Op::TmaLoad:
      case Op::TmaStore:
      case Op::TmaWait:
      case Op::WgmmaFence:
      case Op::Wgmma:
      case Op::WgmmaCommit:
      case Op::WgmmaWait:
      case Op::Flag: break;
    }
    throw InternalError("a kernel for a CPU has an instruction of a GPU");
  }

  llvm::Value* emit_constant(llvm::Type* type, int64_t bits) {
    const unsigned width = type->getScalarSizeInBits();
    return ir_.CreateBitCast(ir_.getInt(llvm::APInt(64, bits).trunc(width)), type);
  }

  llvm::Value* emit_shuffle(llvm::Value* a, llvm::Value* b, const std::vector<int>& picks) {
    if (picks.size() == 1) return ir_.CreateExtractElement(a, picks.front());
    return ir_.CreateShuffleVector(a, b, picks);
  }

  llvm::Value* join(llvm::Type* type, const std::vector<llvm::Value*>& lanes) {
    llvm::Value* result = llvm::PoisonValue::get(type);
    for (size_t i = 0; i < lanes.size(); ++i) result = ir_.CreateInsertElement(result, lanes[i], i);
    return result;
  }

  // An i64 with one bit for each lane.
  llvm::Value* bits_of(llvm::Value* mask) {
    const auto lanes = static_cast<unsigned>(mask->getType()->getPrimitiveSizeInBits());
    return ir_.CreateZExt(ir_.CreateBitCast(mask, ir_.getIntNTy(lanes)), ir_.getInt64Ty());
  }

  llvm::Value* constant_bytes(llvm::ArrayRef<uint8_t> bytes) {
    llvm::Constant* value = llvm::ConstantDataArray::get(ir_.getContext(), bytes);
    return new llvm::GlobalVariable(*function_->getParent(), value->getType(), true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }

  // The code generator makes one permutation of the extracts, where the CPU has that.
  llvm::Value* emit_compress(llvm::Value* x, llvm::Value* mask) {
    constexpr size_t kLanes = kernel::kCompressLanes;
    if (compress_table_ == nullptr) {
      std::vector<uint8_t> table(kLanes << kLanes);
      for (size_t row = 0; row < 1U << kLanes; ++row) {
        size_t next = row * kLanes;
        for (size_t lane = 0; lane < kLanes; ++lane) {
          if ((row >> lane) % 2 != 0) table[next++] = lane;
        }
      }
      compress_table_ = constant_bytes(table);
    }
    llvm::Type* row_type = type_of({DType::U8, kLanes});
    llvm::Value* row =
        emit_load(row_type, ir_.CreateGEP(row_type, compress_table_, bits_of(mask)), nullptr);
    llvm::Value* picks = ir_.CreateZExt(row, x->getType());
    std::vector<llvm::Value*> lanes(kLanes);
    for (size_t i = 0; i < kLanes; ++i)
      lanes[i] = ir_.CreateExtractElement(x, ir_.CreateExtractElement(picks, i));
    return join(x->getType(), lanes);
  }

  llvm::Value* emit_lookup(llvm::Value* indices, const std::vector<int>& table) {
    const std::vector<uint8_t> bytes(table.begin(), table.end());
    const auto half = [&](size_t first) {
      return llvm::ConstantDataVector::get(ir_.getContext(),
                                           llvm::ArrayRef(bytes).slice(first, 64));
    };
    return ir_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpermi2var_qi_512, {},
                               {half(0), indices, half(64)});
  }

  llvm::Value* emit_dot(const Instruction& dot, llvm::Value* a, llvm::Value* b, llvm::Value* sums) {
    using namespace llvm::Intrinsic;
    // The types in which an intrinsic takes its narrow operands differ between releases of LLVM.
    const auto call = [&](ID name, std::vector<llvm::Value*> x,
                          llvm::ArrayRef<llvm::Type*> overloads = {}) {
      const llvm::FunctionType* signature = getType(ir_.getContext(), name, overloads);
      for (size_t i = 0; i < x.size(); ++i)
        x[i] = ir_.CreateBitCast(x[i], signature->getParamType(i));
      return ir_.CreateIntrinsic(name, overloads, x);
    };
    if (dot.op == Op::DotBytes) {
      return call(aarch64_neon_sdot, {sums, a, b},
                  {sums->getType(), type_of({DType::I8, 4 * dot.type.lanes})});
    }
    constexpr std::array<ID, 3> kPairs = {x86_sse2_pmadd_wd, x86_avx2_pmadd_wd,
                                          x86_avx512_pmaddw_d_512};
    constexpr std::array<ID, 3> kMixed = {x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256,
                                          x86_avx512_vpdpbusd_512};
    constexpr std::array<ID, 3> kFloats = {x86_avx512bf16_dpbf16ps_128, x86_avx512bf16_dpbf16ps_256,
                                           x86_avx512bf16_dpbf16ps_512};
    const size_t size = dot.type.lanes / 8;
    if (dot.op == Op::DotFloats) return call(kFloats.at(size), {sums, a, b});
    if (dot.op == Op::DotHalves) {
      llvm::Value* pairs =
          call(size == 1 ? x86_avx2_pmadd_ub_sw : x86_avx512_pmaddubs_w_512, {a, b});
      return ir_.CreateBitCast(ir_.CreateAdd(ir_.CreateBitCast(sums, pairs->getType()), pairs),
                               sums->getType());
    }
    if (dot.op == Op::DotMixed) return call(kMixed.at(size), {sums, a, b});
    return ir_.CreateAdd(sums, call(kPairs.at(size), {a, b}));
  }

  llvm::Value* emit_convert(llvm::Value* x, DType from, kernel::Type to) {
    llvm::Type* type = type_of(to);
    const auto cast = llvm::CastInst::getCastOpcode(x, is_signed(from), type, is_signed(to.dtype));
    llvm::Value* result = ir_.CreateCast(cast, x, type);
    // Out of range, LLVM's result is poison, which would spread to the branches that test it.
    return is_float(from) && !is_float(to.dtype) ? ir_.CreateFreeze(result) : result;
  }

  llvm::Value* emit_library_call(int64_t entry, const std::vector<llvm::Value*>& operands,
                                 kernel::Type type) {
    const std::vector<llvm::Type*> parameters(operands.size(), ir_.getDoubleTy());
    auto* signature = llvm::FunctionType::get(ir_.getDoubleTy(), parameters, false);
    llvm::Value* callee =
        load_at(ir_.getPtrTy(), call_field(offsetof(fw_kernel_call, math)), 8 * entry);
    if (type.lanes == 1) return ir_.CreateCall(signature, callee, operands);

    llvm::Value* result = llvm::PoisonValue::get(type_of(type));
    for (int lane = 0; lane < type.lanes; ++lane) {
      std::vector<llvm::Value*> arguments = operands;
      for (llvm::Value*& argument : arguments) argument = ir_.CreateExtractElement(argument, lane);
      result = ir_.CreateInsertElement(result, ir_.CreateCall(signature, callee, arguments), lane);
    }
    return result;
  }

  // A vector is aligned only as its elements are.
  llvm::Value* emit_load(llvm::Type* type, llvm::Value* address, llvm::Value* mask) {
    llvm::Value* zero = llvm::Constant::getNullValue(type);
    const llvm::Align alignment(type->getScalarSizeInBits() / 8);
    if (address->getType()->isVectorTy()) {
      return ir_.CreateMaskedGather(type, address, alignment, mask, zero);
    }
    if (mask != nullptr) return ir_.CreateMaskedLoad(type, address, alignment, mask, zero);
    return ir_.CreateAlignedLoad(type, address, alignment);
  }

  llvm::Value* emit_store(llvm::Value* value, llvm::Value* address, llvm::Value* mask) {
    const llvm::Align alignment(value->getType()->getScalarSizeInBits() / 8);
    if (address->getType()->isVectorTy()) {
      return ir_.CreateMaskedScatter(value, address, alignment, mask);
    }
    if (mask != nullptr) return ir_.CreateMaskedStore(value, address, alignment, mask);
    return ir_.CreateAlignedStore(value, address, alignment);
  }

  llvm::Value* emit_stream(llvm::Value* value, llvm::Value* address) {
    const llvm::Align alignment(
        std::min<uint64_t>(value->getType()->getPrimitiveSizeInBits() / 8, 64));
    llvm::StoreInst* store = ir_.CreateAlignedStore(value, address, alignment);
    store->setMetadata(
        llvm::LLVMContext::MD_nontemporal,
        llvm::MDNode::get(ir_.getContext(), llvm::ConstantAsMetadata::get(ir_.getInt32(1))));
    return store;
  }

  // Empty assembly, which claims to change the register and to have side effects.
  llvm::Value* emit_pin(llvm::Value* x) {
    const bool is_arm =
        llvm::Triple(ir_.GetInsertBlock()->getModule()->getTargetTriple()).isAArch64();
    auto* type = llvm::FunctionType::get(x->getType(), {x->getType()}, false);
    return ir_.CreateCall(llvm::InlineAsm::get(type, "", is_arm ? "=w,0" : "=v,0", true), {x});
  }

  llvm::Value* emit_prefetch(llvm::Value* address) {
    llvm::Value* read = ir_.getInt32(0);
    llvm::Value* into_l2 = ir_.getInt32(2);
    llvm::Value* data = ir_.getInt32(1);
    return ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                               {address, read, into_l2, data});
  }

  // AMX's configuration names a palette, and then gives each register's bytes in a row, and rows.
  llvm::Value* emit_matrix_claim() {
    std::array<uint8_t, 64> bytes = {1};
    for (int i = 0; i < kernel::kMatrixRegisters; ++i) {
      bytes.at(16 + (2 * i)) = 4 * kernel::kMatrixSide;
      bytes.at(48 + i) = kernel::kMatrixSide;
    }
    return ir_.CreateIntrinsic(llvm::Intrinsic::x86_ldtilecfg, {}, {constant_bytes(bytes)});
  }

  llvm::Value* emit_variable(llvm::Type* type) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    llvm::IRBuilder<> at_entry(&entry, entry.begin());
    return variables_.emplace_back(at_entry.CreateAlloca(type));
  }

  llvm::Value* emit_loop(Id id, llvm::Value* count) {
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    llvm::Value* runs = ir_.CreateICmpSGT(count, ir_.getInt64(0));
    if (runs == ir_.getTrue()) {
      ir_.CreateBr(body);
    } else {
      ir_.CreateCondBr(runs, body, after);
    }

    ir_.SetInsertPoint(body);
    llvm::PHINode* counter = ir_.CreatePHI(ir_.getInt64Ty(), 2);
    values_[id] = counter;
    emit_block(source_.instructions[id].body);
    llvm::Value* next = ir_.CreateAdd(counter, ir_.getInt64(1), "", true, true);
    counter->addIncoming(ir_.getInt64(0), before);
    counter->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, count), body, after);
    ir_.SetInsertPoint(after);
    return counter;
  }

  llvm::Value* emit_if(llvm::Value* condition, const std::vector<Id>& block, bool is_rare) {
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    llvm::MDNode* weights =
        is_rare ? llvm::MDBuilder(ir_.getContext()).createUnlikelyBranchWeights() : nullptr;
    llvm::Value* branch = ir_.CreateCondBr(condition, body, after, weights);
    ir_.SetInsertPoint(body);
    emit_block(block);
    ir_.CreateBr(after);
    ir_.SetInsertPoint(after);
    return branch;
  }

  llvm::Value* emit_fail(int64_t check, llvm::Value* offender) {
    ir_.CreateStore(offender, call_field(offsetof(fw_kernel_call, fault)));
    llvm::Value* exit = ir_.CreateRet(ir_.getInt32(1 + check));
    ir_.SetInsertPoint(new_block());  // unreachable
    return exit;
  }

  const kernel::Function& source_;
  llvm::IRBuilder<> ir_;
  llvm::Function* function_;
  std::vector<llvm::Value*> values_;
  std::vector<llvm::AllocaInst*> variables_;
  llvm::Value* compress_table_ = nullptr;
};

}  // namespace

void translate(const kernel::Function& function, llvm::Module& module) {
  Translator(function, module).run();
}

}  // namespace fw::backend
