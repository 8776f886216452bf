#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_map>

#include "base/format.h"
#include "graph/scalar.h"
#include "graph/text.h"

namespace fw::graph {
namespace {

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

template <typename T>
std::string list(const std::vector<T>& items) {
  return fmt::format("[{}]", fmt::join(items, ", "));
}

template <typename T>
std::string attribute(std::string_view name, const std::vector<T>& items) {
  return items.empty() ? "" : fmt::format(" {}={}", name, list(items));
}

std::string layout(const Strides& strides, const Type& type) {
  return strides == contiguous_strides(type.shape) ? "" : attribute("strides", strides);
}

std::string attributes(const Node& node) {
  const Attributes& a = node.attributes;
  std::vector<Scalar> data;
  for (size_t i = 0; node.op == Op::Constant && i * size_of(node.type.dtype) < a.data.size(); ++i) {
    data.push_back(Scalar::load(node.type.dtype, a.data, i));
  }
  std::vector<std::string> operand_strides;
  std::ranges::transform(a.operand_strides, std::back_inserter(operand_strides), list<sym::Expr>);

  std::string text;
  if (a.number != 0) text += fmt::format(" number={}", a.number);
  text += attribute("axes", a.axes) + attribute("sizes", a.sizes) + attribute("steps", a.steps);
  text += layout(a.strides, node.type) + attribute("data", data);
  text += attribute("operand_strides", operand_strides) + attribute("binds", a.binds);
  if (a.causal) text += " causal";
  if (a.wraps) text += " wraps";
  if (a.index_error) text += " index_error";
  return text;
}

// Every symbol is bound somewhere, so those places show them all.
std::string declare_integers(const Graph& graph) {
  std::set<std::string> names;
  const auto collect = [&](const std::vector<sym::Expr>& sizes) {
    for (const sym::Expr size : sizes) {
      if (size.kind() == sym::Kind::Symbol && !sym::is_size(size)) names.insert(size.name());
    }
  };
  collect(graph.size_inputs);
  for (const Node& node : graph.nodes) {
    collect(node.type.shape);
    collect(node.attributes.strides);
    collect(node.attributes.binds);
  }
  return names.empty() ? "" : fmt::format("integers [{}]\n", fmt::join(names, ", "));
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(&graph) {}

  std::string print() {
    // An input that follows some other node stays in the body, so that positions are kept.
    std::vector<std::string> parameters;
    std::string body;
    for (Value value = 0; value < graph_->nodes.size(); ++value) {
      if ((*graph_)[value].op == Op::Input && body.empty()) {
        parameters.push_back(parameter(value));
      } else {
        body += statement(value);
      }
    }
    for (const auto& [input, value] : graph_->writes) {
      body += fmt::format("  write %{}, %{}\n", input, value);
    }
    return fmt::format("{}{}graph({}){} {{\n{}{}}}\n", declare_integers(*graph_), declarations_,
                       fmt::join(parameters, ", "), attribute("sizes", graph_->size_inputs), body,
                       return_statement());
  }

 private:
  std::string parameter(Value value) {
    const Node& node = (*graph_)[value];
    return fmt::format("%{}: {}{}{}", value, node.type, attributes(node), refer_to(node.location));
  }

  std::string statement(Value value) {
    const Node& node = (*graph_)[value];
    return fmt::format("  %{} = {}{}{}{} : {}{}\n", value, node.op,
                       node.operands.empty() ? "" : " %", fmt::join(node.operands, ", %"),
                       attributes(node), node.type, refer_to(node.location));
  }

  [[nodiscard]] std::string return_statement() const {
    std::vector<std::string> outputs;
    for (const auto& [value, strides] : graph_->outputs) {
      outputs.push_back(fmt::format(" %{}{}", value, layout(strides, (*graph_)[value].type)));
    }
    return fmt::format("  return{}{}\n", fmt::join(outputs, ","),
                       attribute("sizes", graph_->size_outputs));
  }

  std::string refer_to(const Location& location) {
    if (!location) return "";
    const auto [entry, is_new] = numbers_.try_emplace(location.get(), numbers_.size());
    if (is_new) {
      declarations_ += fmt::format("@{} = {} {}:{} {} {}\n", entry->second, quote(location->op),
                                   quote(location->file), location->line, quote(location->function),
                                   quote(location->code));
    }
    return fmt::format(" @{}", entry->second);
  }

  const Graph* graph_;
  std::unordered_map<const SourceLine*, size_t> numbers_;
  std::string declarations_;
};

}  // namespace

std::string print(const Graph& graph) { return Printer(graph).print(); }

}  // namespace fw::graph
