// The type rules of the ops that have no tensor of their own, and of their results. The sizes and
// strides that cross into a region are checked when it is called.
#include "graph/site.h"

namespace fw::graph {
namespace {

void expect_symbols(const Site& site) {
  for (const sym::Expr bound : site.attributes().binds) {
    if (bound.kind() != sym::Kind::Symbol) site.fail("binds {}, expected a symbol", bound);
  }
}

void expect_number(const Site& site, std::string_view what, size_t actual, size_t expected) {
  if (actual != expected) site.fail("got {} {}, expected {}", actual, what, expected);
}

bool is_like(const Type& a, const Type& b) { return a.dtype == b.dtype && a.rank() == b.rank(); }

const Type& output_type(const Graph& region, size_t number) {
  return region[region.outputs[number].value].type;
}

// Returns them, once it is known that each takes the operands.
const std::vector<Region>& two_regions(const Site& site) {
  const Attributes& attributes = site.attributes();
  expect_number(site, "regions", attributes.regions.size(), 2);
  for (const Region& region : attributes.regions) {
    expect_number(site, "operands", site.count(), region->inputs.size());
    expect_number(site, "sizes", attributes.sizes.size(), region->size_inputs.size());
    expect_number(site, "writes in a region", region->writes.size(), 0);
    for (size_t i = 0; i < site.count(); ++i) {
      const Type& input = (*region)[region->inputs[i]].type;
      if (!is_like(site.type(i), input)) site.expected(i, "{} to match a region's input", input);
    }
  }
  return attributes.regions;
}

}  // namespace

Type no_type(const Site& /*site*/) { return {}; }

Type bind_type(const Site& site) {
  if (site.type(0) != Type{DType::I64, {}}) site.expected(0, "i64[]");
  expect_number(site, "symbols", site.attributes().binds.size(), 1);
  expect_symbols(site);
  return {};
}

Type call_type(const Site& site) {
  const std::vector<Strides>& strides = site.attributes().operand_strides;
  if (strides.size() != site.count()) {
    site.fail("got strides for {} operands, expected {}", strides.size(), site.count());
  }
  for (size_t i = 0; i < site.count(); ++i) site.expect_rank(i, strides[i].size(), "strides");
  expect_symbols(site);
  return {};
}

Type branch_type(const Site& site) {
  for (const Region& region : two_regions(site)) {
    expect_number(site, "symbols", site.attributes().binds.size(), region->size_outputs.size());
  }
  return call_type(site);
}

Type loop_type(const Site& site) {
  const Graph& test = *two_regions(site)[0];
  const Graph& body = *site.attributes().regions[1];
  expect_number(site, "size outputs of the test", test.size_outputs.size(), 1);
  expect_number(site, "symbols", site.attributes().binds.size(), 0);
  site.expect_count(body.outputs.size(), kMany);
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    const Type& next = output_type(body, i);
    if (!is_like(site.type(i), next)) site.expected(i, "{} to match the body's output", next);
  }
  return call_type(site);
}

Type result_type(const Site& site) {
  const Node& call = site.operand(0);
  if (kind(call.op) != OpKind::Call) site.expected(0, "a call");
  const int64_t number = site.attributes().number;
  if (number < 0) site.fail("got number {}, expected 0 or more", number);
  // A loop's test has no say in its results.
  for (size_t i = call.op == Op::Loop ? 1 : 0; i < call.attributes.regions.size(); ++i) {
    const Graph& region = *call.attributes.regions[i];
    if (std::cmp_greater_equal(number, region.outputs.size()) ||
        !is_like(output_type(region, number), site.claimed())) {
      site.fail("a region has no output {} like {}", number, site.claimed());
    }
  }
  return laid_out_type(site);
}

}  // namespace fw::graph
