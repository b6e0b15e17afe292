// One program, and the cache, under many threads.
#include <latch>

#include "tests/runtime/embedding/host.h"

namespace host {
namespace {

constexpr int kThreads = 8;

// The threads have no context of their own, and start together.
void in_threads(const std::function<void(int)>& work) {
  std::latch start(kThreads);
  std::vector<std::future<void>> threads;
  for (int index = 0; index < kThreads; ++index) {
    threads.push_back(std::async(std::launch::async, [&, index] {
      start.arrive_and_wait();
      work(index);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

// Each thread has its stream, and one of three alignments.
void launch_from_threads(const tl::Executable& program) {
  in_threads([&](int index) {
    const Job job(index, index % 3);
    const Stream stream;
    for (int shift = 0; shift <= 100; ++shift) job.launch(program, shift, stream);
    program.synchronize(stream);
    EXPECT_TRUE(job.has_result(100));
  });
}

TEST_F(GpuHost, ThreadsCompileEachVariantOnce) {
  const tl::CompiledProgram program(chain(), {.cache = {.enabled = false}});
  std::future<void> meanwhile = std::async(std::launch::async, [&] {
    EXPECT_THAT(program.emit(tl::Form::cuda), testing::HasSubstr("chain"));
    for (const tl::Diagnostic& diagnostic : program.diagnostics())
      EXPECT_EQ(diagnostic.severity, tl::Diagnostic::Severity::remark) << diagnostic.text;
  });
  launch_from_threads(program);
  meanwhile.get();
  EXPECT_EQ(program.code_sources().compiler, 3);
}

TEST_F(GpuHost, ThreadsShareABundle) {
  const Job least_aligned(0, 1);
  const std::string contents = tl::CompiledProgram(chain()).bundle(least_aligned.arguments(0));
  launch_from_threads(tl::load_bundle(std::as_bytes(std::span(contents))));
}

TEST_F(GpuHost, LaunchesGoOnWhileOtherCodeIsPrepared) {
  const tl::CompiledProgram program(chain(), {.compile_on_launch = false, .cache = {.enabled = false}});
  const Job aligned(1);
  const Job misaligned(2, 1);
  const Stream stream;
  program.prepare(misaligned.arguments(0));
  const std::future<void> faster = program.prepare_async(aligned.arguments(0));
  int shift = 0;
  do {
    aligned.launch(program, ++shift, stream);
  } while (faster.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready);
  EXPECT_TRUE(aligned.has_result(shift));
  EXPECT_TRUE(program.is_prepared(aligned.arguments(0)));
}

TEST_F(GpuHost, ThreadsBuildAndDropProgramsOfTheirOwn) {
  const tl::Program source = chain();
  std::ignore = tl::CompiledProgram(source).kernels();
  in_threads([&](int index) {
    const Job job(index);
    for (int cycle = 0; cycle < 3; ++cycle) {
      const tl::CompiledProgram program(source);
      job.launch(program, cycle, nullptr);
      EXPECT_TRUE(job.has_result(cycle));
      EXPECT_EQ(program.code_sources().memory_cache, 1);
    }
  });
}

// Any thread may hear of another's failure first. None may take a result for good that is not.
TEST_F(GpuHost, EachThreadHearsOfItsOwnFailedChecks) {
  const tl::CompiledProgram program(chain());
  const auto succeeds = [](const auto& call) {
    try {
      call();
      return true;
    } catch (const tl::Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("x starts at 0 or above"));
      return false;
    }
  };
  in_threads([&](int index) {
    const Job job(index - 2);
    const Stream stream;
    for (int round = 0; round < 20; ++round) {
      while (!succeeds([&] { job.launch(program, 0, stream); })) continue;
      if (index < 2) EXPECT_ERROR("x starts at 0 or above", program.synchronize(stream));
    }
    while (!succeeds([&] { program.synchronize(stream); })) continue;
    EXPECT_EQ(static_cast<bool>(job.has_result(0)), index >= 2);
  });
}

}  // namespace
}  // namespace host
