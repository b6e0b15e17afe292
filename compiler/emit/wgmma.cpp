// Prints wgmma, whose wrapper names every accumulator register and so is generated for each shape.
#include "compiler/emit/printer.h"
#include "compiler/layout/fragment_layouts.h"

namespace tlc::emit {
namespace {

std::string wrapper(Printer& printer, thread::WgmmaOp op) {
  constexpr uint64_t kPerLine = 8;
  const uint64_t count = op.getN() / 2;
  const Type element = op.getElement();
  const bool is_integer = element.isInteger();
  const int bytes = bit_width(element) / 8;
  std::string registers;
  std::string outputs;
  for (uint64_t i = 0; i < count; ++i) {
    const char* comma = i == 0 ? "" : ", ";
    registers += fmt::format("{}{}%{}", comma, i > 0 && i % (2 * kPerLine) == 0 ? "\"\n      \"" : "", i);
    outputs += fmt::format(R"({}"+{}"(d[{}]))", i > 0 && i % kPerLine == 0 ? ",\n        " : comma,
                           is_integer ? 'r' : 'f', i);
  }
  const bool in_registers = static_cast<bool>(op.getARegisters());
  const std::string name = fmt::format("wgmma_m64n{}k{}_{}{}_{}{}{}", op.getN(), kMmaDepthBytes / bytes,
                                       element_name(op.getElement()), op.getBElement() ? "_by_other" : "",
                                       in_registers ? "rs" : "ss", op.getTransposeA() ? "_trans_a" : "",
                                       op.getTransposeB() ? "_trans_b" : "");
  const std::string a =
      in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                   : fmt::format("%{}", count + 2);
  // Floats have a sign for each factor, and those of 16 bits a transpose for each that is in shared memory.
  std::string options = is_integer ? "" : ", 1, 1";
  if (bytes == 2 && !in_registers) options += fmt::format(", {:d}", op.getTransposeA());
  if (bytes == 2) options += fmt::format(", {:d}", op.getTransposeB());
  SmallVector<std::string> words;
  for (int word = 0; word < 4; ++word)
    words.push_back(element.isF32() ? fmt::format(R"("r"(__float_as_uint(a[{}])))", word)
                                    : fmt::format(R"("r"(a[{}]))", word));
  return printer.wrapper(
      name, fmt::format(
                R"(TL_INLINE void {name}({d_type}* d, {a_type} a, u64 b, bool accumulate) {{
  asm volatile("{{ .reg .pred accumulate; setp.ne.u32 accumulate, %{scale}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{n}k{k}.{sum}.{element}.{b_element} "
      "{{{registers}}}, "
      "{a}, %{b}, accumulate{options}; }}"
      : {outputs}
      : "r"(u32(accumulate)), "l"(b), {a_inputs});
}})",
                fmt::arg("name", name), fmt::arg("d_type", is_integer ? "u32" : "float"),
                fmt::arg("a_type", !in_registers     ? "u64"
                                   : element.isF32() ? "const float*"
                                                     : "const u32*"),
                fmt::arg("scale", count), fmt::arg("n", op.getN()), fmt::arg("k", kMmaDepthBytes / bytes),
                fmt::arg("sum", is_integer ? "s32" : "f32"), fmt::arg("element", element_name(element)),
                fmt::arg("b_element", element_name(op.getBElement().value_or(element))),
                fmt::arg("registers", registers), fmt::arg("a", a), fmt::arg("b", count + 1),
                fmt::arg("options", options), fmt::arg("outputs", outputs),
                fmt::arg("a_inputs", in_registers ? llvm::join(words, ", ") : R"("l"(a))")));
}

// Joined in PTX, so that the low word is stepped in 32 bits, in a uniform register.
Expression descriptor(Printer& printer, Value low, uint64_t high) {
  return call(printer.wrapper("descriptor", R"(TL_INLINE u64 descriptor(u32 low, u32 high) {
  u64 result;
  asm("mov.b64 %0, {%1, %2};" : "=l"(result) : "r"(low), "r"(high));
  return result;
})"),
              {printer[low], {fmt::format("{:#x}u", static_cast<uint32_t>(high))}});
}

Expression registers_from(const Printer& printer, Value registers, Value first) {
  if (mlir::matchPattern(first, mlir::m_Zero())) return printer[registers];
  return {fmt::format("&{}[{}]", printer[registers].text, printer[first].text)};
}

}  // namespace

LogicalResult print_wgmma(Printer& printer, thread::WgmmaOp op) {
  const Type sum = op.getAccumulator().getType().getElement();
  if (op.getElement().isInteger() ? !sum.isInteger(32) : !sum.isF32())
    return op.emitOpError("accumulates in f32 registers, or i32 for integers");
  auto a = op.getARegisters();
  if (a && (!(op.getElement().isF32() ? a.getType().getElement().isF32()
                                      : a.getType().getElement().isInteger(32)) ||
            !op.getAFirst() || op.getTransposeA()))
    return op.emitOpError("takes A from registers only as i32 words (f32 for tf32), and not transposed");
  const std::string function = wrapper(printer, op);
  printer.statement(op.getLoc(), call(function, {registers_from(printer, op.getAccumulator(), op.getFirst()),
                                                 a ? registers_from(printer, a, op.getAFirst())
                                                   : descriptor(printer, op.getALow(), op.getAHigh()),
                                                 descriptor(printer, op.getBLow(), op.getBHigh()),
                                                 printer[op.getAccumulate()]})
                                         .text +
                                     ";");
  return success();
}

}  // namespace tlc::emit
