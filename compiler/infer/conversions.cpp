#include "compiler/infer/conversions.h"

#include "compiler/analysis/liveness.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/infer/fragment_uses.h"
#include "compiler/infer/staging.h"
#include "compiler/layout/routes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

using tile::ParallelOp;

// In instructions: for each word that goes through shared memory and back, and for its barriers.
constexpr int64_t kStagedWord = 10;
constexpr int64_t kBarriers = 40;

// The accesses that have the same subscripts, and so can share a copy in the loop's own layout.
struct Part {
  SmallVector<const FragmentUse*> uses;
  bool is_in_registers = true;
  bool writes = false;
  Layout layout;
  std::optional<Route> there;
  std::optional<Route> back;

  [[nodiscard]] const Subscripts& subscripts() const { return uses.front()->subscripts; }
  [[nodiscard]] Coordinates shape() const {
    Coordinates shape;
    for (const auto [dim, extent] : llvm::enumerate(subscripts().extents()))
      shape.push_back(subscripts().follow(static_cast<int>(dim)) ? extent : 1);
    return shape;
  }
};

// What one fragment takes, for the loop to run in a layout.
struct Conversion {
  Value fragment;
  SmallVector<Part, 1> parts;
  bool is_staged = false;
  int64_t cost = 0;

  [[nodiscard]] bool writes() const { return llvm::any_of(parts, std::mem_fn(&Part::writes)); }
  [[nodiscard]] bool reads() const {
    return llvm::any_of(
        parts, [](const Part& part) { return !llvm::all_of(part.uses, std::mem_fn(&FragmentUse::writes)); });
  }
};

// Whether copies could miss a write: an iteration's own, or one that another copy makes.
bool interfere(const Part& written, const Part& other) {
  const std::vector<int64_t> first = written.subscripts().elements();
  const std::vector<int64_t> second = other.subscripts().elements();
  if (llvm::any_of(llvm::zip_equal(first, second), [](auto pair) { return get<0>(pair) == get<1>(pair); }))
    return true;
  const std::set<int64_t> named(first.begin(), first.end());
  return other.writes &&
         llvm::any_of(second, [&](int64_t element) { return element >= 0 && named.contains(element); });
}

int64_t words_of(Value fragment, const Layout& layout) {
  return llvm::divideCeilSigned(layout.size(Axis::Register) * element_bytes(fragment), 4);
}

// Finds the part's routes, and gives their cost if they stay within warps.
std::optional<int64_t> route(Part& part, Value fragment, const Layout& loop) {
  DimMap followed;
  for (const auto [dim, extent] : llvm::enumerate(part.shape()))
    followed.push_back(extent > 1 ? static_cast<int>(dim) : kNoDim);
  part.layout = loop.project(followed);
  const FragmentUse& first = *part.uses.front();
  int64_t cost = 0;
  if (!first.writes || !isa<ParallelOp>(first.op->getParentOp())) {
    part.there = find_route(layout_of(fragment), part.layout, part.subscripts());
    if (!part.there) return std::nullopt;
    cost += Shuffles(part.there->holders, packing(fragment)).cost();
  }
  if (part.writes) {
    part.back = find_route(part.layout, layout_of(fragment), part.subscripts().inverse(), Route::kKept);
    if (!part.back) return std::nullopt;
    cost += Shuffles(part.back->holders, packing(element_of(fragment), part.layout)).cost();
  }
  return cost * llvm::divideCeilSigned(element_bytes(fragment), 4);
}

bool updates_memory(ParallelOp loop) {
  return llvm::any_of(accesses(loop), [&](const Access& access) {
    return is_in_memory(access.root) && !access.writes && writes(loop, access.root);
  });
}

class LoopConversions {
 public:
  LoopConversions(ParallelOp loop, int64_t spare_registers)
      : loop_(loop), uses_(fragment_uses(loop)), spare_registers_(spare_registers) {}

  void run() {
    // The first choice is to run where the results belong.
    SmallVector<Layout> layouts = {loop_.getLayoutAttr().getValue()};
    if (const auto* written = llvm::find_if(uses_, std::mem_fn(&FragmentUse::writes)); written != uses_.end())
      if (const std::optional<Layout> layout = following(*written)) layouts.insert(layouts.begin(), *layout);
    Layout best = layouts.front();
    std::vector<Conversion> conversions = plan(best);
    if (cost_of(conversions) > 0) {
      for (const FragmentUse& use : uses_)
        if (const std::optional<Layout> layout = following(use);
            layout && !llvm::is_contained(layouts, *layout))
          layouts.push_back(*layout);
      for (const Layout& layout : llvm::drop_begin(layouts)) {
        if (layout.size(Axis::Register) > best.size(Axis::Register)) continue;
        if (std::vector<Conversion> other = plan(layout); cost_of(other) < cost_of(conversions))
          std::tie(best, conversions) = std::pair(layout, std::move(other));
      }
    }
    loop_.setLayoutAttr(tile::LayoutAttr::get(loop_.getContext(), best));
    for (const Conversion& conversion : conversions) apply(conversion);
  }

 private:
  static int64_t cost_of(ArrayRef<Conversion> conversions) {
    return llvm::sum_of(llvm::map_range(conversions, std::mem_fn(&Conversion::cost)), int64_t{0});
  }

  [[nodiscard]] std::optional<Layout> following(const FragmentUse& use) const {
    const std::optional<Layout> layout = use.spans_loop ? use.loop_layout() : std::nullopt;
    return layout && !scatters(loop_, *layout) ? layout : std::nullopt;
  }

  [[nodiscard]] std::vector<Conversion> plan(const Layout& layout) const {
    std::vector<Conversion> conversions;
    for (const FragmentUse& use : uses_) {
      auto conversion = std::ranges::find(conversions, use.fragment, &Conversion::fragment);
      if (conversion == conversions.end()) conversion = conversions.insert(conversion, {use.fragment});
      auto* part = std::ranges::find(conversion->parts, use.subscripts, &Part::subscripts);
      if (part == conversion->parts.end()) part = &conversion->parts.emplace_back();
      part->uses.push_back(&use);
      part->writes |= use.writes;
      part->is_in_registers = part->is_in_registers && use.is_in_registers(layout);
    }
    int64_t spare = spare_registers_;
    for (Conversion& conversion : conversions) choose_route(conversion, layout, spare);
    // Replicas of an iteration would read memory while its one owner updates it. So only the owners run the
    // loop, and all that they write must reach the replicas through memory too.
    const auto is_updated = [](const Conversion& conversion) {
      return conversion.is_staged && conversion.writes() && conversion.reads();
    };
    if (layout.replicas() > 1 && (updates_memory(loop_) || llvm::any_of(conversions, is_updated))) {
      for (Conversion& conversion : conversions)
        if (conversion.writes()) stage(conversion);
    }
    return conversions;
  }

  void choose_route(Conversion& conversion, const Layout& layout, int64_t& spare) const {
    const Value fragment = conversion.fragment;
    int64_t registers = 0;
    for (Part& part : conversion.parts) {
      if (part.is_in_registers || conversion.is_staged) continue;
      const std::optional<int64_t> cost = route(part, fragment, layout);
      conversion.is_staged = !cost || llvm::any_of(conversion.parts, [&](const Part& other) {
        return &other != &part &&
               ((part.writes && interfere(part, other)) || (other.writes && interfere(other, part)));
      });
      conversion.cost += 1 + cost.value_or(0);
      registers += part.layout.size(Axis::Register) / packing(element_of(fragment), part.layout);
    }
    if (conversion.cost == 0 && !conversion.is_staged) return;
    // A copy takes the registers of a fragment that ends or begins here.
    const Liveness liveness(fragment);
    if (!liveness.is_live_after(loop_) || liveness.fate(loop_) == Fate::Overwritten)
      registers = std::max<int64_t>(registers - words_of(fragment, layout_of(fragment)), 0);
    if (conversion.is_staged || registers > spare || conversion.cost > staged_cost(fragment))
      stage(conversion);
    else
      spare -= registers;
  }

  [[nodiscard]] int64_t staged_cost(Value fragment) const {
    return kBarriers +
           kStagedWord * layout_of(fragment).size(Axis::Register) * bits_staged(loop_, fragment) / 32;
  }
  void stage(Conversion& conversion) const {
    conversion.is_staged = true;
    conversion.cost = staged_cost(conversion.fragment);
  }

  void apply(const Conversion& conversion) {
    const Value fragment = conversion.fragment;
    if (conversion.is_staged) {
      remark(loop_.getLoc(), "layouts")
          << "'" << tile::name_of(fragment) << "' is converted to another layout here, through "
          << tile::buffer_type(fragment).elements() * llvm::divideCeilSigned(bits_staged(loop_, fragment), 8)
          << " bytes of shared memory";
      stage_through_shared(loop_, fragment);
      return;
    }
    for (const Part& part : conversion.parts)
      if (!part.is_in_registers) use_copy(part, fragment);
  }

  void use_copy(const Part& part, Value fragment) {
    const Coordinates shape = part.shape();
    const Value copy =
        tile::allocate_for(loop_, tile::BufferType::get(shape, element_of(fragment), tile::Space::Fragment),
                           fragment, "_shuffled");
    set_layout(copy, part.layout, "that of a loop that indexes '" + tile::name_of(fragment) + "'");
    OpBuilder builder(loop_);
    const Location location = loop_.getLoc();
    SmallVector<Value> indices(loop_.getBody()->getArguments());
    for (auto [index, extent] : llvm::zip_equal(indices, shape))
      if (extent == 1) index = tile::index_constant(builder, location, 0);
    if (part.there) tile::ConvertOp::create(builder, location, fragment, copy, part.there->holders);
    builder.setInsertionPointAfter(loop_);
    if (part.back) tile::ConvertOp::create(builder, location, copy, fragment, part.back->holders);
    for (const FragmentUse* use : part.uses) {
      SmallVector<Value> operands(use->op->getOperands().take_front(use->writes ? 1 : 0));
      operands.push_back(copy);
      operands.append(indices);
      use->op->setOperands(operands);
    }
  }

  ParallelOp loop_;
  SmallVector<FragmentUse> uses_;
  int64_t spare_registers_;
};

}  // namespace

void convert_for_loops(tile::KernelOp kernel) {
  const int64_t spare = std::max<int64_t>(register_plan(kernel).consumer - least_registers(kernel).weight, 0);
  for (const ParallelOp loop : all_in<ParallelOp>(kernel)) LoopConversions(loop, spare / 2).run();
}

}  // namespace tlc
