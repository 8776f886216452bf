// The interpreter judges the passes and the kernels, so here it answers to values worked out
// without it.
#include <gtest/gtest.h>

#include "base/format.h"
#include "graph/text.h"
#include "harness.h"
#include "interp/interpreter.h"

namespace fw::interp {
namespace {

std::string elements(const Tensor& tensor) {
  std::vector<Scalar> values;
  values.reserve(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(tensor[i]);
  return fmt::format("{}", fmt::join(values, ", "));
}

struct Constant {
  std::string_view type;
  std::string_view data;
};

// The elements of `statement`, in which %0, %1 and so on are the constants.
std::string value_of(const std::vector<Constant>& constants, std::string_view statement) {
  std::string text = "graph() {";
  for (size_t i = 0; i < constants.size(); ++i) {
    text += fmt::format("%{} = constant data=[{}] : {}\n", i, constants[i].data, constants[i].type);
  }
  text += fmt::format("%result = {} return %result }}", statement);
  return elements(run(graph::parse(text), {}, {}).outputs.at(0));
}

std::string unary(std::string_view op, std::string_view from, std::string_view x,
                  std::string_view to) {
  const size_t n = test::words(std::string(x)).size();
  return value_of({{fmt::format("{}[{}]", from, n), x}}, fmt::format("{} %0 : {}[{}]", op, to, n));
}

std::string binary(std::string_view op, std::string_view from, std::string_view a,
                   std::string_view b, std::string_view to) {
  const size_t n = test::words(std::string(a)).size();
  const std::string type = fmt::format("{}[{}]", from, n);
  return value_of({{type, a}, {type, b}}, fmt::format("{} %0, %1 : {}[{}]", op, to, n));
}

TEST(Interpreter, IntegersWrap) {
  EXPECT_EQ(binary("add", "i8", "127, -128", "1, -1", "i8"), "-128, 127");
  EXPECT_EQ(binary("mul", "u8", "16, 255", "16, 255", "u8"), "0, 1");
  EXPECT_EQ(unary("abs", "i8", "-128, -5, 5", "i8"), "-128, 5, 5");
  EXPECT_EQ(binary("div", "i64", "-9223372036854775808, -7", "-1, 2", "i64"),
            "-9223372036854775808, -3");
  EXPECT_EQ(binary("rem", "i32", "-2147483648, -7, 7", "-1, 2, -2", "i32"), "0, -1, 1");
  EXPECT_EQ(binary("less", "u64", "1, 18446744073709551615", "18446744073709551615, 1", "bool"),
            "true, false");
}

TEST(Interpreter, ShiftsOutOfRangeLoseEveryBit) {
  EXPECT_EQ(binary("shl", "i8", "1, 1, 1", "7, 8, -1", "i8"), "-128, 0, 0");
  EXPECT_EQ(binary("shr", "i8", "-8, -8, 8", "1, 8, -1", "i8"), "-4, -1, 0");
  EXPECT_EQ(binary("shr", "u8", "255, 255", "1, 8", "u8"), "127, 0");
  EXPECT_EQ(unary("not", "bool", "true, false", "bool"), "false, true");
}

TEST(Interpreter, FloatsKeepNaNAndTheSignOfZero) {
  EXPECT_EQ(binary("max", "f32", "nan, 1, -0, 0", "1, nan, 0, -0", "f32"), "nan, nan, -0, 0");
  EXPECT_EQ(binary("min", "f32", "nan, 1, -0, 2", "1, nan, 0, 1", "f32"), "nan, nan, -0, 1");
  EXPECT_EQ(binary("not_equal", "f32", "nan, 0", "nan, -0", "bool"), "true, false");
  EXPECT_EQ(binary("less_equal", "f32", "nan, 0", "nan, -0", "bool"), "false, true");
  EXPECT_EQ(unary("round", "f32", "0.5, 1.5, 2.5, -0.5", "f32"), "0, 2, 2, -0");
  EXPECT_EQ(binary("rem", "f64", "-7.5, 1", "2, inf", "f64"), "-1.5, 1");
}

TEST(Interpreter, SixteenBitResultsRoundToEven) {
  EXPECT_EQ(binary("add", "f16", "2048, 2050", "1, 1", "f16"), "2048, 2052");
  EXPECT_EQ(binary("add", "bf16", "256, 258", "1, 1", "bf16"), "256, 260");
  EXPECT_EQ(unary("cast", "f32", "65519, 65520, 2.9802322e-08, 3e-08, -1e-10", "f16"),
            "65504, inf, 0, 5.9604645e-08, -0");
  // Rounded once this would be 2050: float32 first drops what lies beyond the tie.
  EXPECT_EQ(unary("cast", "f64", "2049.0000001", "f16"), "2048");
  EXPECT_EQ(unary("bitcast", "f16", "1, -2, 65504", "u16"), "15360, 49152, 31743");
}

TEST(Interpreter, CastsFollowPyTorchOnX86) {
  EXPECT_EQ(unary("cast", "f32", "-1.9, nan, 3e9", "i32"), "-1, -2147483648, -2147483648");
  EXPECT_EQ(unary("cast", "f32", "inf, 3e9", "i64"), "-9223372036854775808, 3000000000");
  EXPECT_EQ(unary("cast", "f64", "-1, 300, nan, 3000000001", "u8"), "255, 44, 0, 1");
  EXPECT_EQ(unary("cast", "f64", "200, 3000000001", "i8"), "-56, 0");
  EXPECT_EQ(unary("cast", "f64", "1e19, -1", "u64"), "10000000000000000000, 18446744073709551615");
  EXPECT_EQ(unary("cast", "f32", "nan, -0, 0.1", "bool"), "true, false, true");
  EXPECT_EQ(unary("cast", "i16", "256, 0", "bool"), "true, false");
  EXPECT_EQ(unary("cast", "i64", "4611686293305294849", "f32"), "4.6116866e+18");
}

constexpr Constant kMatrix{"i32[2, 3]", "1, 2, 3, 4, 5, 6"};

TEST(Interpreter, MovesElements) {
  EXPECT_EQ(value_of({kMatrix}, "permute %0 axes=[1, 0] : i32[3, 2]"), "1, 4, 2, 5, 3, 6");
  EXPECT_EQ(value_of({{"i32[2, 1]", "1, 2"}}, "broadcast %0 : i32[2, 2]"), "1, 1, 2, 2");
  EXPECT_EQ(value_of({kMatrix}, "slice %0 sizes=[0, 2] steps=[1, -2] : i32[2, 2]"), "3, 1, 6, 4");
  EXPECT_EQ(value_of({kMatrix, {"i32[2, 1]", "7, 8"}}, "concat %1, %0 axes=[1] : i32[2, 4]"),
            "7, 1, 2, 3, 8, 4, 5, 6");
  EXPECT_EQ(value_of({kMatrix, {"i64[2]", "-1, 0"}}, "gather %0, %1 axes=[0, -1] wraps : i32[2]"),
            "3, 4");
}

TEST(Interpreter, Reduces) {
  EXPECT_EQ(value_of({kMatrix}, "sum %0 axes=[0] : i32[3]"), "5, 7, 9");
  EXPECT_EQ(value_of({kMatrix}, "prod %0 axes=[0, 1] : i32[]"), "720");
  EXPECT_EQ(value_of({kMatrix}, "reduce_min %0 axes=[1] : i32[2]"), "1, 4");
  EXPECT_EQ(value_of({{"f32[3]", "1, nan, 2"}}, "reduce_max %0 axes=[0] : f32[]"), "nan");
  EXPECT_EQ(value_of({{"f32[3]", "1e10, 1, -1e10"}}, "sum %0 axes=[0] : f32[]"), "1");
}

TEST(Interpreter, AnEmptyReductionGivesTheIdentity) {
  EXPECT_EQ(value_of({{"f16[0]", ""}}, "prod %0 axes=[0] : f16[]"), "1");
  EXPECT_EQ(value_of({{"f32[0]", ""}}, "reduce_max %0 axes=[0] : f32[]"), "-inf");
  EXPECT_EQ(value_of({{"i8[0]", ""}}, "reduce_max %0 axes=[0] : i8[]"), "-128");
  EXPECT_EQ(value_of({{"u8[0]", ""}}, "reduce_min %0 axes=[0] : u8[]"), "255");
  EXPECT_EQ(value_of({{"bool[0]", ""}}, "reduce_min %0 axes=[0] : bool[]"), "true");
}

TEST(Interpreter, MultipliesMatrices) {
  EXPECT_EQ(value_of({kMatrix, {"i32[3, 1]", "1, 10, -100"}}, "matmul %0, %1 : i32[2, 1]"),
            "-279, -546");
  EXPECT_EQ(value_of({{"f32[2, 1, 2]", "1, 2, 3, 4"}, {"f32[2, 2, 1]", "1, 10, 100, 1000"}},
                     "matmul %0, %1 : f32[2, 1, 1]"),
            "21, 4300");
  EXPECT_EQ(value_of({{"f32[1, 0]", ""}, {"f32[0, 2]", ""}}, "matmul %0, %1 : f32[1, 2]"), "0, 0");
}

TEST(Interpreter, Attends) {
  // The scale is log(3), so the two keys weigh 1 and 3.
  const std::vector<Constant> operands{{"f32[2, 1]", "1, 1"},
                                       {"f32[2, 1]", "0, 1"},
                                       {"f32[2, 1]", "4, 8"},
                                       {"f32[]", "1.0986123"},
                                       {"f32[2, 2]", "-inf, -inf, -inf, 0"}};
  EXPECT_EQ(value_of(operands, "attention %0, %1, %2, %3 : f32[2, 1]"), "7, 7");
  EXPECT_EQ(value_of(operands, "attention %0, %1, %2, %3 causal : f32[2, 1]"), "4, 7");
  EXPECT_EQ(value_of(operands, "attention %0, %1, %2, %3, %4 : f32[2, 1]"), "0, 8");
}

TEST(Interpreter, WindowsScansAndConvolutions) {
  const std::vector<Constant> x{{"i32[5]", "1, 2, 3, 4, 5"}};
  EXPECT_EQ(value_of(x, "windows %0 axes=[0] sizes=[2, 1] : i32[2, 3]"), "1, 2, 3, 3, 4, 5");
  EXPECT_EQ(value_of(x, "scan %0 axes=[0] combine=prod : i32[5]"), "1, 2, 6, 24, 120");
  EXPECT_EQ(value_of({{"i32[1, 1, 1, 4]", "1, 2, 3, 4"}, {"i32[1, 1, 1, 2]", "10, 1"}},
                     "convolve %0, %1 sizes=[2, 2, 1] : i32[1, 1, 1, 3]"),
            "2, 24, 40");
}

// The authors' answer for a key and a counter of zeros starts with 6627e8d5 e169c58d.
TEST(Interpreter, PhiloxGivesItsKnownAnswer) {
  EXPECT_EQ(value_of({{"i64[]", "0"}}, "philox %0, %0 : i64[]"),
            std::to_string(static_cast<int64_t>(0xe169c58d6627e8d5)));
}

TEST(Interpreter, IrregularOps) {
  const std::vector<Constant> operands{
      {"i32[3]", "1, 2, 3"}, {"i32[3]", "10, 20, 30"}, {"i64[3]", "2, 0, 2"}};
  EXPECT_EQ(value_of(operands, "scatter %0, %1, %2 axes=[-1] : i32[3]"), "20, 2, 30");
  EXPECT_EQ(value_of(operands, "scatter %0, %1, %2 axes=[-1] combine=sum : i32[3]"), "21, 2, 43");
  EXPECT_EQ(value_of(operands, "repeat %2 : i64[4]"), "0, 0, 2, 2");
  EXPECT_EQ(value_of({{"bool[3]", "false, true, true"}}, "repeat %0 : i64[2]"), "1, 2");
  EXPECT_EQ(value_of({{"i8[4, 2]", "1, 5, -1, 9, 1, 4, -1, 9"}}, "argsort %0 : i64[3]"), "1, 3, 2");
}

TEST(Interpreter, FailsAsAProgramWould) {
  EXPECT_EQ(test::error_of([] { binary("div", "i32", "1", "0", "i32"); }),
            "div: ZeroDivisionError: integer division or remainder by zero");
  EXPECT_EQ(test::error_of<IndexError>([] {
              value_of({kMatrix, {"i64[2]", "0, -1"}},
                       "gather %0, %1 axes=[0, -1] index_error : i32[2]");
            }),
            "gather: index -1 is out of range for an axis of size 3");
}

TEST(Interpreter, RunsAGraphWithSymbolsHostCallsAndWrites) {
  const graph::Graph graph = graph::parse(R"(
    graph(%x: i64[n]) {
      %count = iota : i64[n]
      %call = host_call %count number=7 sizes=[n - 1] operand_strides=[[1]] binds=[m] : opaque
      %head = result %call : i64[m]
      write %x, %count
      return %head, %x sizes=[m + n]
    })");
  const Host take_head = [](int64_t callee, Operands operands, std::span<const int64_t> sizes) {
    EXPECT_EQ(callee, 7);
    Tensor head = Tensor::zeros(DType::I64, {sizes[0]});
    std::copy_n(operands[0]->data.begin(), head.data.size(), head.data.begin());
    return HostResults{{head}, {sizes[0]}};
  };
  const std::vector<Tensor> inputs{Tensor::zeros(DType::I64, {3})};
  const Symbols symbols{{sym::size("n"), 3}};

  const Results results = run(graph, inputs, symbols, take_head);
  EXPECT_EQ(elements(results.outputs[0]), "0, 1");
  EXPECT_EQ(elements(results.outputs[1]), "0, 0, 0");
  EXPECT_EQ(elements(results.inputs[0]), "0, 1, 2");
  EXPECT_EQ(results.size_outputs, std::vector<int64_t>{5});

  EXPECT_THROW(run(graph, inputs, symbols), Unsupported);
  EXPECT_EQ(test::error_of([&] { run(graph, inputs, {{sym::size("n"), 4}}); }),
            "input: got i64[3], expected i64[4]");
}

}  // namespace
}  // namespace fw::interp
