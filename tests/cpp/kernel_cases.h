// The one list of graphs on which every back end is compared with the interpreter: each elementwise
// op on each dtype that it takes, and the cases in the files of kernels/. Those look like this:
//
//   case: softmax
//   for T C: f32 f32 | f16 f32     a case for each choice, with those words replaced; may repeat
//   sizes n m: 1 7 | 33 100        run with symbols at each choice, and compiled for each
//   values: -8 8                   or `special`; by default -1 1 for floats, -100 100 for integers
//   ulps: 0                        by default, errors are weighed against the largest element
//   graph(%x: T[n, m]) { ... }
//
// A host call returns its operands, and binds its sizes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "interp/interpreter.h"

namespace fw::test {

// Makes the graph's input of this number.
using Filler = std::function<interp::Tensor(size_t input, DType, interp::Shape)>;

struct Trial {
  interp::Symbols symbols;
  Filler fill;
};

struct KernelCase {
  std::string name;
  std::string graph;
  std::vector<Trial> trials;
  std::optional<int64_t> ulps;
  bool one_target = false;  // to save time: other sizes of the same case cover the other targets

  friend std::ostream& operator<<(std::ostream& out, const KernelCase& c) { return out << c.name; }
};

std::vector<KernelCase> kernel_cases();
// Those in the files of another folder.
std::vector<KernelCase> cases_in(const std::string& folder);

}  // namespace fw::test
