// A problem for attention with any of its options, and its answer by a two-pass softmax in float64.
#pragma once

#include <tl/kernels.h>

#include <functional>
#include <map>

namespace tl::test {

struct AttentionShape {
  int64_t batch;
  int64_t queries;  // of the longest sequence
  int64_t keys;
  int64_t heads;
  int64_t key_heads = heads;
  int64_t bias_batch = 1;
  int64_t bias_heads = 1;
};

class AttentionProblem {
 public:
  // Lengths and masks are drawn from the seed, and k and v are NaN for each key that no query sees.
  AttentionProblem(kernels::AttentionConfig config, const AttentionShape& shape, uint64_t seed = 1);

  [[nodiscard]] std::vector<Argument> arguments() const;
  [[nodiscard]] const HostTensor& operator[](const std::string& name) const { return tensors_.at(name); }
  [[nodiscard]] std::optional<TensorView> find(const std::string& name) const;
  // The rows of sequence b in "q", "k", "v" or "o", as [rows, heads, dimension].
  [[nodiscard]] TensorView rows(const std::string& name, int64_t b) const;

  // Compares every `step`-th query.
  void expect_right(int64_t step = 1) const;
  [[nodiscard]] std::string describe() const;

  // Once attention has run: adds the tensors of its backward pass, and later compares them.
  void add_gradients(const kernels::AttentionBackwardConfig& config);
  void expect_right_gradients() const;

  // What the configuration's hooks compute, of batch, head, query and key.
  using Index = std::array<int64_t, 4>;
  void model_hooks(std::function<double(double, const Index&)> score,
                   std::function<bool(const Index&)> mask) {
    score_hook_ = std::move(score);
    mask_hook_ = std::move(mask);
    spoil_unseen_keys();
  }

 private:
  struct Sequence {
    int64_t query_start = 0;
    int64_t key_start = 0;
    int64_t queries;
    int64_t stored_keys;
    int64_t keys;  // without the padding of key_lengths
  };
  struct Answer {
    std::vector<double> o, lse, probs;
  };

  void add_head_tensor(const std::string& name, DType dtype, int64_t rows, int64_t heads, int64_t dim);
  void add_optional_tensors(uint64_t seed);
  void spoil_unseen_keys();
  void add_serving_tensors(uint64_t seed);
  void cut_into_pages(uint64_t seed);
  // The true values of one head of "q", "k" or "v".
  [[nodiscard]] std::vector<double> head_values(const std::string& name, int64_t b, int64_t h) const;
  [[nodiscard]] double sink_of(int64_t h) const;
  [[nodiscard]] int64_t diagonal_of(int64_t b, int64_t i) const;
  [[nodiscard]] bool is_visible(const Index& at) const;
  [[nodiscard]] std::string axes(const std::string& name) const;
  [[nodiscard]] double score(double product, const Index& at) const;
  [[nodiscard]] bool is_kept(const Index& at) const;
  [[nodiscard]] Answer solve(int64_t b, int64_t h, int64_t step) const;
  void expect_head(int64_t b, int64_t h, int64_t step) const;
  struct Gradients;
  void differentiate(const Index& row, Gradients& sums) const;

  kernels::AttentionConfig config_;
  AttentionShape shape_;
  std::vector<Sequence> sequences_;
  std::map<std::string, HostTensor> tensors_;
  std::map<std::string, HostTensor> caches_;  // which a launch gets in place of k and v
  std::function<double(double, const Index&)> score_hook_;
  std::function<bool(const Index&)> mask_hook_;
};

// A seeded combination of options, and a shape for it.
std::pair<kernels::AttentionConfig, AttentionShape> draw_attention(uint64_t seed);
// The same with the options for serving.
std::pair<kernels::AttentionConfig, AttentionShape> draw_serving(uint64_t seed);

std::array<uint32_t, 4> host_philox(uint64_t key, std::array<uint32_t, 4> counter);

}  // namespace tl::test
