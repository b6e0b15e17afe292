// Lowers a product to wgmma, or to ldmatrix and mma.sync.
#include "compiler/analysis/products.h"

#include "compiler/analysis/chunks.h"
#include "compiler/budget/registers.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/rings.h"

namespace tlc {
namespace {

constexpr int kBlockRegisters = 4;  // of an accumulator, for 16 x 8; or words of A, for one instruction

// One warp's share of the accumulator: bands of 16 rows, each of `columns` columns, in one or more products.
struct Share {
  explicit Share(tile::GemmOp gemm)
      : layout(unit_layout(gemm)),
        row_dim(column_dim(gemm) - 1),
        depth(mma_depth(gemm)),
        steps(gemm.k() / depth) {
    for (const Digit& digit : layout.digits(Axis::Register)) {
      if (digit.dim > row_dim && digit.stride >= kMmaColumns) columns *= digit.extent;
      if (digit.dim < row_dim) products *= digit.extent;
    }
    bands = layout.size(Axis::Register) / (columns / 2);
  }

  [[nodiscard]] int64_t first_register(int64_t band) const { return band * columns / 2; }
  // Where, in an operand, a band's part starts at a column of its own and a depth.
  [[nodiscard]] Coordinates position(const Operand& operand, int64_t band, int64_t column,
                                     int64_t at_depth) const {
    const Coordinates start = layout.coordinates(Axis::Register, first_register(band), row_dim + 2);
    Coordinates coordinates(shape_of(operand.view.root).size());
    for (const auto [batch_dim, dim] : llvm::enumerate(operand.batch_dims))
      coordinates[dim] = start[batch_dim];
    coordinates[operand.outer_dim] = operand.is_a ? start[row_dim] : column;
    coordinates[operand.depth_dim] = at_depth;
    return coordinates;
  }
  // The operand's dimension for each of the accumulator's.
  [[nodiscard]] SmallVector<int> dims_in(const Operand& operand) const {
    SmallVector<int> dims = operand.batch_dims;
    dims.resize(row_dim + 2, kNoDim);
    dims[operand.is_a ? row_dim : row_dim + 1] = operand.outer_dim;
    return dims;
  }
  [[nodiscard]] Int first_a_word(int64_t band, Int step) const {
    return (step + band * steps) * kBlockRegisters;
  }

  Layout layout;
  int row_dim;
  int64_t products = 1;
  int64_t depth;  // of one step
  int64_t steps;
  int64_t columns = kMmaColumns;
  int64_t bands;
};

// A shared operand of wgmma. The low word has the start address and the distance between panels; the high
// word has the distance between groups of 8 lines, and the swizzle. All count 16 bytes.
class Descriptor {
 public:
  Descriptor(Lowering& code, const Operand& operand, const Share& share)
      : code_(code), operand_(operand), layout_(layout_of(operand.view.root)), share_(share) {
    const View& view = operand.view;
    panels_ = as_panels(layout_, shape_of(view.root), element_bytes(view.root)).value_or(Panels());
    const Int first_warp = code.warp() & ~(kWarpgroupSize / kWarpSize - 1);
    for (int dim = 0; dim < tile::buffer_type(view.root).rank(); ++dim)
      start_.push_back(view.is_whole() ? code.i32(0) : code.index(view.offsets[dim]).to_i32());
    for (const auto [from, dim] : llvm::enumerate(share.dims_in(operand)))
      if (dim != kNoDim)
        start_[dim] = start_[dim] +
                      digit_sum(code, share.layout.digits(Axis::Warp), first_warp, static_cast<int>(from));
    const Int base = (code.shared(0) & kAddressMask) >> 4;
    slot_ = base + Ring::of(code, view.root).slot(view.age) * (slot_bytes(view.root) >> 4);
    low_ = low_at(start_);
  }

  [[nodiscard]] bool is_transposed() const { return panels_.inner_dim != operand_.depth_dim; }

  [[nodiscard]] int64_t panel_width() const { return panels_.width; }

  [[nodiscard]] int64_t high() const {
    const int64_t mode = layout_.swizzle() == 128 ? 1 : layout_.swizzle() == 64 ? 2 : 3;
    return mode << 30 | 8 * layout_.swizzle() >> 4;
  }

  Int low(int64_t band, int64_t column, Int step) {
    // From the middle of a panel, the steps that cross into the next one are not the usual ones.
    if (!operand_.view.offset_is_multiple(panels_.inner_dim, panels_.width)) {
      Ints at = start_;
      for (auto [sum, offset] : llvm::zip_equal(at, share_.position(operand_, band, column, 0)))
        sum = sum + offset;
      at[operand_.depth_dim] = at[operand_.depth_dim] + step * share_.depth;
      return low_at(at);
    }
    Table moves;
    for (int64_t k = 0; k < share_.steps; ++k)
      moves.push_back(layout_.index(Axis::Offset, share_.position(operand_, band, column, k * share_.depth)) *
                          element_bytes(operand_.view.root) >>
                      4);
    return code_.integer(low_) + code_.lookup(step, moves);
  }

 private:
  static constexpr int64_t kAddressMask = 0x3ffff;

  Int low_at(const Ints& coordinates) {
    const int64_t fixed =
        (offset_of(operand_.view.root) >> 4) + ((panels_.lines * layout_.swizzle() >> 4 & 0x3fff) << 16);
    return (plain_offset(code_, operand_.view.root, coordinates) >> 4) + slot_ + fixed;
  }

  Lowering& code_;
  Operand operand_;
  Layout layout_;
  const Share& share_;
  Panels panels_;
  Ints start_;
  Value slot_;
  Value low_;
};

// That of B, unless it is that of A.
mlir::TypeAttr other_element(tile::GemmOp gemm) {
  const Type element = element_of(gemm.getB());
  return element == element_of(gemm.getA()) ? nullptr : mlir::TypeAttr::get(element);
}

void lower_wgmma(Lowering& code, tile::GemmOp gemm) {
  const Share share(gemm);
  const Value accumulator = code.registers(gemm.getC());
  const Value a_registers = is_fragment(gemm.getA()) ? code.registers(gemm.getA()) : Value();
  std::optional<Descriptor> a;
  if (!a_registers) a.emplace(code, operand_a(gemm), share);
  Descriptor b(code, operand_b(gemm), share);
  const int64_t most = most_wgmma_columns(register_plan(code.kernel).entry - (a ? 0 : kBlockRegisters));
  const int64_t grain = b.is_transposed()                     ? b.panel_width()
                        : element_of(gemm.getA()).isInteger() ? 2 * kMmaColumns
                                                              : kMmaColumns;
  int64_t columns = wgmma_columns(gemm);
  while (columns > grain && (columns > most || share.columns % columns != 0)) columns -= grain;

  if (!gemm.getClear()) code.make<thread::PinOp>(accumulator);
  if (a_registers) code.make<thread::PinOp>(a_registers);
  code.make<thread::FenceOp>(thread::Fence::Wgmma);
  code.repeat(share.steps, [&](Int step) {
    const Value accumulate = gemm.getClear() ? code.negate(step.equals(0)) : code.boolean(true);
    for (int64_t band = 0; band < share.bands; ++band) {
      for (int64_t column = 0; column < share.columns; column += columns) {
        const Value first = code.i32(share.first_register(band) + column / 2);
        const Value a_first = a ? Value() : share.first_a_word(band, step);
        const Value a_low = a ? Value(a->low(band, 0, step)) : Value();
        code.make<thread::WgmmaOp>(accumulator, first, a_registers, a_first, a_low, b.low(band, column, step),
                                   accumulate, columns, element_of(gemm.getA()), a ? a->high() : 0, b.high(),
                                   a && a->is_transposed(), b.is_transposed(), other_element(gemm));
      }
    }
  });
}

// The threads' part of a place in an operand, given that of the lanes.
Layout threads_in(const Operand& operand, const Share& share, const Digits& lanes) {
  return Layout::fragment({}, lanes, thread_digits(share.layout, share.dims_in(operand)).digits(Axis::Warp));
}

// Whether a load gives the two words of each 8 columns of B together, as the instruction needs its registers.
bool is_depth_first(const Operand& operand) {
  return !operand.is_a && !target_of(operand.view.root.getDefiningOp()).has(kWgmma);
}

// The words that ldmatrix would give, where it cannot read the operand.
SmallVector<Value> load_elements(Lowering& code, const Operand& operand, const Share& share, int blocks,
                                 const std::vector<Coordinates>& positions, Int index) {
  const int64_t per_word = share.depth / 8;
  const Layout threads =
      threads_in(operand, share, {{4, operand.depth_dim, per_word}, {8, operand.outer_dim, 1}});
  SmallVector<Value> elements;
  for (int64_t word = 0; word < 2 * int64_t{blocks}; ++word) {
    for (int64_t part = 0; part < per_word; ++part) {
      Place place{threads, positions, index, operand.view.offsets};
      for (Coordinates& step : place.steps) {
        step[operand.outer_dim] += word % blocks * 8;
        step[operand.depth_dim] += word / blocks * share.depth / 2 + part;
      }
      const Value address = shared_address(code, operand.view.base, place);
      elements.append(load_run(code, {operand.view.base, address, code.boolean(true)}, 1));
    }
  }
  return per_word == 1 ? elements : pack_words(code, elements);
}

// Loads `blocks` times 8 rows (of A) or columns (of B) for one step, from entry `index` of `positions`.
SmallVector<Value> load_matrices(Lowering& code, const Operand& operand, const Share& share, int blocks,
                                 std::vector<Coordinates> positions, Int index, bool by_matrix) {
  if (!by_matrix) return load_elements(code, operand, share, blocks, positions, index);
  const bool transposed = contiguous_dim(operand.view.root) != operand.depth_dim;
  Digits lanes = matrix_address_lanes(operand.outer_dim, operand.depth_dim, transposed,
                                      element_bytes(operand.view.root));
  if (blocks == 1) lanes = {lanes[0], lanes[2], {2, Digit::kReplica, 0}};
  const bool swapped = blocks == 2 && is_depth_first(operand);
  if (swapped) std::swap(lanes[1], lanes[2]);
  const Int address = shared_address(
      code, operand.view.base,
      Place{threads_in(operand, share, lanes), std::move(positions), index, operand.view.offsets});
  SmallVector<Value> words =
      code.make<thread::LoadMatrixOp>(SmallVector<Type>(size_t{2} * blocks, code.getI32Type()), address,
                                      transposed)
          .getValues();
  if (swapped) std::swap(words[1], words[2]);
  return words;
}

// Factors of 16 bits are on this unit only if ldmatrix can read them.
bool reads_matrices(tile::GemmOp gemm, const Operand& operand) {
  return can_transpose(gemm) || ldmatrix_can_read(operand);
}

SmallVector<Value> load_a(Lowering& code, tile::GemmOp gemm, const Share& share, int64_t band, Int step) {
  if (is_fragment(gemm.getA())) {
    const Int first = share.first_a_word(band, step);
    return llvm::map_to_vector<6>(llvm::seq(kBlockRegisters), [&](int word) -> Value {
      const Value registers = code.registers(gemm.getA());
      return code.make<thread::GetOp>(cast<thread::RegistersType>(registers.getType()).getElement(),
                                      registers, first + word);
    });
  }
  const Operand a = operand_a(gemm);
  std::vector<Coordinates> positions;
  for (int64_t k = 0; k < share.steps; ++k) positions.push_back(share.position(a, band, 0, k * share.depth));
  return load_matrices(code, a, share, 2, std::move(positions), step, reads_matrices(gemm, a));
}

void lower_mma_sync(Lowering& code, tile::GemmOp gemm) {
  const Share share(gemm);
  const Operand b = operand_b(gemm);
  const Value accumulator = code.registers(gemm.getC());
  const Type sum = element_of(gemm.getC());
  if (gemm.getClear()) {
    const Value zero = code.make<arith::ConstantOp>(code.getZeroAttr(sum));
    code.repeat(share.layout.size(Axis::Register),
                [&](Int place) { code.make<thread::SetOp>(zero, accumulator, place); });
  }
  const int blocks = share.columns % (2 * kMmaColumns) == 0 ? 2 : 1;
  const int64_t loads = share.columns / kMmaColumns / blocks;
  auto multiply = [&](SmallVector<Value> inputs, Int first) {
    for (Value& word : inputs)
      if (word.getType().isF32()) word = code.make<arith::BitcastOp>(code.getI32Type(), word);
    for (int place = 0; place < kBlockRegisters; ++place)
      inputs.push_back(code.make<thread::GetOp>(sum, accumulator, first + place));
    auto product = code.make<thread::MmaSyncOp>(SmallVector<Type>(kBlockRegisters, sum), inputs,
                                                element_of(gemm.getA()), other_element(gemm));
    for (int place = 0; place < kBlockRegisters; ++place)
      code.make<thread::SetOp>(product.getResult(place), accumulator, first + place);
  };
  const int64_t bands = share.bands / share.products;
  for (int64_t first = 0; first < share.bands; first += bands) {
    std::vector<Coordinates> positions;
    for (int64_t k = 0; k < share.steps; ++k)
      for (int64_t load = 0; load < loads; ++load)
        positions.push_back(share.position(b, first, load * blocks * kMmaColumns, k * share.depth));
    code.repeat(share.steps, [&](Int step) {
      SmallVector<SmallVector<Value>> a_words;
      for (int64_t band = 0; band < bands; ++band)
        a_words.push_back(load_a(code, gemm, share, first + band, step));
      code.repeat(loads, [&](Int load) {
        const SmallVector<Value> b_words =
            load_matrices(code, b, share, blocks, positions, step * loads + load, reads_matrices(gemm, b));
        for (int64_t band = 0; band < bands; ++band) {
          for (int block = 0; block < blocks; ++block) {
            SmallVector<Value> inputs = a_words[band];
            inputs.append({b_words[block], b_words[blocks + block]});
            multiply(inputs, (load * blocks + block) * kBlockRegisters + share.first_register(first + band));
          }
        }
      });
    });
  }
}

}  // namespace

void lower_gemm(Lowering& code, tile::GemmOp gemm) {
  gemm.getUnit() == tile::GemmUnit::Wgmma ? lower_wgmma(code, gemm) : lower_mma_sync(code, gemm);
}

}  // namespace tlc
