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
  Int stand_in = code.i32(0);
  for (int place = 0; place < 4; ++place) {
    const auto digit = static_cast<int64_t>(choice >> (4 * place) & 7);
    const Int source = digit < 4 ? word : code.i32(pattern);
    stand_in = stand_in + ((source >> (8 * (digit % 4))) & 0xff) * (int64_t{1} << (8 * place));
  }
  return code.make<tile::InlinePtxOp>(code.getI32Type(),
                                      fmt::format("prmt.b32 $0, $1, {}, {};", pattern, choice), stand_in,
                                      ValueRange{word});
}

}  // namespace

Value float_of_byte(Code& code, Value real) {
  const std::optional<Byte> byte = byte_behind(real);
  if (!byte) return {};
  const Value bits = pick_bytes(code, *byte, 0x4b000000, 0x7440 + byte->index);
  const Value offset = code.make<arith::BitcastOp>(code.getF32Type(), bits);
  const float large = 0x1p23F + static_cast<float>(byte->bias);
  return code.make<arith::SubFOp>(offset, code.make<arith::ConstantOp>(code.getF32FloatAttr(large)));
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
