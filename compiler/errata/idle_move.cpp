#include "compiler/errata/idle_move.h"

#include "compiler/tile/ops.h"

namespace tlc {

Value through_idle_move(OpBuilder& builder, Value value) {
  const Location location = value.getLoc();
  const Type type = value.getType();
  const Type word = builder.getI32Type();
  const Value low = tile::convert(builder, location, value, type, word);
  const Value moved =
      tile::InlinePtxOp::create(builder, location, word, "prmt.b32 $0, $1, 0, 0x3210;", low, low);
  const Value result = tile::convert(builder, location, moved, builder.getIntegerType(32, false), type);
  if (!type.isInteger(64)) return result;
  const Value mask = arith::ConstantIntOp::create(builder, location, -(int64_t{1} << 32), 64);
  return arith::OrIOp::create(builder, location, arith::AndIOp::create(builder, location, value, mask),
                              result);
}

}  // namespace tlc
