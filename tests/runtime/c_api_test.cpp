// The C API, on the simulator, where results can be checked.
#include <dlpack/dlpack.h>
#include <tl/c_api.h>

#include <thread>

#include "tests/runtime/support.h"

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CApi : public testing::Test {
 protected:
  CApi() {
    const std::array<const char*, 3> parameters = {"dtype=f32", "transpose_b=true", nullptr};
    EXPECT_EQ(tlc_compile("gemm", parameters.data(), "sim", &program), 0) << tlc_last_error();
  }
  ~CApi() override { tlc_free(program); }

  // The error, or nothing.
  std::string launch(const std::vector<tlc_argument>& arguments) {
    return tlc_launch(program, arguments.data(), arguments.size(), nullptr, nullptr, 0) == 0
               ? ""
               : tlc_last_error();
  }

  tlc_program* program = nullptr;
  std::array<float, 6> a = {1, 2, 3, 4, 5, 6};
  std::array<float, 3> b = {1, 10, 100};
  std::array<float, 2> c = {};
  std::array<int64_t, 2> a_shape = {2, 3};
  std::array<int64_t, 2> b_shape = {1, 3};
  tlc_tensor a_tensor{
      .data = a.data(), .dtype = "f32", .device = TLC_HOST, .rank = 2, .shape = a_shape.data()};
  DLTensor b_tensor{.data = b.data(),
                    .device = {kDLCPU, 0},
                    .ndim = 2,
                    .dtype = {kDLFloat, 32, 1},
                    .shape = b_shape.data()};
  const std::vector<tlc_argument> mixed = {
      {"c", TLC_DENSE, c.data()}, {nullptr, TLC_TENSOR, &a_tensor}, {"b", TLC_DLPACK, &b_tensor}};
};

TEST_F(CApi, TakesEveryKindOfTensor) {
  EXPECT_EQ(tlc_prepare(program, mixed.data(), mixed.size()), 0);
  EXPECT_EQ(launch(mixed), "");
  EXPECT_EQ(tlc_synchronize(program, nullptr), 0);
  EXPECT_THAT(c, ElementsAre(321, 654));

  const std::array<int64_t, 2> by_columns = {1, 2};
  a_tensor.strides = by_columns.data();
  EXPECT_EQ(launch(mixed), "");
  EXPECT_THAT(c, ElementsAre(531, 642));

  EXPECT_EQ(launch({{"a", TLC_DENSE, a.data()},
                    {"b", TLC_DENSE, b.data()},
                    {"c", TLC_DENSE, c.data()},
                    {"M", TLC_INTEGER, nullptr, 2},
                    {"N", TLC_UNSIGNED, nullptr, 1},
                    {"K", TLC_INTEGER, nullptr, 2}}),
            "");
  EXPECT_THAT(c, ElementsAre(21, 43));
}

TEST_F(CApi, DescribesTheProgram) {
  EXPECT_THAT(tlc_signature(program), HasSubstr(R"("name":"gemm")"));
  std::array<int64_t, TLC_MAX_RANK> shape{};
  int32_t rank = 0;
  ASSERT_EQ(tlc_shape(program, &mixed[1], 2, "c", shape.data(), &rank), 0);
  EXPECT_THAT(std::vector(shape.begin(), shape.begin() + rank), ElementsAre(2, 1));
  int64_t bytes = -1;
  EXPECT_EQ(tlc_workspace_bytes(program, mixed.data(), mixed.size(), &bytes), 0);
  EXPECT_EQ(bytes, 0);
}

TEST_F(CApi, EveryFaultIsAStatusAndAMessage) {
  EXPECT_THAT(launch({mixed[0], mixed[1]}), HasSubstr("dense pointers need every size, and 'N' is missing"));
  EXPECT_THAT(launch({mixed[1], {}}), HasSubstr("gemm: argument 1: there is no kind 0"));
  EXPECT_THAT(launch({{"a", TLC_TENSOR}}), HasSubstr("argument 0: pointer is null"));
  EXPECT_THAT(launch({mixed[1], mixed[2], {"d", TLC_DENSE, c.data()}}), HasSubstr("gemm has no tensor 'd'"));
  EXPECT_THAT(launch({mixed[1], mixed[2], {"c", TLC_DENSE, a.data()}}), HasSubstr("'c', which overlaps 'a'"));
  EXPECT_THAT(launch({{"M", TLC_REAL, nullptr, 0, 0.5}}), HasSubstr("size 'M' is 0.5"));
  a_tensor.device = 0;
  EXPECT_THAT(launch(mixed), HasSubstr("'a' is in GPU memory"));
  a_tensor.dtype = "float";
  EXPECT_THAT(launch(mixed), HasSubstr("'float' is not an element type"));
  a_tensor.rank = -1;
  EXPECT_THAT(launch(mixed), HasSubstr("its rank is -1"));

  tlc_program* other = program;
  EXPECT_EQ(tlc_load("text", 4, &other), 1);
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(tlc_load_file(nullptr, &other), 1);
  EXPECT_EQ(tlc_compile("gemm", std::array<const char*, 2>{"blok_m=64"}.data(), "ref", &other), 1);
  EXPECT_THAT(tlc_last_error(), HasSubstr("gemm has no parameter 'blok_m'"));
  std::thread([] {
    EXPECT_EQ(tlc_synchronize(nullptr, nullptr), 1);
    EXPECT_STREQ(tlc_last_error(), "program is null");
  }).join();
  EXPECT_THAT(tlc_last_error(), HasSubstr("blok_m"));
}

}  // namespace
