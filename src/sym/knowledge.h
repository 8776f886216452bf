// The reasoning behind Facts. Private to this folder.
//
// A fact is kept in the form in which it is useful: an inequality as a range, an equality as the
// replacement of an atom, a remainder as a congruence. Each of them holds by itself, so one that
// is overlooked costs a proof and never makes a wrong one.
#pragma once

#include <vector>

#include "sym/facts.h"

namespace fw::sym {

class Knowledge {
 public:
  void introduce(Expr symbol);
  // False if it meets a contradiction, which leaves this object useless.
  [[nodiscard]] bool learn(Condition fact);

  [[nodiscard]] Truth decide(Condition question) const;
  [[nodiscard]] Interval range(Expr e) const;
  [[nodiscard]] Expr simplify(Expr e) const;

 private:
  // `subject % modulus == rest`
  struct Congruence {
    Expr subject;
    Expr modulus;
    Expr rest;
  };

  // These take simplified expressions.
  [[nodiscard]] Truth decide_simplified(Condition question) const;
  [[nodiscard]] bool proves_not_negative(Expr e, int facts_to_spend = 2) const;
  [[nodiscard]] Expr simplify_atom(Expr atom) const;
  [[nodiscard]] Expr join_quotients(Expr e) const;
  [[nodiscard]] bool restrict(Expr core, Interval allowed);
  [[nodiscard]] bool learn_zero(Expr e);
  [[nodiscard]] bool replace(Expr atom, Expr value);
  [[nodiscard]] bool reconsider_open_facts();

  [[nodiscard]] ptrdiff_t lateness(Expr e) const;

  std::vector<Expr> symbols_;  // as they were introduced
  Map<Interval> ranges_;       // of the cores of polynomials
  Map<Expr> replacements_;     // of atoms
  std::vector<Congruence> congruences_;
  std::vector<Condition> open_;  // inequations and alternatives, which later facts may narrow
};

}  // namespace fw::sym
