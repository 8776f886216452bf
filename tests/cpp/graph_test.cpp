#include <gtest/gtest.h>

#include "base/format.h"
#include "graph/builder.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "harness.h"

namespace fw::graph {
namespace {

using test::error_of;

// The error, without its place in the text, of a graph with these inputs and this body.
std::string error_in(std::string_view inputs, std::string_view body,
                     std::string_view outputs = "") {
  const std::string error =
      error_of([&] { parse(fmt::format("graph({}) {{ {} return {} }}", inputs, body, outputs)); });
  return error.starts_with("line") ? error.substr(error.find(": ") + 2) : error;
}

TEST(Builder, AnErrorNamesTheOpTheValuesAndTheUsersLine) {
  Graph graph;
  Builder builder(graph);
  const Value h = builder.input({DType::F32, {sym::size("seq"), 768}}, {768, 1});
  const Value w = builder.input({DType::F32, {512, 768}}, {768, 1});
  builder.locate(std::make_shared<SourceLine>(
      SourceLine{"aten.mm.default", "model.py", 42, "forward", "return h @ self.w_out"}));
  EXPECT_EQ(error_of([&] { builder.matmul(h, w); }),
            "matmul: %1 is f32[512, 768], expected 768 rows to match the columns of %0: "
            "f32[seq, 768]\n  at model.py:42, in forward: return h @ self.w_out");
  EXPECT_EQ(graph.nodes.size(), 2U);
}

TEST(Builder, InfersTypes) {
  Graph graph;
  Builder b(graph);
  const sym::Expr n = sym::size("n");
  const Value x = b.input({DType::F16, {2, n, 4}}, {4 * n, 4, 1});
  const Value ids = b.broadcast(b.reshape(b.iota(3), {3, 1}), {3, 4});
  const Value scale = b.cast(b.size(n), DType::F32);
  const auto type = [&](Value value) { return to_string(b.type(value)); };

  EXPECT_EQ(type(b.elementwise(Op::Less, {x, x})), "bool[2, n, 4]");
  EXPECT_EQ(type(b.bitcast(x, DType::U16)), "u16[2, n, 4]");
  EXPECT_EQ(type(b.slice(x, {1, 0, 3}, {1, 1, -2}, {1, n, 2})), "f16[1, n, 2]");
  EXPECT_EQ(type(b.concat({x, x, x}, 1)), "f16[2, 3*n, 4]");
  EXPECT_EQ(type(b.gather(x, {ids, ids}, {kIndexed, kIndexed, 1}, false, {})), "f16[3, 4]");
  EXPECT_EQ(type(b.reduce(Op::Sum, x, {0, 2})), "f16[n]");
  EXPECT_EQ(type(b.matmul(x, b.permute(x, {0, 2, 1}))), "f16[2, n, n]");
  EXPECT_EQ(type(b.attention(x, x, x, scale, {}, true, false)), "f16[2, n, 4]");
  EXPECT_NO_THROW(verify(graph));
}

TEST(Builder, RejectsAnOpOfTheWrongKindOrAnUnknownValue) {
  Graph graph;
  Builder builder(graph);
  const Value x = builder.iota(3);
  EXPECT_EQ(error_of([&] { builder.elementwise(Op::Sum, {x}); }), "sum is not elementwise");
  EXPECT_EQ(error_of([&] { builder.reduce(Op::Neg, x, {}); }), "neg is not a reduction");
  EXPECT_EQ(error_of([&] { builder.cast(7, DType::F32); }), "cast: %7 is not defined");
}

struct Mistake {
  std::string_view inputs;
  std::string_view body;
  std::string_view error;
};

// clang-format off
constexpr auto kMistakes = std::to_array<Mistake>({
    {"%0: f32[-1]", "", "input: f32[-1] has a negative size"},
    {"%0: f32[2, 2] strides=[1]", "", "input: got strides [1], expected one for each axis of f32[2, 2]"},
    {"", "%0 = constant data=[1] : f32[2]", "constant: got 4 bytes, expected 8 for f32[2]"},
    {"%0: f32[n]", "%1 = constant : f32[n]", "constant: f32[n] has a symbolic size"},
    {"", "%0 = iota : i64[]", "iota: got i64[], expected rank 1"},
    {"%0: f32[]", "%1 = add %0 : f32[]", "add: got 1 operands, expected 2"},
    {"%0: f32[n], %1: f32[m]", "%2 = add %0, %1 : f32[n]", "add: %1 is f32[m], expected f32[n] to match %0: f32[n]"},
    {"%0: i32[]", "%1 = exp %0 : i32[]", "exp: %0 is i32[], expected floats"},
    {"%0: bool[]", "%1 = add %0, %0 : bool[]", "add: %0 is bool[], expected numbers"},
    {"%0: opaque", "%1 = cast %0 : f32[]", "cast: %0 is opaque, expected a known dtype"},
    {"%0: f32[]", "%1 = cast %0 : opaque", "cast: cannot turn %0: f32[] into opaque"},
    {"%0: f32[]", "%1 = where %0, %0, %0 : f32[]", "where: %0 is f32[], expected bool[] to match %0: f32[]"},
    {"%0: f32[]", "%1 = bitcast %0 : i64[]", "bitcast: %0 is f32[], expected a dtype as wide as i64"},
    {"%0: f32[n]", "%1 = reshape %0 : f32[n + 1]", "reshape: %0 is f32[n], expected n + 1 elements to fill f32[n + 1]"},
    {"%0: f32[2]", "%1 = broadcast %0 : f32[4]", "broadcast: %0 is f32[2], expected 1 or 4 along axis 0 to grow into f32[4]"},
    {"%0: f32[]", "%1 = broadcast %0 : f32[4]", "broadcast: %0 is f32[], expected rank 1 to match the result"},
    {"%0: f32[2, 2]", "%1 = permute %0 axes=[0, 0] : f32[2, 2]", "permute: got axes [0, 0], expected each axis of %0: f32[2, 2] once"},
    {"%0: f32[4]", "%1 = slice %0 sizes=[0] steps=[2] : f32[3]", "slice: %0 is f32[4], expected an element 4 along axis 0"},
    {"%0: f32[4]", "%1 = slice %0 sizes=[1] steps=[-1] : f32[3]", "slice: %0 is f32[4], expected an element -1 along axis 0"},
    {"%0: f32[4]", "%1 = slice %0 sizes=[0] steps=[0] : f32[3]", "slice: the step along axis 0 is 0"},
    {"%0: f32[2, 3], %1: f32[4, 5]", "%2 = concat %0, %1 axes=[0] : f32[6, 3]", "concat: %1 is f32[4, 5], expected f32[4, 3] to match %0: f32[2, 3]"},
    {"%0: f32[2]", "%1 = concat %0 axes=[1] : f32[2]", "concat: got axes [1], expected one axis of %0: f32[2]"},
    {"%0: f32[2], %1: i32[2]", "%2 = gather %0, %1 axes=[-1] : f32[2]", "gather: %1 is i32[2], expected i64 indices"},
    {"%0: f32[2], %1: i64[2]", "%2 = gather %0, %1 axes=[0] : f32[2]", "gather: got axes [0], expected 1 of them to be indexed"},
    {"%0: f32[2, 3], %1: i64[4]", "%2 = gather %0, %1 axes=[-1, 0] : f32[4]", "gather: %0 is f32[2, 3], expected 4 along axis 1 to match %1: i64[4]"},
    {"%0: f32[2], %1: i64[3]", "%2 = scatter %0, %0, %1 axes=[-1] : f32[2]", "scatter: %0 is f32[2], expected f32[3] to match %1: i64[3]"},
    {"%0: i32[2]", "%1 = repeat %0 : i64[2]", "repeat: %0 is i32[2], expected a vector of bool or i64"},
    {"%0: i32[2, 1]", "%1 = argsort %0 : i64[3]", "argsort: %0 is i32[2, 1], expected 3 rows or more"},
    {"%0: i64[1]", "%1 = bind %0 binds=[u] : opaque", "bind: %0 is i64[1], expected i64[]"},
    {"", "%0 = check : opaque %1 = host_call %0 operand_strides=[[]] : opaque", "host_call: %0 is opaque, expected a tensor"},
    {"", "%0 = branch graph() { return } : opaque", "branch: got 1 regions, expected 2"},
    {"", "%0 = branch binds=[u] graph() { return sizes=[1] } graph() { return } : opaque", "branch: got 1 symbols, expected 0"},
    {"", "%0 = branch graph() { return } graph() { return } : opaque %1 = result %0 : f32[]", "result: a region has no output 0 like f32[]"},
    {"%0: f32[]", "%1 = loop %0 operand_strides=[[]] graph(%0: i8[]) { return sizes=[0] } graph(%0: f32[]) { return } : opaque", "loop: %0 is f32[], expected i8[] to match a region's input"},
    {"%0: f32[2, 3]", "%1 = sum %0 axes=[1, 0] : f32[]", "sum: got axes [1, 0], expected ascending axes of %0: f32[2, 3]"},
    {"%0: f32[2]", "%1 = matmul %0, %0 : f32[]", "matmul: %0 is f32[2], expected rank 2 or more"},
    {"%0: f32[2, 3, 3], %1: f32[3, 3]", "%2 = matmul %0, %1 : f32[2, 3, 3]", "matmul: %1 is f32[3, 3], expected f32[2, 3, 3] to match %0: f32[2, 3, 3]"},
    {"%0: f16[2, 3], %1: f16[]", "%2 = attention %0, %0, %0, %1 : f16[2, 3]", "attention: %1 is f16[], expected f32[] to match %0: f16[2, 3]"},
    {"%0: f32[2, 3], %1: f32[]", "%2 = attention %0, %0, %0, %1, %0 : f32[2, 3]", "attention: %0 is f32[2, 3], expected f32[2, 2] to match %0: f32[2, 3]"},
    {"%0: f32[2]", "%1 = host_call %0 : opaque", "host_call: got strides for 0 operands, expected 1"},
    {"", "%0 = host_call binds=[2] : opaque", "host_call: binds 2, expected a symbol"},
    {"%0: opaque", "%1 = result %0 : f32[]", "result: %0 is opaque, expected a call"},

    {"%0: f32[n*n]", "", "input: n has no value yet: no input or earlier node binds it"},
    {"%0: i64[]", "%1 = bind %0 binds=[u] : opaque %2 = bind %0 binds=[u] : opaque", "u is bound twice"},
    {"", "%0 = check condition=[u <= 1] : opaque", "check: u has no value yet: no input or earlier node binds it"},
    {"", "%0 = iota : i64[n] %1 = host_call binds=[n] : opaque", "iota: n has no value yet: no input or earlier node binds it"},
    {"%0: f32[2]", "%1 = neg %0 : f32[2] write %1, %0", "write: %1 is not an input"},
    {"%0: f32[2], %1: f32[3]", "write %0, %1", "write: %1 is f32[3], expected f32[2] to match %0"},
    {"%0: f32[2]", "write %0, %0 write %0, %0", "write: %0 is written twice"},
});
// clang-format on

TEST(Verify, ExplainsEachMistake) {
  for (const auto& [inputs, body, error] : kMistakes) EXPECT_EQ(error_in(inputs, body), error);
}

TEST(Verify, AllowsWhatIsNotProvablyWrong) {
  EXPECT_EQ(error_in("%0: f32[n], %1: f32[m]", "%2 = reshape %0 : f32[m]"), "no error");
  EXPECT_EQ(error_in("%0: f32[n]", "%1 = slice %0 sizes=[5] steps=[1] : f32[3]"), "no error");
  EXPECT_EQ(error_in("%0: f32[4]", "%1 = slice %0 sizes=[4] steps=[1] : f32[0]"), "no error");
  EXPECT_EQ(error_in("%0: f32[2*n], %1: f32[4] strides=[n]", ""), "no error");
}

TEST(Verify, ChecksOutputs) {
  EXPECT_EQ(error_in("%0: f32[2]", "", "%0 strides=[]"),
            "return: got strides [], expected one for each axis of %0: f32[2]");
  EXPECT_EQ(error_in("", "%0 = host_call : opaque", "%0"),
            "return: %0 is a host_call, expected a tensor");
  EXPECT_EQ(error_in("", "", "sizes=[n]"),
            "return: n has no value yet: no input or earlier node binds it");
}

TEST(Verify, ChecksWhatTextCannotExpress) {
  const auto error_after = [](auto damage) {
    Graph graph = parse("graph(%0: f32[n]) { %1 = neg %0 : f32[n] return %1 }");
    damage(graph);
    return error_of([&] { verify(graph); });
  };
  EXPECT_EQ(error_after([](Graph& g) { g.nodes[1].operands = {1}; }),
            "neg: %1 reads %1, expected an earlier value");
  EXPECT_EQ(error_after([](Graph& g) { g.inputs.clear(); }),
            "the inputs are [], expected the input nodes in order: [0]");
  EXPECT_EQ(error_after([](Graph& g) { g.outputs[0].value = 2; }), "return: %2 is not defined");
  EXPECT_EQ(error_after([](Graph& g) { g.size_inputs = {sym::integer("n")}; }),
            "two different symbols are named n");
}

}  // namespace
}  // namespace fw::graph
