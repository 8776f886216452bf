#include "compiler/formulas.h"

#include "base/error.h"

namespace fw::compiler {
namespace {

using program::Formula;
using program::SizeId;

Formula::Op op_of(sym::Kind kind) {
  switch (kind) {
    case sym::Kind::Constant: return Formula::Op::Constant;
    case sym::Kind::Symbol: return Formula::Op::Symbol;
    case sym::Kind::Add: return Formula::Op::Add;
    case sym::Kind::Mul: return Formula::Op::Mul;
    case sym::Kind::FloorDiv: return Formula::Op::FloorDiv;
    case sym::Kind::Mod: return Formula::Op::Mod;
    case sym::Kind::Min: return Formula::Op::Min;
    case sym::Kind::Max: return Formula::Op::Max;
  }
  throw InternalError("a size of no known kind");
}

}  // namespace

SizeId Formulas::operator()(sym::Expr size) {
  if (const auto known = known_.find(size); known != known_.end()) return known->second;
  const SizeId id = translate(size);
  known_.emplace(size, id);
  return id;
}

std::vector<SizeId> Formulas::operator()(std::span<const sym::Expr> sizes) {
  std::vector<SizeId> ids;
  for (const sym::Expr size : sizes) ids.push_back((*this)(size));
  return ids;
}

SizeId Formulas::translate(sym::Expr size) {
  const Formula::Op op = op_of(size.kind());
  const std::vector<SizeId> operands = (*this)(size.operands());
  if (operands.empty()) return add({op, size.constant().value_or(0)});
  SizeId result = operands.front();
  for (const SizeId operand : std::span(operands).subspan(1))
    result = add({op, 0, result, operand});
  return result;
}

SizeId Formulas::add(const Formula& formula) {
  table_->push_back(formula);
  return static_cast<SizeId>(table_->size() - 1);
}

}  // namespace fw::compiler
