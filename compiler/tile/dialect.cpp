#include "compiler/tile/dialect.h"

#include "compiler/tile/dialect.cpp.inc"
#include "compiler/tile/enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/tile/types.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/tile/attributes.cpp.inc"
#include "compiler/tile/interfaces.cpp.inc"

llvm::hash_code tlc::hash_value(const Layout& layout) { return llvm::hash_value(layout.str()); }

namespace tlc::tile {
namespace {

using EmitError = llvm::function_ref<mlir::InFlightDiagnostic()>;

bool is_element(Type type) {
  if (auto integer = dyn_cast<mlir::IntegerType>(type))
    return type.isSignlessInteger(1) ||
           (!integer.isSigned() && llvm::is_contained({8U, 16U, 32U, 64U}, integer.getWidth()));
  return is_real(type);
}

mlir::ParseResult parse_digit(mlir::AsmParser& parser, Digit& digit) {
  StringRef dim;
  if (parser.parseInteger(digit.extent) || parser.parseColon() || parser.parseKeyword(&dim)) return failure();
  if (dim == "replica") return success();
  if (!dim.consume_front("d") || dim.getAsInteger(10, digit.dim))
    return parser.emitError(parser.getCurrentLocation(), "expected a dimension such as d0, or replica");
  return failure(parser.parseStar() || parser.parseInteger(digit.stride));
}

}  // namespace

void TileDialect::initialize() {
  addTypes<BufferType, TokenType>();
  addAttributes<LayoutAttr, PipelineAttr, PlacementAttr, BoxesAttr, PhaseAttr>();
  add_program_ops();
  add_schedule_ops();
}

LogicalResult TileDialect::verifyOperationAttribute(Operation* op, mlir::NamedAttribute attribute) {
  const mlir::Attribute value = attribute.getValue();
  if (attribute.getName() == kPipeline) {
    if (isa<scf::ForOp>(op) && isa<PipelineAttr>(value)) return success();
    return op->emitError("tl.pipeline must be a #tl.pipeline on an scf.for");
  }
  if (attribute.getName() == kPlacement) {
    if (isa<PlacementAttr>(value)) return success();
    return op->emitError("tl.placement must be a #tl.placement");
  }
  if (attribute.getName() == kRare) {
    if (isa<scf::IfOp>(op) && isa<mlir::UnitAttr>(value)) return success();
    return op->emitError("tl.rare must be a unit attribute of an scf.if");
  }
  return op->emitError() << "there is no attribute " << attribute.getName();
}

Type scalar_type(Type element) {
  if (!element.isUnsignedInteger()) return element;
  return mlir::IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth());
}

std::string describe(Type type) {
  if (auto buffer = dyn_cast<BufferType>(type)) {
    std::vector<std::string> extents;
    for (const int64_t extent : buffer.getShape())
      extents.push_back(mlir::ShapedType::isDynamic(extent) ? "?" : std::to_string(extent));
    return fmt::format("{} {}[{}]", stringifySpace(buffer.getSpace()).str(), describe(buffer.getElement()),
                       fmt::join(extents, ", "));
  }
  if (type.isInteger(1)) return "bool";
  if (is_fp8(type)) return isa<mlir::Float8E5M2Type>(type) ? "e5m2" : "e4m3";
  if (type.isUnsignedInteger()) return fmt::format("u{}", type.getIntOrFloatBitWidth());
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

Type BufferType::parse(mlir::AsmParser& parser) {
  const llvm::SMLoc location = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  StringRef keyword;
  if (parser.parseLess() || parser.parseDimensionList(shape) || parser.parseType(element) ||
      parser.parseComma() || parser.parseKeyword(&keyword) || parser.parseGreater())
    return {};
  const std::optional<Space> space = symbolizeSpace(keyword);
  if (!space) {
    parser.emitError(location, "expected global, shared, fragment, variable or channel");
    return {};
  }
  return parser.getChecked<BufferType>(location, parser.getContext(), shape, element, *space);
}

void BufferType::print(mlir::AsmPrinter& printer) const {
  printer << '<';
  printer.printDimensionList(getShape());
  printer << (rank() > 0 ? "x" : "") << getElement() << ", " << stringifySpace(getSpace()) << '>';
}

LogicalResult BufferType::verify(EmitError error, ArrayRef<int64_t> shape, Type element, Space space) {
  if (!is_element(element)) return error() << element << " is not an element type";
  if (space != Space::Global && shape.empty() != (space == Space::Variable))
    return error() << "a variable has no dimensions, and a tile has at least one";
  if (shape.size() > kMaxRank)
    return error() << "rank " << shape.size() << " is over the limit of " << kMaxRank;
  if (space == Space::Global) return success();
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 1) return error() << "the extents of a tile must be positive constants";
    if (extent > kMaxTileElements / elements)
      return error() << "a tile has at most " << kMaxTileElements << " elements";
    elements *= extent;
  }
  return success();
}

mlir::Attribute LayoutAttr::parse(mlir::AsmParser& parser, Type) {
  std::map<Axis, Digits> axes;
  int swizzle = 0;
  auto parse_field = [&]() -> mlir::ParseResult {
    StringRef name;
    if (parser.parseKeyword(&name) || parser.parseEqual()) return failure();
    if (name == "swizzle") return parser.parseInteger(swizzle);
    const auto* axis = llvm::find_if(kAxes, [&](Axis candidate) { return name == axis_name(candidate); });
    if (axis == kAxes.end())
      return parser.emitError(parser.getCurrentLocation(),
                              "expected register, lane, warp, offset or swizzle");
    return parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square,
                                          [&] { return parse_digit(parser, axes[*axis].emplace_back()); });
  };
  if (parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::LessGreater, parse_field)) return {};
  if (axes.contains(Axis::Offset) || swizzle != 0 || axes.empty())
    return get(parser.getContext(), Layout::shared(axes[Axis::Offset], swizzle));
  return get(parser.getContext(), Layout::fragment(axes[Axis::Register], axes[Axis::Lane], axes[Axis::Warp]));
}

void LayoutAttr::print(mlir::AsmPrinter& printer) const { printer << '<' << getValue().str() << '>'; }

LogicalResult PipelineAttr::verify(EmitError error, int64_t num_stages, mlir::DenseI64ArrayAttr order,
                                   mlir::DenseI64ArrayAttr stage, mlir::ArrayAttr group) {
  if (num_stages < 0 || num_stages > kMaxStages)
    return error() << "num_stages is " << num_stages << "; it must be from 1 to " << kMaxStages;
  if (!order != !stage || (group && !order))
    return error() << "an explicit schedule needs both order and stage";
  if (group && !llvm::all_of(group, llvm::IsaPred<mlir::DenseI64ArrayAttr>))
    return error() << "each group is an array<i64> of statement numbers";
  if (order && (order.size() != stage.size() || (group && std::ssize(group) != order.size()))) {
    return error() << "order has " << order.size() << " entries and stage has " << stage.size()
                   << "; each needs one for every group"
                   << (group ? fmt::format(" (there are {})", group.size()) : "");
  }
  return success();
}

LogicalResult PlacementAttr::verify(EmitError error, int64_t stage, int64_t order) {
  if ((stage == -1 && order == -1) || (stage >= 0 && order >= 0)) return success();
  return error() << "a stage and its order are both -1, or neither is negative";
}

LogicalResult BoxesAttr::verify(EmitError error, ArrayRef<int64_t> extents, int inner, int split) {
  if (llvm::any_of(extents, [](int64_t extent) { return extent < 1; }))
    return error() << "the extents of a box are positive";
  if (inner < 0 || split < kNoDim || std::max(inner, split) >= std::ssize(extents))
    return error() << "inner and split are dimensions of the box";
  return success();
}

}  // namespace tlc::tile
