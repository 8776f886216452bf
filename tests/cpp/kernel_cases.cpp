#include "kernel_cases.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <sstream>
#include <utility>

#include "base/format.h"
#include "graph/type_rules.h"
#include "harness.h"
#include "samples.h"

namespace fw::test {
namespace {

using graph::Op;
using interp::Shape;
using interp::Tensor;

Filler uniform(double low, double high) {
  return [=](size_t input, DType dtype, Shape shape) {
    return random_tensor(dtype, std::move(shape), low, high, input);
  };
}

Tensor ordinary(size_t input, DType dtype, Shape shape) {
  const double bound = is_float(dtype) ? 1 : 100;
  return random_tensor(dtype, std::move(shape), -bound, bound, input);
}

// Inputs 0 and 1, given enough elements, meet in every pair of special values.
Tensor special(size_t input, DType dtype, Shape shape) {
  const int64_t period = input == 1 ? std::ssize(special_values(dtype)) : input + 1;
  return special_tensor(dtype, std::move(shape), period);
}

Tensor special_without_zero_divisors(size_t input, DType dtype, Shape shape) {
  Tensor tensor = special(input, dtype, std::move(shape));
  for (int64_t i = 0; input == 1 && i < tensor.size(); ++i) {
    if (tensor[i].bits() == 0) tensor.set(i, graph::Scalar::from_bits(dtype, 5));
  }
  return tensor;
}

// Every float32 of four fraction bits, with its two neighbours: all that an 8-bit float rounds at.
constexpr int64_t kBoundaries = 3 << 13;
Tensor boundaries(size_t /*input*/, DType dtype, Shape shape) {
  Tensor tensor = Tensor::zeros(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, graph::Scalar::from_bits(dtype, ((i / 3) << 19) + (i % 3) - 1));
  }
  return tensor;
}

std::string conversions(Op op, DType from) {
  std::string body;
  std::vector<DType> results;
  for (const DType to : kKnownDTypes) {
    if (!accepts(op, to) || (op == Op::Bitcast && size_of(to) != size_of(from))) continue;
    body += fmt::format("%{0} = {1} %x : {0}[n]\n", to, op);
    results.push_back(to);
  }
  return fmt::format("graph(%x: {}[n]) {{ {} return %{} }}", from, body, fmt::join(results, ", %"));
}

std::string one_op(Op op, size_t inputs, DType dtype) {
  if (op == Op::Cast || op == Op::Bitcast) return conversions(op, dtype);
  const bool compares =
      op == Op::Equal || op == Op::NotEqual || op == Op::Less || op == Op::LessEqual;
  const std::string_view operands = std::array{"%a", "%a, %b", "%c, %a, %b"}.at(inputs - 1);
  return fmt::format(
      "graph(%a: {0}[n], %b: {0}[n], %c: bool[n]) {{ %y = {1} {2} : {3}[n] return %y }}", dtype, op,
      operands, compares ? DType::Bool : dtype);
}

void add_op_cases(std::vector<KernelCase>& cases, Op op, size_t inputs) {
  if (!is_elementwise(op)) return;
  const sym::Expr n = sym::size("n");
  for (const DType dtype : kKnownDTypes) {
    if (!accepts(op, dtype)) continue;
    KernelCase& c = cases.emplace_back();
    c.name = fmt::format("op_{}_{}", op, dtype);
    c.graph = one_op(op, inputs, dtype);
    c.ulps = kind(op) == graph::OpKind::Math ? (size_of(dtype) == 2 ? 1 : 4) : 0;

    const bool divides = (op == Op::Div || op == Op::Rem) && is_integer(dtype);
    const int64_t count = std::ssize(special_values(dtype));
    const int64_t pairs = is_float8(dtype) ? 3 * count : count * count;
    c.trials.push_back({{{n, pairs + 37}}, divides ? special_without_zero_divisors : special});
    if (op == Op::Cast && dtype == DType::F32) c.trials.push_back({{{n, kBoundaries}}, boundaries});
    if (!is_float(dtype)) continue;
    for (const double bound : {1, 6, 100})
      c.trials.push_back({{{n, 1001}}, uniform(-bound, bound)});
  }
}

// Words, and what stands for each.
using Choice = std::map<std::string, std::string>;

struct Template {
  std::string name;
  std::string graph;
  std::vector<Choice> variants{Choice{}};
  std::vector<Choice> sizes;
  Filler fill = ordinary;
  std::optional<int64_t> ulps;
};

// Each of `before`, with each of the choices that `line` lists for `names`.
std::vector<Choice> cross(const std::vector<Choice>& before, std::span<const std::string> names,
                          const std::string& line) {
  std::vector<Choice> after;
  for (Choice choice : before) {
    std::istringstream rows(line);
    for (std::string row; std::getline(rows, row, '|');) {
      for (size_t i = 0; i < names.size(); ++i) choice[names[i]] = words(row).at(i);
      after.push_back(choice);
    }
  }
  return after;
}

std::vector<Template> read_templates(const std::filesystem::path& path) {
  constexpr std::array<std::string_view, 5> kDirectives = {"case", "for", "sizes", "values",
                                                           "ulps"};
  std::vector<Template> templates;
  std::istringstream lines(read_file(path));
  for (std::string line; std::getline(lines, line);) {
    const std::string directive = line.substr(0, line.find_first_of(" :"));
    if (std::ranges::count(kDirectives, directive) == 0) {
      if (!templates.empty()) templates.back().graph += line + "\n";
      continue;
    }
    const size_t colon = line.find(": ");
    const std::vector<std::string> names = words(line.substr(0, colon).substr(directive.size()));
    const std::string rest = line.substr(colon + 2);
    if (directive == "case")
      templates.push_back({fmt::format("{}_{}", path.stem().string(), rest)});
    Template& t = templates.at(templates.size() - 1);
    const std::vector<std::string> values = words(rest);
    if (directive == "for") t.variants = cross(t.variants, names, rest);
    if (directive == "sizes") t.sizes = cross({Choice{}}, names, rest);
    if (directive == "ulps") t.ulps = std::stoll(values.at(0));
    if (directive == "values") {
      t.fill =
          rest == "special" ? special : uniform(std::stod(values.at(0)), std::stod(values.at(1)));
    }
  }
  return templates;
}

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// The names of values stay as they are.
std::string replace_word(std::string text, const std::string& word, const std::string& value) {
  for (size_t at = text.find(word, 1); at != std::string::npos; at = text.find(word, at + 1)) {
    if (text[at - 1] == '%' || is_in_word(text[at - 1]) || is_in_word(text[at + word.size()]))
      continue;
    text.replace(at, word.size(), value);
    at += value.size();
  }
  return text;
}

KernelCase specialize(KernelCase c, const Choice& choice) {
  for (const auto& [word, value] : choice) {
    c.graph = replace_word(std::move(c.graph), word, value);
    c.name += "_" + value;
  }
  std::ranges::replace_if(c.name, std::not_fn(is_in_word), '_');
  return c;
}

void add_template_cases(std::vector<KernelCase>& cases, const Template& t) {
  for (const Choice& variant : t.variants) {
    const KernelCase plain = specialize({t.name, t.graph, {{{}, t.fill}}, t.ulps}, variant);
    KernelCase dynamic = plain;
    if (!t.sizes.empty()) dynamic.trials.clear();
    for (const Choice& sizes : t.sizes) {
      cases.push_back(specialize(plain, sizes));
      cases.back().one_target = &sizes != &t.sizes.back() || &variant != &t.variants.front();
      Trial& trial = dynamic.trials.emplace_back(Trial{{}, t.fill});
      for (const auto& [name, value] : sizes) trial.symbols[sym::size(name)] = std::stoll(value);
    }
    cases.push_back(std::move(dynamic));
  }
}

}  // namespace

std::vector<KernelCase> kernel_cases() {
  constexpr size_t kMany = 0;
  std::vector<KernelCase> cases;
#define FW_OP(name, text, inputs, ...) add_op_cases(cases, Op::name, inputs);
#include "graph/ops.inc"
#undef FW_OP
  std::ranges::move(cases_in("kernels"), std::back_inserter(cases));
  return cases;
}

std::vector<KernelCase> cases_in(const std::string& folder) {
  std::vector<KernelCase> cases;
  for (const std::filesystem::path& path : files_in(folder)) {
    for (const Template& t : read_templates(path)) add_template_cases(cases, t);
  }
  return cases;
}

}  // namespace fw::test
