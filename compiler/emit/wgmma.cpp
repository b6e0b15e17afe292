// Prints wgmma, whose wrapper names every accumulator register and so is generated for each shape.
#include "compiler/emit/printer.h"

namespace tlc::emit {
namespace {

std::string wrapper(Printer& printer, thread::WgmmaOp op) {
  constexpr uint64_t kPerLine = 8;
  const uint64_t count = op.getN() / 2;
  std::string registers;
  std::string outputs;
  for (uint64_t i = 0; i < count; ++i) {
    const char* comma = i == 0 ? "" : ", ";
    registers += fmt::format("{}{}%{}", comma, i > 0 && i % (2 * kPerLine) == 0 ? "\"\n      \"" : "", i);
    outputs += fmt::format(R"({}"+f"(d[{}]))", i > 0 && i % kPerLine == 0 ? ",\n        " : comma, i);
  }
  const bool in_registers = static_cast<bool>(op.getARegisters());
  const std::string name = fmt::format("wgmma_m64n{}k16_{}_{}{}{}", op.getN(), element_name(op.getElement()),
                                       in_registers ? "rs" : "ss", op.getTransposeA() ? "_trans_a" : "",
                                       op.getTransposeB() ? "_trans_b" : "");
  const std::string a =
      in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                   : fmt::format("%{}", count + 2);
  return printer.wrapper(
      name, fmt::format(
                R"(TL_INLINE void {name}(float* d, {a_type} a, u64 b, bool accumulate) {{
  asm volatile("{{ .reg .pred accumulate; setp.ne.u32 accumulate, %{scale}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{element}.{element} "
      "{{{registers}}}, "
      "{a}, %{b}, accumulate, 1, 1, {transpose_a}{transpose_b:d}; }}"
      : {outputs}
      : "r"(u32(accumulate)), "l"(b), {a_inputs});
}})",
                fmt::arg("name", name), fmt::arg("a_type", in_registers ? "const u32*" : "u64"),
                fmt::arg("scale", count), fmt::arg("n", op.getN()),
                fmt::arg("element", element_name(op.getElement())), fmt::arg("registers", registers),
                fmt::arg("a", a), fmt::arg("b", count + 1),
                fmt::arg("transpose_a", in_registers         ? ""
                                        : op.getTransposeA() ? "1, "
                                                             : "0, "),
                fmt::arg("transpose_b", op.getTransposeB()), fmt::arg("outputs", outputs),
                fmt::arg("a_inputs",
                         in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))")));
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
  if (!op.getAccumulator().getType().getElement().isF32())
    return op.emitOpError("accumulates in f32 registers");
  auto a = op.getARegisters();
  if (a && (!a.getType().getElement().isInteger(32) || !op.getAFirst() || op.getTransposeA()))
    return op.emitOpError("takes A from registers only as i32 words, and not transposed");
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
