// Tensor files through the C++ API. tests/tools checks the formats against NumPy and safetensors.
#include <gmock/gmock.h>
#include <tl/tensor_files.h>
#include <unistd.h>

#include <filesystem>

namespace tl {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

class TensorFiles : public testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder_); }
  void TearDown() override { fs::remove_all(folder_); }
  [[nodiscard]] std::string path(const std::string& name) const { return folder_ / name; }
  [[nodiscard]] bool is_empty() const { return fs::is_empty(folder_); }

 private:
  fs::path folder_ = fs::temp_directory_path() / ("tlc-tensor-files-" + std::to_string(getpid()));
};

TEST_F(TensorFiles, ViewsScalarsAndMetadataComeBack) {
  const HostTensor matrix = HostTensor::random(bf16, {3, 5}, 1);
  const HostTensor scalar(i64, {}, {-7});
  const std::string all = path("all.safetensors");
  save_tensors({{all, "t", matrix.transposed(0, 1)}, {all, "s", scalar}, {path("s.npy"), "", scalar}},
               {{"format", "pt"}});
  TensorFile file(all);
  EXPECT_EQ(file.metadata(), (Metadata{{"format", "pt"}}));
  EXPECT_EQ(file.tensors().size(), 2);
  EXPECT_EQ(file.find("t").type, "bfloat16");
  EXPECT_EQ(file.load("t").describe(), "bf16[5, 3]");
  EXPECT_EQ(file.load("t").values(), matrix.transposed(0, 1).values());
  EXPECT_EQ(file.load("s").get({}), -7);
  EXPECT_EQ(load_tensor(path("s.npy")).get({}), -7);
  EXPECT_THAT([&] { load_tensor(all); }, ThrowsMessage<Error>(HasSubstr(R"(name one of "s", "t")")));
}

TEST_F(TensorFiles, ARefusalWritesNothing) {
  const HostTensor tensor(f16, {2});
  const SavedTensor good{path("good.npy"), "", tensor};
  const std::string all = path("z.safetensors");
  EXPECT_THAT(([&] { save_tensors({good, {all, "x", tensor}, {all, "x", tensor}}); }),
              ThrowsMessage<Error>(HasSubstr("two tensors are named")));
  EXPECT_THAT(([&] { save_tensors({good, {all, "\xff", tensor}}); }),
              ThrowsMessage<Error>(HasSubstr("UTF-8")));
  EXPECT_TRUE(is_empty());
}

}  // namespace
}  // namespace tl
