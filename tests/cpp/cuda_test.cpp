// Runs the generated CUDA source on the emulated GPU, and compares it with the interpreter.
#include <gtest/gtest.h>

#include "compiler/compiler.h"
#include "emulator/driver.h"
#include "experiment.h"
#include "graph/text.h"
#include "harness.h"
#include "lower/cuda/schedule.h"
#include "random_graphs.h"
#include "runtime/cuda/gpu.h"
#include "samples.h"

namespace fw::test {
namespace {

using graph::Op;

// With few multiprocessors, small cases reach the schedules for large ones.
compiler::Options emulated(int multiprocessors = 108, const char* target = "cuda:sm_80") {
  compiler::Options options{target::find(target)};
  options.target.gpu->nvrtc = "libcuda.so.1";
  options.target.gpu->multiprocessors = multiprocessors;
  return options;
}

runtime::Executable load(const graph::Graph& graph, const compiler::Options& options = emulated()) {
  return runtime::Executable(compiler::compile(graph, options).program, runtime::cuda::on_gpu(0));
}

bool has_any(const graph::Graph& graph, const std::function<bool(const graph::Node&)>& is_wanted) {
  return std::ranges::any_of(graph.nodes, [&](const graph::Node& node) {
    return is_wanted(node) || std::ranges::any_of(node.attributes.regions, [&](auto& region) {
             return has_any(*region, is_wanted);
           });
  });
}

bool lacks_a_kernel(const graph::Node& node) {
  return !lower::cuda::has_kernel(node.op) || node.attributes.ragged;
}

bool is_matmul(const graph::Node& node) { return node.op == Op::Matmul; }

bool is_narrow(const graph::Node& node) { return size_of(node.type.dtype) <= 2; }

bool depends_on_the_gpu(const graph::Node& node) {
  return kind(node.op) == graph::OpKind::Reduction || is_matmul(node) || node.op == Op::Scatter;
}

std::vector<KernelCase> with_kernels(std::vector<KernelCase> cases) {
  std::erase_if(cases, [](const KernelCase& c) {
    return c.one_target || has_any(graph::parse(c.graph), lacks_a_kernel);
  });
  return chosen(cases);
}

class CudaKernels : public testing::TestWithParam<KernelCase> {};

TEST_P(CudaKernels, MatchTheInterpreter) {
  const KernelCase& c = GetParam();
  const graph::Graph graph = graph::parse(c.graph);
  const std::vector<Experiment> experiments = experiments_of(graph, c);
  std::vector gpus = {emulated()};
  if (has_any(graph, depends_on_the_gpu)) gpus.push_back(emulated(1));
  if (has_any(graph, is_matmul) && has_any(graph, is_narrow))
    gpus.insert(gpus.end(), {emulated(132, "cuda:sm_90a"), emulated(2, "cuda:sm_90a")});
  for (const compiler::Options& gpu : gpus) {
    SCOPED_TRACE(gpu.target.name + " with " +
                 std::to_string(gpu.target.gpu.value().multiprocessors));
    const runtime::Executable executable = load(graph, gpu);
    for (const Experiment& experiment : experiments)
      experiment.check(executable, {c.ulps, fraction_for(graph)});
  }
}

INSTANTIATE_TEST_SUITE_P(All, CudaKernels, testing::ValuesIn(with_kernels(kernel_cases())),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Gpu, CudaKernels, testing::ValuesIn(with_kernels(cases_in("gpu_kernels"))),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Random, CudaKernels, testing::ValuesIn(with_kernels(random_cases())),
                         name_of);

Trial trial_at(int64_t n, double low = 0, double high = 3) {
  return {{{sym::size("n"), n}}, [=](size_t input, DType dtype, interp::Shape shape) {
            return random_tensor(dtype, std::move(shape), low, high, input);
          }};
}

// What the driver was asked for meanwhile.
EmulatedCounts counts_of(const std::function<void()>& action) {
  const EmulatedCounts a = emulated_counts();
  action();
  const EmulatedCounts b = emulated_counts();
  return {b.launches - a.launches,
          b.side_launches - a.side_launches,
          b.graph_launches - a.graph_launches,
          b.node_updates - a.node_updates,
          b.waits - a.waits,
          b.modules - a.modules,
          b.allocations - a.allocations,
          b.frees - a.frees};
}

constexpr const char* kTwoBranches =
    R"(graph(%x: i32[n, 8], %y: i32[n, 8], %w: i32[8, 8], %v: i32[8, 8]) {
  %0 = matmul %x, %w : i32[n, 8]
  %1 = matmul %y, %v : i32[n, 8]
  %2 = permute %1 axes=[1, 0] : i32[8, n]
  %3 = matmul %0, %2 : i32[n, n]
  return %3
})";

TEST(Gpu, BranchesRunOnSideStreamsAndRepeatedSizesReplay) {
  const graph::Graph graph = graph::parse(kTwoBranches);
  const runtime::Executable executable = load(graph);
  const auto run = [&](int64_t n, Flush flush) {
    const Experiment experiment(graph, trial_at(n));
    return counts_of(
        [&] { EXPECT_EQ(experiment.run(executable, 1, flush), experiment.expected()); });
  };
  const EmulatedCounts first = run(5, Flush::End);
  EXPECT_EQ(first.launches, 3);
  EXPECT_EQ(first.side_launches, 1);
  EXPECT_EQ(first.waits, 0);
  EXPECT_EQ(run(9, Flush::End).graph_launches, 0);
  EXPECT_EQ(run(5, Flush::End).graph_launches, 1);

  const EmulatedCounts moved = run(5, Flush::Start);
  EXPECT_EQ(moved.launches, 0);
  EXPECT_EQ(moved.graph_launches, 1);
  EXPECT_EQ(moved.node_updates, 3);
}

TEST(Gpu, WithoutStreamsKernelsRunInOrder) {
  const graph::Graph graph = graph::parse(kTwoBranches);
  compiler::Options options = emulated();
  options.streams = false;
  const runtime::Executable executable = load(graph, options);
  const Experiment experiment(graph, trial_at(5));
  EXPECT_EQ(counts_of([&] { experiment.check(executable, {}); }).side_launches, 0);
}

constexpr const char* kLookUp = R"(graph(%table: f16[n, 40], %ids: i64[50, 1], %w: f16[40, 9]) {
  %0 = broadcast %ids : i64[50, 40]
  %1 = gather %table, %0 axes=[-1, 1] : f16[50, 40]
  %2 = matmul %1, %w : f16[50, 9]
  return %2
})";

TEST(Gpu, ABadIndexAmongThreadsInLockstepRaisesAndTheNextCallWorks) {
  const graph::Graph graph = graph::parse(kLookUp);
  const runtime::Executable executable = load(graph);
  for (const int64_t rows : {3, 0}) {
    EXPECT_NE(
        Experiment(graph, trial_at(rows, 1e4, 1e4))
            .run(executable)
            .error.find("index 10000 is out of range for an axis of size " + std::to_string(rows)),
        std::string::npos);
  }
  Experiment(graph, trial_at(4)).check(executable, {.fraction = fraction_for(graph)});
}

TEST(Gpu, ACallWaitsOnceAndQueuesEverythingBefore) {
  const graph::Graph graph = graph::parse(R"(graph(%x: i32[n, 8], %by: i32[n, 8], %w: i32[8, 8]) {
    %0 = div %x, %by : i32[n, 8]
    %1 = matmul %0, %w : i32[n, 8]
    %2 = matmul %1, %w : i32[n, 8]
    return %0, %2
  })");
  for (const int divisor : {0, 2}) {
    const Experiment experiment(graph, trial_at(5, divisor, divisor));
    const runtime::Executable executable = load(graph);
    const EmulatedCounts counts =
        counts_of([&] { EXPECT_EQ(experiment.run(executable), experiment.expected()); });
    EXPECT_EQ(counts.launches, 3);
    EXPECT_EQ(counts.waits, 1);
  }
}

TEST(Gpu, ACaptureGetsPlainLaunchesOrAnError) {
  const graph::Graph branches = graph::parse(kTwoBranches);
  const graph::Graph look_up = graph::parse(kLookUp);
  const runtime::Executable plain = load(branches);
  const runtime::Executable checked = load(look_up);
  emulate_capture(true);
  const EmulatedCounts counts =
      counts_of([&] { Experiment(branches, trial_at(5)).check(plain, {}); });
  const std::string error =
      error_of<Unsupported>([&] { return Experiment(look_up, trial_at(4)).run(checked); });
  emulate_capture(false);
  EXPECT_EQ(counts.launches, 6);
  EXPECT_EQ(counts.side_launches, 0);
  EXPECT_NE(error.find("cannot be captured"), std::string::npos) << error;
}

constexpr const char* kWithConstant = R"(graph(%x: i32[n, 4]) {
  %0 = constant data=[3, 1, 4, 1] : i32[1, 4]
  %1 = broadcast %0 : i32[n, 4]
  %2 = add %x, %1 : i32[n, 4]
  return %2
})";

// What the driver was asked for, from the loading of a program to its end.
EmulatedCounts counts_of_a_life(const char* text, bool is_captured = false) {
  const graph::Graph graph = graph::parse(text);
  return counts_of([&] {
    const runtime::Executable executable = load(graph);
    emulate_capture(is_captured);
    Experiment(graph, trial_at(4)).check(executable, {.fraction = fraction_for(graph)});
    emulate_capture(false);
  });
}

TEST(Gpu, ProgramsComeAndGoWhileAnotherThreadCaptures) {
  emulate_capture_elsewhere(true);
  const EmulatedCounts first = counts_of_a_life(kWithConstant);
  const EmulatedCounts second = counts_of_a_life(kWithConstant);
  const EmulatedCounts checked = counts_of_a_life(kLookUp);
  emulate_capture_elsewhere(false);
  EXPECT_EQ(first.allocations, 1);
  EXPECT_EQ(first.frees, 1);
  EXPECT_EQ(second.modules, 0);
  EXPECT_GT(checked.waits, 0);
}

TEST(Gpu, WhatAUsersGraphHasCapturedOutlivesTheProgram) {
  const EmulatedCounts counts = counts_of_a_life(kWithConstant, /*is_captured=*/true);
  EXPECT_EQ(counts.allocations, 1);
  EXPECT_EQ(counts.frees, 0);
}

TEST(Gpu, AKernelThatNvrtcHasSeenBeforeStillTellsItsRegisters) {
  const graph::Graph graph = graph::parse(kWithConstant);
  for (const int multiprocessors : {71, 72}) {  // so that our own cache misses
    const program::Program program = compiler::compile(graph, emulated(multiprocessors)).program;
    EXPECT_EQ(program.code.at(0)->resources, "1 registers, 0 bytes spilled");
  }
}

TEST(Gpu, WhatIsMissingIsNamed) {
  const graph::Graph graph = graph::parse(kTwoBranches);
  const program::Program program = compiler::compile(graph, emulated()).program;
  EXPECT_EQ(error_of<Unsupported>([&] { runtime::Executable{program}; }),
            "a program for cuda:sm_80 cannot run on a CPU");
  EXPECT_EQ(error_of<Unsupported>([&] { runtime::Executable(program, runtime::cuda::on_gpu(7)); }),
            "CUDA failed to find the GPU: invalid device ordinal");

  compiler::Options options = emulated();
  options.target.gpu->nvrtc = "libabsent.so";
  EXPECT_TRUE(error_of<Unsupported>([&] {
                compiler::compile(graph, options);
              }).starts_with("NVRTC cannot be loaded: libabsent.so"));
  options.target.gpu->nvrtc = "libm.so.6";
  EXPECT_EQ(error_of<Unsupported>([&] { compiler::compile(graph, options); }),
            "NVRTC is too old: it lacks nvrtcVersion");
}

}  // namespace
}  // namespace fw::test
