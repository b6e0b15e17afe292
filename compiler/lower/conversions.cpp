// Lowers a conversion between layouts to shuffles, and choices by lane before and after them.
#include "compiler/analysis/resources.h"
#include "compiler/analysis/views.h"
#include "compiler/layout/routes.h"
#include "compiler/lower/addresses.h"

namespace tlc {
namespace {

Int bit_of_lane(Lowering& code, uint32_t lanes) {
  return (code.i32(static_cast<int32_t>(lanes)) >> Value(code.lane())) & 1;
}

Value choose(Lowering& code, const Shuffles::Choice& choice, llvm::function_ref<Value(int)> option) {
  Value chosen = option(choice.front().value);
  for (const auto& [lanes, value] : llvm::drop_begin(choice)) {
    const Value is_chosen = bit_of_lane(code, lanes).equals(1);
    chosen = code.fold<arith::SelectOp>(is_chosen, option(value), chosen);
  }
  return chosen;
}

Value receive(Lowering& code, Value sent, const std::array<int, kWarpSize>& senders) {
  const auto all = [&](auto sender_of) {
    return llvm::all_of(llvm::seq(kWarpSize),
                        [&](int lane) { return senders[lane] < 0 || senders[lane] == sender_of(lane); });
  };
  const auto first =
      static_cast<int>(llvm::find_if(senders, [](int sender) { return sender >= 0; }) - senders.begin());
  for (int mask = kWarpSize - 1; mask >= 0; --mask) {
    const int flipped = senders[first] ^ (first & mask);
    if (!all([&](int lane) { return (lane & mask) ^ flipped; })) continue;
    return mask == kWarpSize - 1 ? shuffle(code, sent, code.i32(flipped), true)
                                 : shuffle(code, sent, (code.lane() & mask) ^ flipped, false);
  }
  const int distance = senders[first] - first + kWarpSize;
  if (all([&](int lane) { return (lane + distance) % kWarpSize; }))
    return shuffle(code, sent, (code.lane() + distance) % kWarpSize, false);
  Int sender = code.i32(0);
  for (int bit = 1; bit < kWarpSize; bit *= 2) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < kWarpSize; ++lane)
      if (senders[lane] >= 0 && (senders[lane] & bit) != 0) lanes |= 1U << lane;
    sender = sender + Value(bit_of_lane(code, lanes) * bit);
  }
  return shuffle(code, sent, sender, false);
}

}  // namespace

Value shuffle(Lowering& code, Value value, Value lane, bool butterfly) {
  const Type type = value.getType();
  const unsigned width = type.getIntOrFloatBitWidth();
  auto word = [&](Value part) -> Value { return code.make<thread::ShuffleOp>(part, lane, butterfly); };
  if (width == 32) return word(value);
  if (!type.isInteger()) {
    const Value bits = code.make<arith::BitcastOp>(code.getIntegerType(width), value);
    return code.make<arith::BitcastOp>(type, shuffle(code, bits, lane, butterfly));
  }
  if (width < 32)
    return code.make<arith::TruncIOp>(type, word(code.make<arith::ExtUIOp>(code.getI32Type(), value)));
  const Int low = code.integer(code.make<arith::ExtUIOp>(type, word(code.integer(value).to_i32())));
  const Int high = code.integer(word((code.integer(value) >> 32).to_i32())).to_i64();
  return high * (int64_t{1} << 32) + low;
}

void lower_convert(Lowering& code, tile::ConvertOp convert) {
  const Value source = convert.getSource();
  const Value destination = convert.getDestination();
  const Type element = tile::scalar_type(element_of(source));
  const Shuffles plan(convert.getHolders(), packing(source));
  const auto own_word = [&](int word) -> Value {
    const Value registers = code.registers(source);
    return code.make<thread::GetOp>(is_packed(source) ? code.getI32Type() : element, registers,
                                    code.i32(word));
  };

  // Each is made when it is first needed, which keeps few of them live.
  std::vector<Value> received(plan.rounds.size());
  std::vector<Value> words(plan.words.size());
  const auto option = [&](int round) {
    if (round < 0) return own_word(~round);
    if (!received[round])
      received[round] =
          receive(code, choose(code, plan.rounds[round].sent, own_word), plan.rounds[round].senders);
    return received[round];
  };
  const auto element_at = [&](int64_t index) -> Value {
    const Shuffles::Place& place = plan.places[index];
    const Value old = place.kept != 0 ? read_register(code, destination, code.i32(index))
                                      : code.make<arith::ConstantOp>(code.getZeroAttr(element));
    if (place.word < 0) return old;
    Value& word = words[place.word];
    if (!word) word = choose(code, plan.words[place.word], option);
    const Value value = choose(code, place.part, [&](int part) {
      return is_packed(source) ? code.fold<thread::UnpackOp>(element, word, part) : word;
    });
    return place.kept == 0 ? value
                           : code.fold<arith::SelectOp>(bit_of_lane(code, place.kept).equals(1), old, value);
  };
  const int64_t count = packing(destination);
  for (int64_t word = 0; word < std::ssize(plan.places) / count; ++word) {
    const SmallVector<Value> parts =
        llvm::map_to_vector(llvm::seq(word * count, (word + 1) * count), element_at);
    const Value packed = count > 1 ? pack_words(code, parts).front() : parts.front();
    code.make<thread::SetOp>(packed, code.registers(destination), code.i32(word));
  }
}

}  // namespace tlc
