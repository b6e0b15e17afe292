#include "compiler/optimize/bytes.h"

#include "compiler/tile/ops.h"

namespace tlc {
namespace {

struct Byte {
  Value word;
  uint64_t index;
  int64_t bias;  // that makes it unsigned
};

std::optional<Byte> byte_behind(Value real) {
  Operation* conversion = real.getDefiningOp();
  if (!llvm::isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(conversion) || !real.getType().isF32())
    return std::nullopt;
  auto part = conversion->getOperand(0).getDefiningOp<thread::UnpackOp>();
  if (!part || !part.getType().isInteger(8)) return std::nullopt;
  return Byte{part.getWord(), part.getIndex(), isa<arith::SIToFPOp>(conversion) ? 128 : 0};
}

std::optional<Byte> byte_behind_half(Value half) {
  auto rounding = half.getDefiningOp<arith::TruncFOp>();
  return rounding && half.getType().isF16() ? byte_behind(rounding.getIn()) : std::nullopt;
}

// Each hexadecimal digit of `choice` picks a byte: 0 to 3 of the biased word, and 4 to 7 of `pattern`.
Value pick_bytes(Code& code, const Byte& byte, uint32_t pattern, uint64_t choice) {
  const Int word = code.integer(byte.word) ^ static_cast<int32_t>(byte.bias * 0x01010101);
  return code.make<thread::PickBytesOp>(word, code.i32(pattern), choice);
}

}  // namespace

Value permuted_bytes(Code& code, thread::PackOp pack) {
  SmallVector<Value> words;
  SmallVector<uint64_t> places;
  for (const Value value : pack.getValues()) {
    auto part = value.getDefiningOp<thread::UnpackOp>();
    if (!part) return {};
    const uint64_t bytes = part.getType().getIntOrFloatBitWidth() / 8;
    words.append(bytes, part.getWord());
    llvm::append_range(places, llvm::seq(part.getIndex() * bytes, (part.getIndex() + 1) * bytes));
  }
  const auto pick = [&](Value low, Value high, std::array<uint64_t, 4> digits) -> Value {
    return code.make<thread::PickBytesOp>(low, high,
                                          digits[0] | digits[1] << 4 | digits[2] << 8 | digits[3] << 12);
  };
  const llvm::SetVector<Value> sources(words.begin(), words.end());
  if (sources.size() <= 2) {
    const auto digit = [&](int byte) { return places[byte] + (words[byte] == sources.front() ? 0 : 4); };
    return pick(sources.front(), sources.back(), {digit(0), digit(1), digit(2), digit(3)});
  }
  // Each half brings the bytes next to its own along. In a transpose of 4 x 4 bytes, another word shares it.
  const auto half = [&](int first) {
    const uint64_t low = places[first] & ~1U;
    const uint64_t high = 4 + (places[first + 1] & ~1U);
    return pick(words[first], words[first + 1], {low, high, low + 1, high + 1});
  };
  const Value low = half(0);
  const auto digit = [&](uint64_t byte) { return byte / 2 * 4 + places[byte] % 2 * 2 + byte % 2; };
  return pick(low, half(2), {digit(0), digit(1), digit(2), digit(3)});
}

Value float_of_byte(Code& code, Value real) {
  const std::optional<Byte> byte = byte_behind(real);
  if (!byte) return {};
  const Value bits = pick_bytes(code, *byte, 0x4b000000, 0x7440 + byte->index);
  const Value offset = code.make<arith::BitcastOp>(code.getF32Type(), bits);
  const float large = 0x1p23F + static_cast<float>(byte->bias);
  return code.make<arith::SubFOp>(offset, code.make<arith::ConstantOp>(code.getF32FloatAttr(large)));
}

Value widened_in_pairs(Code& code, arith::ExtFOp widening) {
  if (!isa<mlir::Float8E4M3FNType>(widening.getIn().getType())) return {};
  auto mask = widening.getIn().getDefiningOp<arith::SelectOp>();
  if (mask && !mlir::matchPattern(mask.getFalseValue(), mlir::m_PosZeroFloat())) return {};
  auto part = (mask ? mask.getTrueValue() : widening.getIn()).getDefiningOp<thread::UnpackOp>();
  if (!part) return {};
  const Value word = mask ? code.select(mask.getCondition(), code.integer(part.getWord()), code.i32(0))
                          : code.integer(part.getWord());
  const Value pair = code.make<thread::UnpackOp>(code.getI16Type(), word, part.getIndex() / 2);
  const Value halves = code.make<thread::WidenBytesOp>(pair);
  return code.make<arith::ExtFOp>(
      widening.getType(),
      code.make<thread::UnpackOp>(code.getF16Type(), halves, part.getIndex() % 2).getResult());
}

Value halves_of_bytes(Code& code, Value low, Value high) {
  const std::optional<Byte> first = byte_behind_half(low);
  const std::optional<Byte> second = byte_behind_half(high);
  if (!first || !second || first->word != second->word || first->bias != second->bias) return {};
  const Value offsets = pick_bytes(code, *first, 0x64, 0x4040 + first->index + (second->index << 8));
  return code.make<thread::PairOp>(thread::PairOperation::Subtract, offsets,
                                   code.i32((0x6400 + first->bias) * 0x10001), low.getType());
}

}  // namespace tlc
