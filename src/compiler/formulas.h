// Symbolic sizes to a Program's table of formulas.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "program/program.h"
#include "sym/expr.h"

namespace fw::compiler {

class Formulas {
 public:
  explicit Formulas(std::vector<program::Formula>& table) : table_(&table) {}

  program::SizeId operator()(sym::Expr size);
  std::vector<program::SizeId> operator()(std::span<const sym::Expr> sizes);
  // Makes one symbol another name for a size.
  void alias(sym::Expr symbol, sym::Expr size) { known_.emplace(symbol, (*this)(size)); }

 private:
  program::SizeId translate(sym::Expr size);
  program::SizeId add(const program::Formula& formula);

  std::vector<program::Formula>* table_;
  std::unordered_map<sym::Expr, program::SizeId> known_;
};

}  // namespace fw::compiler
