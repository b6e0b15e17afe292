// mma.sync and wgmma, with the fragment and descriptor layouts of the PTX manual.
#include "compiler/target/target.h"
#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {
namespace {

using WordAt = llvm::function_ref<const Lanes&(int)>;

constexpr int kRows = 16;        // of one warp
constexpr int kDepthBytes = 32;  // k
constexpr int kAWords = 4;

// The type of a product's factors. Sums are floats, or the bits of an i32.
struct Factor {
  Factor(Type element, const Instruction& at)
      : type(cpu::scalar_type(element)),
        is_unsigned(element.isUnsignedInteger()),
        bytes(type.bytes()),
        depth(kDepthBytes / bytes) {
    if (!type.is_float() && type.width != 8)
      cpu::fail(at.op, "tensor cores multiply floats, or integers of 8 bits");
  }

  template <class Number>
  void set(cpu::Matrix<Number>& matrix, int row, int column, cpu::Element in) const {
    if constexpr (std::is_same_v<Number, float>) {
      const uint64_t bits =
          type.format == cpu::Format::F32 ? in.bits & ~cpu::low_bits(kTf32DroppedBits) : in.bits;
      matrix.set(row, column, cpu::to_float(bits, type.format), in.poison);
    } else {
      matrix.set(row, column, static_cast<Number>(is_unsigned ? in.bits : cpu::sign_extend(in.bits, 8)),
                 in.poison);
    }
  }

  // Calls visit(lane / 4, k, element) for the elements of a word that holds the first or second half of k.
  template <class Visit>
  void unpack(const Lanes& word, int half, const Instruction& at, Visit visit) const {
    const int parts = 4 / bytes;
    for (int lane = 0; lane < kLanes; ++lane)
      for (int part = 0; part < parts; ++part)
        visit(lane / 4, (half * depth / 2) + (lane % 4 * parts) + part,
              cpu::Element{word.bits[lane] >> (type.width * part) & cpu::low_bits(type.width),
                           word.poison(lane).read_by(at.number).part(bytes * part, bytes)});
  }

  cpu::ScalarType type;
  bool is_unsigned;
  int bytes, depth;
};

template <class Number>
cpu::Matrix<Number> a_fragment(WordAt words, const Factor& factor, const Instruction& at) {
  cpu::Matrix<Number> a(kRows, factor.depth);
  for (int word = 0; word < kAWords; ++word)
    factor.unpack(words(word), word / 2, at,
                  [&](int row, int k, cpu::Element in) { factor.set(a, row + (word % 2 * 8), k, in); });
  return a;
}

int accumulator_row(int index, int lane) { return (lane / 4) + (index / 2 % 2 * 8); }
int accumulator_column(int index, int lane) { return (index / 4 * 8) + (lane % 4 * 2) + (index % 2); }

template <class Number>
void gather(cpu::Matrix<Number>& c, int index, const Lanes& value, const Instruction& at) {
  for (int lane = 0; lane < kLanes; ++lane) {
    c.set(accumulator_row(index, lane), accumulator_column(index, lane),
          std::bit_cast<Number>(static_cast<uint32_t>(value.bits[lane])),
          value.poison(lane).read_by(at.number));
  }
}

template <class Number>
void scatter(const cpu::Matrix<Number>& c, int index, Lanes& value) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const int row = accumulator_row(index, lane);
    const int column = accumulator_column(index, lane);
    value.set(lane, {std::bit_cast<uint32_t>(c.at(row, column)), c.poison(row, column)});
  }
}

// An operand in shared memory. It consists of core matrices of 8 lines of 16 bytes, and a line runs along k
// or, if the operand is transposed, along m or n.
class Descriptor {
 public:
  Descriptor(uint64_t low, uint64_t high, bool transposed, int bytes, const Instruction& at)
      : start_(field(low)),
        leading_(field(low >> 16)),
        stride_(field(high)),
        span_(std::array{0, 128, 64, 32}[high >> 30 & 3]),
        transposed_(transposed),
        bytes_(bytes) {
    if (transposed && bytes != 2) cpu::fail(at.op, "wgmma transposes only factors of 16 bits");
    if ((low & 0xc000c000) != 0 || (high & 0x3fffc000) != 0) {
      cpu::fail(at.op, fmt::format("the wgmma descriptor {:#010x}{:08x} sets a base offset or a reserved bit",
                                   static_cast<uint32_t>(high), low));
    }
  }

  // Calls visit(mn - first, k, element) for `count` values of m or n from `first` on.
  template <class Visit>
  void read(int first, int count, SharedMemory& shared, Probe& probe, const Instruction& at,
            Visit visit) const {
    const int run = 16 / bytes_;
    for (int mn = 0; mn < count; mn += transposed_ ? run : 1) {
      for (int k = 0; k < 2 * run; k += transposed_ ? 1 : run) {
        const Bytes line = shared.access(swizzled(start_ + offset(first + mn, k), span_), 16, probe, at);
        for (int index = 0; index < run; ++index)
          visit(transposed_ ? mn + index : mn, transposed_ ? k : k + index,
                line.load(bytes_ * index, bytes_, at));
      }
    }
  }

 private:
  static uint32_t field(uint64_t bits) { return (bits & 0x3fff) << 4; }

  uint32_t offset(uint32_t mn, uint32_t k) const {
    if (span_ == 0)
      return (mn / 8 * stride_) + (k * bytes_ / 16 * leading_) + ((transposed_ ? k : mn) % 8 * 16);
    if (!transposed_) return (mn / 8 * stride_) + (mn % 8 * span_) + (bytes_ * k);
    return (2 * mn / span_ * leading_) + (2 * mn % span_) + (k / 8 * stride_) + (k % 8 * span_);
  }

  uint32_t start_, leading_, stride_, span_;
  bool transposed_;
  int bytes_;
};

}  // namespace

void Warp::mma_sync(const Instruction& at) {
  cast<thread::MmaSyncOp>(at.op).getElement().isInteger() ? mma_sync_in<uint32_t>(at)
                                                          : mma_sync_in<float>(at);
}

void Warp::wgmma(const Instruction& at) {
  cast<thread::WgmmaOp>(at.op).getElement().isInteger() ? wgmma_in<uint32_t>(at) : wgmma_in<float>(at);
}

template <class Number>
void Warp::mma_sync_in(const Instruction& at) {
  require_converged(at);
  auto op = cast<thread::MmaSyncOp>(at.op);
  const Factor factor(op.getElement(), at);
  const Factor second(op.getBElement().value_or(op.getElement()), at);
  cpu::Matrix<Number> b(factor.depth, 8);
  for (int word = 0; word < 2; ++word)
    factor.unpack(operand(at, kAWords + word), word, at,
                  [&](int n, int k, cpu::Element in) { second.set(b, k, n, in); });
  cpu::Matrix<Number> c(kRows, 8);
  for (int index = 0; index < 4; ++index) gather(c, index, operand(at, kAWords + 2 + index), at);
  multiply_add(a_fragment<Number>([&](int word) -> const Lanes& { return operand(at, word); }, factor, at), b,
               c);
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
template <class Number>
void Warp::wgmma_in(const Instruction& at) {
  auto op = cast<thread::WgmmaOp>(at.op);
  const Factor factor(op.getElement(), at);
  const Factor second(op.getBElement().value_or(op.getElement()), at);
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
  cpu::Matrix<Number> a(kRows, factor.depth);
  if (op.getALow()) {
    Descriptor(a_low, op.getAHigh(), op.getTransposeA(), factor.bytes, at)
        .read(index_ % ThreadBlock::kWarpgroupWarps * kRows, kRows, block_.shared, read, at,
              [&](int m, int k, cpu::Element in) { factor.set(a, m, k, in); });
  } else {
    if (op.getTransposeA()) cpu::fail(at.op, "wgmma cannot transpose an A that is in registers");
    const std::span<Register> words = registers(at, 2, kAWords);
    claim(words, at, 2, std::nullopt);
    a = a_fragment<Number>([&](int word) -> const Lanes& { return words[word].value; }, factor, at);
  }
  cpu::Matrix<Number> b(factor.depth, columns);
  Descriptor(b_low, op.getBHigh(), op.getTransposeB(), factor.bytes, at)
      .read(0, columns, block_.shared, read, at,
            [&](int n, int k, cpu::Element in) { second.set(b, k, n, in); });

  const std::span<Register> sums = registers(at, 0, columns / 2);
  claim(sums, at, 0, std::pair<int64_t, int64_t>(operand(at, 1).bits[0], columns));
  cpu::Matrix<Number> c(kRows, columns);
  if (uniform(at, b_index + 1, "whether a wgmma accumulates") != 0)
    for (int index = 0; index < columns / 2; ++index) gather(c, index, sums[index].value, at);
  multiply_add(a, b, c);
  for (int index = 0; index < columns / 2; ++index) scatter(c, index, sums[index].value);
}

}  // namespace tlc::sim
