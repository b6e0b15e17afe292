// Takes a call to the code that suits it. Subclasses say where code comes from: the compiler, or a bundle.
#pragma once

#include "runtime/launcher/binding/specialization.h"
#include "runtime/launcher/dispatch/last_launch.h"
#include "runtime/launcher/support/append_list.h"

namespace tlc {

// Safe to use from several threads. A launch of code that is loaded never waits for other code.
class Dispatcher {
 public:
  Dispatcher(plan::Signature signature, tl::Device device);
  virtual ~Dispatcher() = default;

  [[nodiscard]] const plan::Signature& signature() const { return signature_; }
  [[nodiscard]] const tl::Signature& described() const { return described_; }
  [[nodiscard]] tl::Device device() const { return device_; }
  [[nodiscard]] tl::Memory memory() const {
    return device_ == tl::Device::gpu ? tl::Memory::gpu : tl::Memory::host;
  }

  // The current one. A thread that has none gets that of the launch's tensors. Null for sim and ref.
  [[nodiscard]] gpu::Context* context_for(const Launch& launch) const;
  // Those in which `stream` may hold launches of this program, as Executable::synchronize describes.
  [[nodiscard]] std::vector<CUcontext> contexts_of(tl::Stream stream, int ordinal) const;

  void launch(tl::Arguments arguments, tl::Stream stream, const tl::Workspace& workspace);

  // `context`, from context_for, is current.
  virtual void prepare(gpu::Context* context, const Launch& launch, tl::Coverage coverage) = 0;
  [[nodiscard]] virtual bool is_prepared(const gpu::Context* context, const Launch& launch) const;

 protected:
  // For a launch whose own variant is not loaded.
  virtual gpu::LoadedPlan& on_miss(gpu::Context& context, const Launch& launch) = 0;
  virtual void launch_on_cpu(Launch& launch) = 0;

  gpu::LoadedPlan& load(gpu::Context& context, const SharedBinary& binary);
  // The most specialised of the loaded code that is right for the launch. Null if none is.
  [[nodiscard]] gpu::LoadedPlan* closest_loaded(const gpu::Context& context, const Launch& launch) const;
  // How the launch differs from one on dense, aligned tensors.
  [[nodiscard]] std::string describe_layouts(const Launch& launch) const;

 private:
  [[nodiscard]] gpu::LoadedPlan* find_loaded(const gpu::Context& context, const Launch& launch) const;
  void check_placement(const Launch& launch, int ordinal) const;

  const plan::Signature signature_;
  const tl::Signature described_;
  const tl::Device device_;
  AppendList<gpu::LoadedPlan> loaded_;
  // A thread that finds this taken does without.
  std::mutex last_mutex_;
  LastLaunch last_;
  unsigned changes_in_a_row_ = 0;
  AppendList<gpu::LoadedPlan>::Iterator newest_at_last_{};
};

}  // namespace tlc
