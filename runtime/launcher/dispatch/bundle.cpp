// Writes and reads bundles, and launches their code.
#include "runtime/launcher/dispatch/bundle.h"

#include <algorithm>

#include "runtime/launcher/dispatch/container.h"
#include "runtime/launcher/dispatch/dispatcher.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/support/files.h"

namespace tlc {
namespace {

// The sections are the signature, then the plan and the cubin of each variant.
constexpr ContainerKind kBundle{.magic = "TLCBUNDL", .version = 1, .name = "tlc bundle"};

class Bundle final : public Dispatcher {
 public:
  Bundle(plan::Signature signature, std::vector<SharedBinary> variants)
      : Dispatcher(std::move(signature), tl::Device::gpu), variants_(std::move(variants)) {
    for (const SharedBinary& variant : variants_) {
      if (std::ranges::find(architectures_, variant->plan.target) == architectures_.end())
        architectures_.emplace_back(variant->plan.target);
    }
  }

  void prepare(gpu::Context* context, const Launch& launch, tl::Coverage coverage) override {
    const Specialization wanted(architecture(*context), launch);
    std::ignore = closest(wanted.widened(signature(), coverage), launch);
    for (const SharedBinary& variant : variants_)
      if (variant->plan.target == wanted.target) load(*context, variant);
  }

 private:
  gpu::LoadedPlan& on_miss(gpu::Context& context, const Launch& launch) override {
    return load(context, closest(Specialization(architecture(context), launch), launch));
  }

  void launch_on_cpu(Launch&) override { throw_error("internal error: a bundle runs only on the GPU"); }

  [[nodiscard]] std::string_view architecture(const gpu::Context& context) const {
    return context.architecture_among(architectures_, "the bundle has code");
  }

  [[nodiscard]] const SharedBinary& closest(const Specialization& wanted, const Launch& launch) const {
    const auto fitness = [&](const SharedBinary& variant) {
      return variant->plan.target == wanted.target ? wanted.fitness(variant->plan) : std::nullopt;
    };
    const SharedBinary& best = *std::ranges::max_element(variants_, {}, fitness);
    if (!fitness(best)) {
      throw_error("the bundle of {} has no code for these tensors ({}); export it with a wider --cover",
                  signature().name, describe_layouts(launch));
    }
    return best;
  }

  const std::vector<SharedBinary> variants_;
  std::vector<std::string_view> architectures_;
};

void check_size(int64_t bytes, std::string_view origin) {
  if (bytes > tl::kMaxBundleBytes)
    throw_error("{} has {} bytes; the limit for a bundle is {} GiB", origin, bytes,
                tl::kMaxBundleBytes >> 30);
}

tl::Executable read_bundle(std::string_view contents, std::string_view origin) {
  try {
    const std::vector<std::string_view> sections = unpack(kBundle, contents);
    if (sections.size() < 3 || sections.size() % 2 == 0) throw_error("it has {} sections", sections.size());
    plan::Signature signature = plan::signature_from_json(sections[0]);
    std::vector<SharedBinary> variants;
    for (size_t index = 1; index < sections.size(); index += 2) {
      variants.push_back(std::make_shared<Binary>(
          Binary{.plan = plan::plan_from_json(sections[index]), .cubin = std::string(sections[index + 1])}));
      if (!plan::same_arguments(signature, variants.back()->plan.signature))
        throw_error("its variants do not take the same arguments");
    }
    return tl::Executable(std::make_shared<Bundle>(std::move(signature), std::move(variants)));
  } catch (const std::runtime_error& error) {
    throw_error("cannot load {}: {}", origin, error.what());
  }
}

}  // namespace

std::string write_bundle(const plan::Signature& signature, std::span<const SharedBinary> variants) {
  std::vector<std::string> sections = {plan::to_json(signature)};
  for (const SharedBinary& variant : variants)
    sections.insert(sections.end(), {plan::to_json(variant->plan), variant->cubin});
  std::string contents = pack(kBundle, sections);
  check_size(std::ssize(contents), "the bundle");
  return contents;
}

}  // namespace tlc

tl::Executable tl::load_bundle(const std::string& path) {
  tlc::InputFile file(path);
  tlc::check_size(file.remaining(), path);
  return tlc::read_bundle(file.read(file.remaining()), path);
}

tl::Executable tl::load_bundle(std::span<const std::byte> contents) {
  tlc::check_size(std::ssize(contents), "the bundle");
  return tlc::read_bundle({reinterpret_cast<const char*>(contents.data()), contents.size()}, "the bundle");
}
