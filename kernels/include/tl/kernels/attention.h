// Softmax attention, and the conversions that go with it. See docs/attention.md.
#pragma once

#include <functional>

#include "tl/kernels/common.h"

namespace tl::kernels {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.

// Query i sees key j if j <= i (top_left) or j <= i + Sk - Sq (bottom_right).
enum class Causal : uint8_t { none, top_left, bottom_right };
// A head of slope m adds -m |i + Sk - Sq - j| to a score, or m j.
enum class Alibi : uint8_t { none, distance, position };
// The axes of q, k and v: batch, sequence, number of heads, head dimension. bsh has one head, and the last
// two are one tensor with q, k and v along its axis of 3.
enum class HeadLayout : uint8_t { bsnh, bnsh, bsh, bsn3h, bs3nh };

// What attention computes. Numbers but softcap are the defaults of scalar arguments of their names.
struct AttentionOptions {
  HeadLayout layout = HeadLayout::bsnh;
  Causal causal = Causal::none;
  std::optional<int32_t> offset = std::nullopt;  // moves the diagonal to the right
  int32_t window_left = -1;                      // keys seen on each side of the diagonal; -1: all
  int32_t window_right = -1;
  std::optional<double> scale = std::nullopt;  // unset: head_dim^-1/2
  bool any_scale = false;                      // a launch may replace a positive scale by one that is not
  double softcap = 0;
  Alibi alibi = Alibi::none;
  double dropout = 0;
  uint64_t seed = 0;
  uint32_t philox_offset = 0;
  LogBase base = LogBase::e;  // of lse
  int32_t chunk = 0;          // a query sees only the keys of its diagonal's chunk of so many; 0: all
  int32_t splits = 0;  // of each tile's keys, in a config with packed_heads; 0: as many as fill the GPU

  auto operator<=>(const AttentionOptions&) const = default;
};

// Which of the optional tensors a program takes, and their types.
struct AttentionArguments {
  bool grouped_heads = false;  // k and v have heads of their own, Hk, which divide H
  bool cu_seqlens = false;
  DType cu_seqlens_dtype = i32;  // or i64, here and for every index
  std::optional<DType> bias = std::nullopt;
  bool bias_per_query = true;  // if not, it has one row
  std::optional<DType> key_mask = std::nullopt;
  bool key_lengths = false;
  DType key_lengths_dtype = i32;
  bool alibi_slopes = false;
  std::optional<DType> keep = std::nullopt;
  bool lse = true;
  bool probs = false;
  bool seed_tensor = false;  // i64 [1], which is read in place of the scalar seed
  bool slopes_per_batch = false;
  bool sinks = false;
  bool q_scale = false;
  bool k_scale = false;
  bool v_scale = false;
  int64_t page_size = 0;  // of the caches k and v, which have a page_table; 0 if they have none
  DType page_table_dtype = i32;
  bool latent = false;  // there is no v, and the values are the first value_dim columns of k

  auto operator<=>(const AttentionArguments&) const = default;
};

// A pair of a query and a key, each counted from the start of its sequence.
struct Position {
  Expr batch;
  Expr head;
  Expr query;
  Expr key;
  const std::vector<Buffer>& tensors;  // those of AttentionHooks::declare
};

// `any` may err towards true, and `all` towards false.
struct BlockView {
  Expr any;
  Expr all;
};

// A user's own staged functions. They may also be asked about positions past the end of a sequence.
struct AttentionHooks {
  // Declares the inputs that the others read.
  std::function<std::vector<Buffer>(Kernel&)> declare = {};
  // Changes a score, after the scale, softcap, bias and ALiBi.
  std::function<Expr(const Expr& score, const Position&)> score = {};
  // Whether the query sees the key. Blocks in which it is false throughout are skipped.
  std::function<Expr(const Position&)> mask = {};
  // A mask that is the same for all batches or heads is surveyed once for them.
  bool mask_per_batch = true;
  bool mask_per_head = true;
  // In place of the derivative of `score` by its first argument, which the compiler finds otherwise.
  std::function<Expr(const Expr& score, const Position&)> score_slope = {};
  // What `mask` is in a block of so many queries and keys from `first` on. It spares the survey asking for
  // each pair.
  std::function<BlockView(const Position& first, int64_t queries, int64_t keys)> mask_of_block = {};
};

// q [B, Sq, H, D], k [B, Sk, H, D], v [B, Sk, H, Dv] -> o [B, Sq, H, Dv], lse [B, H, Sq].
struct AttentionConfig {
  DType dtype = f16;
  int64_t head_dim = 128;
  int64_t value_dim = head_dim;
  DType out_dtype = dtype == e4m3 ? bf16 : dtype;
  AttentionOptions options = {};
  AttentionArguments arguments = {};
  AttentionHooks hooks = {};
  int64_t block_m = 0;  // queries of a block and keys of a step; 0 follows from the rest
  int64_t block_n = 0;
  Schedule schedule = {};
  std::string arch = "sm_90a";   // the target that the default tiles suit; the program runs on any
  bool short_sequences = false;  // whether they suit about a thousand tokens or fewer
  std::optional<DType> kv_dtype = std::nullopt;  // e4m3, or unset for that of q
  // If it is not 0, the rows of a tile are so many heads of a group for each query, and each launch splits
  // the keys among blocks as its lengths call for. That suits few queries, and batches that mix few with
  // many.
  int64_t packed_heads = 0;
  bool few_rows = false;  // whether a sequence's queries times packed_heads are mostly 64 or fewer
  // For e4m3 without packed_heads: a first launch copies v to a workspace, in the form that the products
  // read.
  bool turn_values = false;
};
Program attention(const AttentionConfig& config = {});

struct AttentionTensors {
  std::optional<TensorView> lse = std::nullopt;
  std::optional<TensorView> cu_seqlens_q = std::nullopt;
  std::optional<TensorView> cu_seqlens_k = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  std::optional<TensorView> key_mask = std::nullopt;
  std::optional<TensorView> key_lengths = std::nullopt;
  std::optional<TensorView> alibi_slopes = std::nullopt;
  std::optional<TensorView> keep = std::nullopt;
  std::optional<TensorView> probs = std::nullopt;
  std::optional<TensorView> seed_tensor = std::nullopt;
  std::optional<TensorView> page_table = std::nullopt;
  std::optional<TensorView> sinks = std::nullopt;
  std::optional<TensorView> q_scale = std::nullopt;
  std::optional<TensorView> k_scale = std::nullopt;
  std::optional<TensorView> v_scale = std::nullopt;
};
void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& o,
               const AttentionOptions& options = {}, const AttentionTensors& more = {},
               const Where& where = {});
// The values are the first columns of k, as many as o has.
void attention_latent(const TensorView& q, const TensorView& k, const TensorView& o,
                      const AttentionOptions& options = {}, const AttentionTensors& more = {},
                      const Where& where = {});
// For the layouts bsn3h and bs3nh.
void attention_packed(const TensorView& qkv, const TensorView& o, const AttentionOptions& options,
                      const AttentionTensors& more = {}, const Where& where = {});

// The usual ALiBi slope of one of any number of heads, as a staged value.
Expr alibi_slope(const Expr& head, const Expr& heads);

// Between padded [B, S, ...] and packed [T, ...], in which sequence b has rows cu_seqlens[b] up to
// cu_seqlens[b + 1]. Whatever no sequence fills becomes 0.
struct PaddingConfig {
  DType dtype = f16;
  int trailing_dims = 2;
  DType cu_seqlens_dtype = i32;
};
Program pad(const PaddingConfig& config = {});
Program unpad(const PaddingConfig& config = {});
void pad(const TensorView& packed, const TensorView& cu_seqlens, const TensorView& padded,
         const Where& where = {});
void unpad(const TensorView& padded, const TensorView& cu_seqlens, const TensorView& packed,
           const Where& where = {});

// Between each row-major S x S matrix of [B, H, S, S] and the order in which the registers of `warps` warps
// along its rows would hold it.
struct MmaOrderConfig {
  DType dtype = f16;
  int64_t warps = 1;
};
Program to_mma_order(const MmaOrderConfig& config = {});
Program from_mma_order(const MmaOrderConfig& config = {});
void to_mma_order(const TensorView& matrix, const TensorView& registers, int64_t warps = 1,
                  const Where& where = {});
void from_mma_order(const TensorView& registers, const TensorView& matrix, int64_t warps = 1,
                    const Where& where = {});

// NOLINTEND(readability-redundant-member-init)

}  // namespace tl::kernels
