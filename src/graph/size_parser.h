// The sizes and conditions of the text form. Private to this folder.
#pragma once

#include <map>
#include <string_view>

#include "graph/scanner.h"
#include "sym/condition.h"

namespace fw::graph {

class SizeParser {
 public:
  explicit SizeParser(Scanner& scanner) : in_(&scanner) {}

  // "k", or "1 <= n <= 64".
  sym::Expr declaration();
  sym::Expr size();
  sym::Condition condition();

 private:
  sym::Condition statement();
  sym::Expr sum();
  sym::Expr product();
  sym::Expr factor();
  sym::Expr sum_before(std::string_view token);
  void count_factor();

  Scanner* in_;
  std::map<std::string_view, sym::Expr> declared_;
  size_t factors_ = 0;  // in the expression being read
};

}  // namespace fw::graph
