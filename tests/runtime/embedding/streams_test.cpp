// Launches inside a host application: its streams, graphs, workspaces and devices.
#include "tests/runtime/embedding/host.h"

namespace host {
namespace {

TEST_F(GpuHost, StreamsRunSideBySide) {
  const tl::CompiledProgram program(chain());
  const std::array<Stream, 4> streams;
  const std::array jobs = {Job(0), Job(100), Job(200), Job(300)};
  for (int shift = 0; shift <= 50; ++shift)
    for (size_t index = 0; index < jobs.size(); ++index) jobs[index].launch(program, shift, streams[index]);
  for (const Job& job : jobs) EXPECT_TRUE(job.has_result(50));
}

TEST_F(GpuHost, AGraphReplaysOnAnyStreamBesideOtherLaunches) {
  const tl::CompiledProgram program(chain());
  program.prepare();
  const Stream captured;
  const Stream replaying;
  const Job in_graph(1);
  const Job direct(2);
  const Graph graph(captured, [&] { in_graph.launch(program, 7, captured); });
  EXPECT_FALSE(in_graph.has_result(7));
  for (int shift = 0; shift <= 50; ++shift) {
    graph.launch(replaying);
    direct.launch(program, shift, captured);
  }
  EXPECT_TRUE(in_graph.has_result(7));
  EXPECT_TRUE(direct.has_result(50));
}

TEST_F(GpuHost, CodeIsLoadedAndDroppedDuringACapture) {
  const tl::CompiledProgram program(chain());
  std::optional<tl::CompiledProgram> dropped(chain());
  const Stream stream(CU_STREAM_DEFAULT);
  const Job job(1);
  const Graph graph(stream, [&] {
    job.launch(program, 3, stream);
    dropped->prepare_async().get();
    dropped.reset();
  });
  graph.launch(stream);
  EXPECT_TRUE(job.has_result(3));
}

TEST_F(GpuHost, AWorkspaceIsTheCallersOrAskedForFromThePool) {
  const tl::CompiledProgram program(chain());
  const Stream stream;
  const Job job(1);
  EXPECT_EQ(program.workspace_bytes({}), 4 * kElements);
  EXPECT_ERROR("chain needs a workspace of 131072 bytes", program.launch(job.arguments(0), stream));
  program.launch(job.arguments(1), stream, tl::kPooledWorkspace);
  EXPECT_TRUE(job.has_result(1));
  const Graph graph(stream, [&] { program.launch(job.arguments(2), stream, tl::kPooledWorkspace); });
  graph.launch(stream);
  EXPECT_TRUE(job.has_result(2));
  const tl::GpuTensor named(tl::i32, {kElements});
  program.launch({job.x, job.y, {"doubled", named}}, stream);
  EXPECT_TRUE(job.has_result(0));
  EXPECT_EQ(tl::HostTensor(named).get({4}), 10);
}

TEST_F(GpuHost, AFailedCheckIsRaisedOnceByTheNextCallOfAnyProgram) {
  std::optional<tl::CompiledProgram> failing(chain());
  const tl::CompiledProgram other(chain());
  const Job bad(-1);
  const Job good(1);
  other.prepare();
  for (const bool is_dropped : {false, true}) {
    bad.launch(*failing, 0, nullptr);
    EXPECT_FALSE(bad.has_result(0));
    if (is_dropped) failing.reset();
    EXPECT_ERROR("x starts at 0 or above", good.launch(other, 1, nullptr));
    good.launch(other, 2, nullptr);
    other.synchronize();
    if (failing) failing->synchronize();
    EXPECT_TRUE(good.has_result(2));
  }
}

TEST_F(GpuHost, AFailedCheckIsReportedToItsOwnStreamToo) {
  const tl::CompiledProgram program(chain());
  const Stream failing;
  const Stream other;
  const Job bad(-1);
  const Job good(1);
  bad.launch(program, 0, failing);
  CUDA(cuStreamSynchronize, failing);
  EXPECT_ERROR("x starts at 0 or above", good.launch(program, 0, other));
  good.launch(program, 0, other);
  program.synchronize(other);
  EXPECT_ERROR("x starts at 0 or above", program.synchronize(failing));
  program.synchronize(failing);
}

TEST_F(GpuHost, AGraphThatHasFailedACheckRunsAgain) {
  const tl::CompiledProgram program(chain());
  const Stream stream;
  const Job job(0);
  const auto set_first = [&](int32_t value) {
    CUDA(cuMemcpyHtoD, reinterpret_cast<CUdeviceptr>(job.x.data()), &value, sizeof value);
    CUDA(cuCtxSynchronize);
  };
  const Graph graph(stream, [&] { job.launch(program, 4, stream); });
  set_first(-1);
  graph.launch(stream);
  EXPECT_ERROR("x starts at 0 or above", program.synchronize(stream));
  set_first(0);
  graph.launch(stream);
  program.synchronize(stream);
  EXPECT_TRUE(job.has_result(4));
}

TEST_F(GpuHost, AFailedCheckThatNoCallRaisesIsPrintedAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fail_and_exit = [] {
    const tl::CompiledProgram program(chain());
    const Job bad(-1);
    bad.launch(program, 0, nullptr);
    std::exit(0);
  };
  EXPECT_EXIT(fail_and_exit(), testing::ExitedWithCode(0), "check failed: x starts at 0 or above");
}

TEST_F(GpuHost, StreamsAndGraphsComeAndGo) {
  const tl::CompiledProgram program(chain());
  const std::array jobs = {Job(1), Job(2)};
  const Stream capturing;
  for (int shift = 0; shift <= 1200; ++shift) {
    const std::array<Stream, 2> streams;
    const Graph graph(capturing, [&] { jobs[0].launch(program, shift, capturing); });
    graph.launch(streams[0]);
    jobs[1].launch(program, shift, streams[1]);
    CUDA(cuCtxSynchronize);
  }
  for (const Job& job : jobs) EXPECT_TRUE(job.has_result(1200));
}

TEST_F(GpuHost, AProgramOutlivesItsPrimaryContext) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // In a process of its own, since other tests keep tensors and programs.
  const auto launch_around_resets = [] {
    const tl::CompiledProgram program(chain());
    bool is_right = true;
    for (const int shift : {1, 2, 3}) {
      const Job job(shift);
      job.launch(program, shift, nullptr);
      program.synchronize();
      is_right &= job.has_result(shift);
      CUDA(cuDevicePrimaryCtxReset, 0);
    }
    std::exit(is_right ? 0 : 1);
  };
  EXPECT_EXIT(launch_around_resets(), testing::ExitedWithCode(0), "");
}

TEST_F(GpuHost, LaunchesNeedNeverCompile) {
  const tl::CompiledProgram program(chain(), {.compile_on_launch = false});
  const Job job(1);
  const tl::TensorView reversed = job.x.slice(0, kElements - 1, kElements, -1);
  EXPECT_ERROR("compile_on_launch is off", job.launch(program, 0, nullptr));
  program.prepare();
  job.launch(program, 4, nullptr);
  EXPECT_TRUE(job.has_result(4));
  EXPECT_ERROR("'x' is i32[32768] with strides [-1]",
               program.launch({reversed, job.y}, nullptr, job.workspace));
}

TEST_F(GpuHost, ABundleRunsWhatTheProgramDoes) {
  const std::string contents = tl::CompiledProgram(chain()).bundle();
  const tl::Executable bundle = tl::load_bundle(std::as_bytes(std::span(contents)));
  const Job job(5);
  job.launch(bundle, 9, nullptr);
  EXPECT_TRUE(job.has_result(9));
}

TEST_F(GpuHost, OneProgramServesSeveralGpus) {
  const tl::CompiledProgram program(chain());
  const Job first(1);
  try {
    tl::use_gpu(1);
  } catch (const tl::Error& error) {
    GTEST_SKIP() << "this needs a second GPU: " << error.what();
  }
  const Job second(2);
  second.launch(program, 2, nullptr);
  EXPECT_TRUE(second.has_result(2));
  EXPECT_ERROR("'x' is on GPU 0; expected GPU 1", first.launch(program, 1, nullptr));
  tl::use_gpu(0);
  EXPECT_FALSE(program.is_prepared());
  first.launch(program, 1, nullptr);
  EXPECT_TRUE(first.has_result(1));
}

}  // namespace
}  // namespace host
