// mma.sync and wgmma, with the fragment and descriptor layouts of the PTX manual.
#include "runtime/sim/warp.h"

namespace tlc::sim {
namespace {

using Matrix = cpu::Matrix<float>;
using WordAt = llvm::function_ref<const Lanes&(int)>;

constexpr int kRows = 16;   // of one warp
constexpr int kDepth = 16;  // k
constexpr int kAWords = 4;

cpu::Format half_format(Type element, const Instruction& at) {
  if (!element.isF16() && !element.isBF16()) cpu::fail(at.op, "tensor cores multiply f16 or bf16");
  return cpu::scalar_type(element).format;
}

void set_half(Matrix& matrix, int row, int column, const Lanes& word, int lane, int half, cpu::Format format,
              const Instruction& at) {
  matrix.set(row, column, cpu::to_float(word.bits[lane] >> (16 * half) & 0xffff, format),
             word.poison(lane).read_by(at.number).part(2 * half, 2));
}

Matrix a_fragment(WordAt words, cpu::Format format, const Instruction& at) {
  Matrix a(kRows, kDepth);
  for (int word = 0; word < kAWords; ++word)
    for (int lane = 0; lane < kLanes; ++lane)
      for (int half = 0; half < 2; ++half)
        set_half(a, (lane / 4) + (word % 2 * 8), (word / 2 * 8) + (lane % 4 * 2) + half, words(word), lane,
                 half, format, at);
  return a;
}

int accumulator_row(int index, int lane) { return (lane / 4) + (index / 2 % 2 * 8); }
int accumulator_column(int index, int lane) { return (index / 4 * 8) + (lane % 4 * 2) + (index % 2); }

void gather(Matrix& c, int index, const Lanes& value, const Instruction& at) {
  for (int lane = 0; lane < kLanes; ++lane) {
    c.set(accumulator_row(index, lane), accumulator_column(index, lane), cpu::as_float(value.bits[lane]),
          value.poison(lane).read_by(at.number));
  }
}

void scatter(const Matrix& c, int index, Lanes& value) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const int row = accumulator_row(index, lane);
    const int column = accumulator_column(index, lane);
    value.set(lane, {cpu::bits_of(c.at(row, column)), c.poison(row, column)});
  }
}

// An operand in shared memory. It consists of core matrices of 8 lines of 16 bytes, and a line runs along k
// or, if the operand is transposed, along m or n.
class Descriptor {
 public:
  Descriptor(uint64_t low, uint64_t high, bool transposed, const Instruction& at)
      : start_(field(low)),
        leading_(field(low >> 16)),
        stride_(field(high)),
        span_(std::array{0, 128, 64, 32}[high >> 30 & 3]),
        transposed_(transposed) {
    if ((low & 0xc000c000) != 0 || (high & 0x3fffc000) != 0) {
      cpu::fail(at.op, fmt::format("the wgmma descriptor {:#010x}{:08x} sets a base offset or a reserved bit",
                                   static_cast<uint32_t>(high), low));
    }
  }

  // Calls visit(mn - first, k, element) for `count` values of m or n from `first` on.
  template <class Visit>
  void read(int first, int count, SharedMemory& shared, Probe& probe, const Instruction& at,
            Visit visit) const {
    for (int mn = 0; mn < count; mn += transposed_ ? 8 : 1) {
      for (int k = 0; k < kDepth; k += transposed_ ? 1 : 8) {
        const Bytes line = shared.access(swizzled(start_ + offset(first + mn, k), span_), 16, probe, at);
        for (int index = 0; index < 8; ++index)
          visit(transposed_ ? mn + index : mn, transposed_ ? k : k + index, line.load(2 * index, 2, at));
      }
    }
  }

 private:
  static uint32_t field(uint64_t bits) { return (bits & 0x3fff) << 4; }

  uint32_t offset(uint32_t mn, uint32_t k) const {
    if (span_ == 0) return (mn / 8 * stride_) + (k / 8 * leading_) + ((transposed_ ? k : mn) % 8 * 16);
    if (!transposed_) return (mn / 8 * stride_) + (mn % 8 * span_) + (2 * k);
    return (2 * mn / span_ * leading_) + (2 * mn % span_) + (k / 8 * stride_) + (k % 8 * span_);
  }

  uint32_t start_, leading_, stride_, span_;
  bool transposed_;
};

}  // namespace

void Warp::mma_sync(const Instruction& at) {
  require_converged(at);
  const cpu::Format format = half_format(cast<thread::MmaSyncOp>(at.op).getElement(), at);
  Matrix b(kDepth, 8);
  for (int word = 0; word < 2; ++word)
    for (int lane = 0; lane < kLanes; ++lane)
      for (int half = 0; half < 2; ++half)
        set_half(b, (word * 8) + (lane % 4 * 2) + half, lane / 4, operand(at, kAWords + word), lane, half,
                 format, at);
  Matrix c(kRows, 8);
  for (int index = 0; index < 4; ++index) gather(c, index, operand(at, kAWords + 2 + index), at);
  multiply_add(a_fragment([&](int word) -> const Lanes& { return operand(at, word); }, format, at), b, c);
  for (int index = 0; index < 4; ++index) scatter(c, index, result(at, index));
}

void Warp::claim(std::span<Register> claimed, const Instruction& at, size_t array,
                 std::optional<std::pair<int64_t, int64_t>> accumulator) {
  for (Register& reg : claimed) {
    // Products may follow each other freely if both read the register as A, or accumulate in one shape.
    if (reg.used_at != reg.wgmma || reg.accumulator != accumulator) {
      require_idle(reg, at, array);
      if (reg.used_at != nullptr && reg.fences == wgmma_fences_) {
        cpu::fail(
            at.op,
            fmt::format("no wgmma.fence lies between this wgmma and an earlier use of the registers of {}",
                        arrays_[operand(at, array).bits[0]].name.str()),
            reg.used_at->op, "the earlier use is here");
      }
    }
    reg.wgmma = reg.used_at = &at;
    reg.wgmma_number = wgmmas_issued_;
    reg.accumulator = accumulator;
    reg.fences = wgmma_fences_;
  }
}

// Each warp computes its 16 of the 64 rows, from those rows of A and all of B.
void Warp::wgmma(const Instruction& at) {
  auto op = cast<thread::WgmmaOp>(at.op);
  const cpu::Format format = half_format(op.getElement(), at);
  const int columns = static_cast<int>(op.getN());
  const size_t b_index = at.operands.size() - 2;
  const uint64_t a_low = op.getALow() ? uniform(at, 2, "a wgmma descriptor") : 0;
  const uint64_t b_low = uniform(at, b_index, "a wgmma descriptor");
  step_with_warpgroup(at, a_low << 32 | b_low);
  if (wgmma_fences_ == 0)
    cpu::fail(at.op, fmt::format("no wgmma.fence precedes the first wgmma of {}", name()));

  const Event event = {wgmma_agent_, ++wgmmas_issued_};
  block_.must_outlive(event, at);
  Probe read = probe(at, 0, Engine::Wgmma, false, event);
  Matrix a(kRows, kDepth);
  if (op.getALow()) {
    Descriptor(a_low, op.getAHigh(), op.getTransposeA(), at)
        .read(index_ % ThreadBlock::kWarpgroupWarps * kRows, kRows, block_.shared, read, at,
              [&](int m, int k, cpu::Element in) { a.set(m, k, cpu::to_float(in.bits, format), in.poison); });
  } else {
    if (op.getTransposeA()) cpu::fail(at.op, "wgmma cannot transpose an A that is in registers");
    const std::span<Register> words = registers(at, 2, kAWords);
    claim(words, at, 2, std::nullopt);
    a = a_fragment([&](int word) -> const Lanes& { return words[word].value; }, format, at);
  }
  Matrix b(kDepth, columns);
  Descriptor(b_low, op.getBHigh(), op.getTransposeB(), at)
      .read(0, columns, block_.shared, read, at,
            [&](int n, int k, cpu::Element in) { b.set(k, n, cpu::to_float(in.bits, format), in.poison); });

  const std::span<Register> sums = registers(at, 0, columns / 2);
  claim(sums, at, 0, std::pair<int64_t, int64_t>(operand(at, 1).bits[0], columns));
  Matrix c(kRows, columns);
  if (uniform(at, b_index + 1, "whether a wgmma accumulates") != 0)
    for (int index = 0; index < columns / 2; ++index) gather(c, index, sums[index].value, at);
  multiply_add(a, b, c);
  for (int index = 0; index < columns / 2; ++index) scatter(c, index, sums[index].value);
}

}  // namespace tlc::sim
