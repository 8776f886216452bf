// A captured function's arguments: their structure, which selects its traces, and the guards on
// their sizes, which select one of those.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/unordered_set.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "bindings.h"
#include "compiler/formulas.h"
#include "ordered_keys.h"
#include "sizes.h"
#include "torch_host.h"

namespace fw::python {
namespace {

using program::Formula;
using program::SizeId;

// What the instances of a Python type are to a trace.
enum class Role : std::uint8_t {
  Tensor,     // a leaf
  Number,     // a leaf
  Constant,   // compared by value
  Identity,   // compared by identity
  Container,  // compared by its items and attributes
};

// One walk over the arguments, depth first: a container's items, and then its attributes.
class Flattener {
 public:
  Flattener(const Torch& torch, nb::handle roles) : torch_(&torch), roles_(roles) {}

  void visit(nb::handle x) {
    key_.append(x.type());
    switch (role_of(x)) {
      case Role::Tensor: return visit_tensor(x);
      case Role::Number: return leaves_.append(x);
      case Role::Constant: return visit_constant(x);
      case Role::Identity: return key_.append(nb::steal(PyLong_FromVoidPtr(x.ptr())));
      case Role::Container: return visit_container(x);
    }
  }

  [[nodiscard]] nb::tuple result() const {
    return nb::make_tuple(nb::tuple(key_), leaves_, containers_);
  }

 private:
  [[nodiscard]] Role role_of(nb::handle x) const {
    return static_cast<Role>(PyLong_AsLong(nb::object(roles_[x.type()]).ptr()));
  }

  // An object that comes again is a negative number in the key, so that aliases stay aliases.
  bool is_repeated(nb::handle x) {
    if (PyTuple_CheckExact(x.ptr())) return false;
    const auto found = std::ranges::find(seen_, x.ptr());
    if (found == seen_.end()) {
      seen_.push_back(x.ptr());
      return false;
    }
    key_.append(seen_.begin() - found - 1);
    return true;
  }

  void visit_tensor(nb::handle x) {
    if (is_repeated(x)) return;
    leaves_.append(x);
    key_.append(torch_->signature(x));
  }

  void visit_container(nb::handle x) {
    if (is_repeated(x)) return;
    if (Py_EnterRecursiveCall(" in a function's arguments") != 0) throw nb::python_error();
    struct Leave {
      ~Leave() { Py_LeaveRecursiveCall(); }
    } const leave;
    containers_.append(x);
    if (PyTuple_Check(x.ptr()) || PyList_Check(x.ptr())) {
      key_.append(PySequence_Fast_GET_SIZE(x.ptr()));
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(x.ptr()); ++i)
        visit(PySequence_Fast_GET_ITEM(x.ptr(), i));
    } else if (PyDict_Check(x.ptr())) {
      visit_entries(x);
    }
    if (Py_TYPE(x.ptr())->tp_dictoffset != 0) {
      const nb::object attributes = nb::steal(PyObject_GenericGetDict(x.ptr(), nullptr));
      if (!attributes) throw nb::python_error();
      visit_entries(attributes);
    }
  }

  void visit_entries(nb::handle entries) {
    key_.append(PyDict_GET_SIZE(entries.ptr()));
    if (PyDict_CheckExact(entries.ptr()) || !PyODict_Check(entries.ptr())) {
      for (const auto [name, value] : nb::borrow<nb::dict>(entries)) visit_entry(name, value);
      return;
    }
    for (const nb::handle name : ordered_keys(entries.ptr())) {
      PyObject* value = PyDict_GetItemWithError(entries.ptr(), name.ptr());
      if (value == nullptr) throw nb::key_error("an OrderedDict has lost one of its keys");
      visit_entry(name, value);
    }
  }

  void visit_entry(nb::handle name, nb::handle value) {
    if (!PyUnicode_CheckExact(name.ptr())) key_.append(name.type());
    visit_constant(name);
    visit(value);
  }

  // Equality alone would confuse 1 with 1.0 within a tuple, and 0.0 with -0.0.
  void visit_constant(nb::handle x) {
    if (PyTuple_Check(x.ptr()) || PyFrozenSet_Check(x.ptr())) {
      key_.append(nb::len(x));
      for (const nb::handle part : x) {
        key_.append(part.type());
        visit_constant(part);
      }
    } else if (PyNumber_Check(x.ptr()) != 0 && !PyLong_Check(x.ptr()) &&
               (role_of(x) == Role::Number || role_of(x) == Role::Constant)) {
      key_.append(nb::repr(x));
    } else {
      key_.append(x);
    }
  }

  const Torch* torch_;
  nb::handle roles_;
  nb::list key_;
  nb::list leaves_;
  nb::list containers_;
  std::vector<PyObject*> seen_;
};

nb::tuple flatten(const Torch& torch, nb::handle roles, const nb::args& trees) {
  Flattener flattener(torch, roles);
  for (const nb::handle tree : trees) flattener.visit(tree);
  return flattener.result();
}

// What a trace assumed of the leaves. A tensor has a size for each axis and then a stride for each,
// an int has its value, and a float may have to be one of `floats`. Each symbol stands alone in
// some field, and the first such field gives it its value.
//
// `named` has the addresses of the tensors that the function can tell from any other. A leaf that
// was one of them has its address in `own`, where the others have 0.
class SizeGuards {
 public:
  SizeGuards(const Torch& torch, const std::vector<std::vector<sym::Expr>>& leaves,
             std::vector<std::optional<double>> floats,
             const std::vector<sym::Condition>& conditions, std::unordered_set<uintptr_t> named,
             std::vector<uintptr_t> own)
      : torch_(&torch), floats_(std::move(floats)), named_(std::move(named)), own_(std::move(own)) {
    compiler::Formulas formulas(table_);
    std::unordered_set<sym::Expr> bound;
    for (const std::vector<sym::Expr>& sizes : leaves) {
      counts_.push_back(sizes.size());
      for (const sym::Expr size : sizes) {
        const bool binds = size.kind() == sym::Kind::Symbol && bound.insert(size).second;
        fields_.push_back({formulas(size), binds, binds ? bounds(size) : sym::Interval{}});
      }
    }
    for (const sym::Condition condition : conditions)
      conditions_.push_back(formulas(indicator(condition)));
  }

  [[nodiscard]] bool admit(const nb::list& leaves) const {
    // The fields' values, and then the formulas'. A stride on which no address depends is absent.
    thread_local std::vector<std::optional<int64_t>> given;
    thread_local std::vector<int64_t> values;
    given.clear();
    if (leaves.size() != counts_.size()) return false;
    for (size_t i = 0; i < counts_.size(); ++i) {
      const auto address = std::bit_cast<uintptr_t>(leaves[i].ptr());
      if (own_.at(i) != (named_.contains(address) ? address : 0)) return false;
      if (own_[i] != 0) continue;
      const size_t first = given.size();
      if (!read(leaves[i], floats_.at(i), given) || given.size() != first + counts_[i])
        return false;
    }

    values.assign(table_.size(), 0);
    for (size_t i = 0; i < fields_.size(); ++i) {
      if (fields_[i].binds) values[fields_[i].size] = given[i].value_or(1);
    }
    for (size_t id = 0; id < table_.size(); ++id) {
      const Formula& formula = table_[id];
      if (formula.op == Formula::Op::Constant) {
        values[id] = formula.constant;
      } else if (formula.op != Formula::Op::Symbol) {
        values[id] = formula.apply(values[formula.left], values[formula.right]);
      }
    }
    for (size_t i = 0; i < fields_.size(); ++i) {
      const int64_t value = values[fields_[i].size];
      if ((given[i] && given[i] != value) || !fields_[i].range.contains(value)) return false;
    }
    return std::ranges::all_of(conditions_, [](SizeId holds) { return values[holds] != 0; });
  }

 private:
  struct Field {
    SizeId size;
    bool binds;
    sym::Interval range;  // the symbol's own, which no condition repeats
  };

  bool read(nb::handle leaf, std::optional<double> expected,
            std::vector<std::optional<int64_t>>& fields) const {
    if (PyFloat_Check(leaf.ptr())) {
      const auto bits = std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(leaf.ptr()));
      return !expected || bits == std::bit_cast<uint64_t>(*expected);
    }
    if (PyLong_Check(leaf.ptr())) return nb::try_cast(leaf, fields.emplace_back(0).value());
    const std::optional<nb::dlpack::dltensor> tensor = torch_->describe(leaf);
    if (!tensor) return false;
    const std::span<const int64_t> shape(tensor->shape, static_cast<size_t>(tensor->ndim));
    const bool is_empty = std::ranges::count(shape, 0) > 0;
    fields.insert(fields.end(), shape.begin(), shape.end());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool matters = shape[axis] > 1 && !is_empty;
      fields.push_back(matters ? std::optional(tensor->strides[axis]) : std::nullopt);
    }
    return true;
  }

  const Torch* torch_;
  std::vector<std::optional<double>> floats_;
  std::unordered_set<uintptr_t> named_;
  std::vector<uintptr_t> own_;
  std::vector<size_t> counts_;  // of each leaf's fields
  std::vector<Field> fields_;
  std::vector<SizeId> conditions_;
  std::vector<Formula> table_;
};

}  // namespace

void bind_arguments(nb::module_& module) {
  module.def("flatten", &flatten);
  nb::class_<SizeGuards>(module, "SizeGuards")
      .def(nb::init<const Torch&, const std::vector<std::vector<sym::Expr>>&,
                    std::vector<std::optional<double>>, const std::vector<sym::Condition>&,
                    std::unordered_set<uintptr_t>, std::vector<uintptr_t>>(),
           nb::keep_alive<1, 2>())
      .def("admit", &SizeGuards::admit);
}

}  // namespace fw::python
