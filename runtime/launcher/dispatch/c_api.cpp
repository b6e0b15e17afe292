// The C API for loading bundles and launching.
#include "runtime/launcher/dispatch/c_api.h"

#include <tl/dlpack.h>

#include <algorithm>

#include "runtime/launcher/dispatch/dispatcher.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc::c_api {
namespace {

static_assert(TLC_MAX_RANK == tl::TensorView::kMaxRank);

thread_local std::string last_error;

tl::TensorView view_of(const tlc_tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > TLC_MAX_RANK)
    throw_error("its rank is {}; expected 0 to {}", tensor.rank, int{TLC_MAX_RANK});
  if (tensor.device < TLC_HOST) throw_error("there is no device {}", tensor.device);
  const size_t rank = tensor.rank;
  const tl::TensorView view(tensor.device == TLC_HOST ? tl::Memory::host : tl::Memory::gpu, tensor.data,
                            dtype_named(required(tensor.dtype, "dtype")),
                            std::span(rank == 0 ? nullptr : required(tensor.shape, "shape"), rank),
                            std::span(tensor.strides, tensor.strides == nullptr ? 0 : rank));
  return tensor.device >= 0 ? view.on_gpu(tensor.device) : view;
}

tl::Argument convert(const tlc_argument& argument) {
  const std::string_view name = argument.name == nullptr ? "" : argument.name;
  switch (argument.kind) {
    case TLC_TENSOR:
      return {name, view_of(*static_cast<const tlc_tensor*>(required(argument.pointer, "pointer")))};
    case TLC_DLPACK:
      return {name, tl::view_of(*static_cast<const DLTensor*>(required(argument.pointer, "pointer")))};
    case TLC_INTEGER: return {name, argument.integer};
    case TLC_UNSIGNED: return {name, static_cast<uint64_t>(argument.integer)};
    case TLC_REAL: return {name, argument.real};
    default: throw_error("there is no kind {}", argument.kind);
  }
}

// A program, and the arguments of one call of it as C++ takes them.
class Call {
 public:
  Call(const tlc_program* program, const tlc_argument* arguments, size_t count)
      : executable_(required(program, "program")->executable) {
    const std::span given(count == 0 ? nullptr : required(arguments, "arguments"), count);
    arguments_.reserve(count);
    for (const tlc_argument& argument : given) {
      try {
        if (argument.kind != TLC_DENSE) arguments_.push_back(convert(argument));
      } catch (const tl::Error& error) {
        throw_error("{}: argument {}: {}", executable_.signature().name, &argument - arguments, error.what());
      }
    }
    if (arguments_.size() < count) add_dense(given);
  }

  [[nodiscard]] const tl::Executable& executable() const { return executable_; }
  [[nodiscard]] tl::Arguments arguments() const { return std::span<const tl::Argument>(arguments_); }

 private:
  void add_dense(std::span<const tlc_argument> given) {
    const Dispatcher& dispatcher = executable_.dispatcher();
    const plan::Signature& signature = dispatcher.signature();
    const Launch launch = bind(signature, arguments(), {.sizes = Omissions::Sizes::Unknown}, &arena_);
    for (size_t index = 0; index < launch.sizes.size(); ++index) {
      if (!launch.sizes[index].known())
        throw_error("{}: dense pointers need every size, and '{}' is missing", signature.name,
                    signature.sizes[index].name);
    }
    for (const tlc_argument& argument : given) {
      if (argument.kind != TLC_DENSE) continue;
      const std::string_view name = required(argument.name, "the name of a dense pointer");
      const auto declared = std::ranges::find(signature.tensors, name, &plan::Tensor::name);
      if (declared == signature.tensors.end()) throw_error("{} has no tensor '{}'", signature.name, name);
      arguments_.emplace_back(name, relocated(launch.tensors[declared - signature.tensors.begin()].view,
                                              dispatcher.memory(), const_cast<void*>(argument.pointer)));
    }
  }

  const tl::Executable& executable_;
  Arena arena_;
  std::pmr::vector<tl::Argument> arguments_{&arena_};
};

}  // namespace

int fail(const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return 1;
}

void refuse_null(const char* name) { throw_error("{} is null", name); }

}  // namespace tlc::c_api

using tlc::c_api::Call;
using tlc::c_api::create;
using tlc::c_api::guarded;
using tlc::c_api::required;

tlc_program::tlc_program(tl::Executable loaded)
    : executable(std::move(loaded)), signature(tlc::plan::to_json(executable.dispatcher().signature())) {}

const char* tlc_last_error() { return tlc::c_api::last_error.c_str(); }

int tlc_load_file(const char* path, tlc_program** program) {
  return create(program, [&] { return tl::load_bundle(required(path, "path")); });
}

int tlc_load(const void* bundle, size_t bytes, tlc_program** program) {
  return create(program, [&] {
    return tl::load_bundle(std::span(static_cast<const std::byte*>(required(bundle, "bundle")), bytes));
  });
}

void tlc_free(tlc_program* program) { delete program; }

const char* tlc_signature(const tlc_program* program) {
  return program == nullptr ? nullptr : program->signature.c_str();
}

int tlc_shape(const tlc_program* program, const tlc_argument* arguments, size_t count, const char* tensor,
              int64_t* shape, int32_t* rank) {
  return guarded([&] {
    const Call call(program, arguments, count);
    const tl::Shapes shapes = call.executable().shapes(call.arguments());
    const auto found = shapes.tensors.find(required(tensor, "tensor"));
    if (found == shapes.tensors.end())
      tlc::throw_error("{} has no tensor '{}'", call.executable().signature().name, tensor);
    *required(rank, "rank") = static_cast<int32_t>(found->second.size());
    std::ranges::copy(found->second, required(shape, "shape"));
  });
}

int tlc_workspace_bytes(const tlc_program* program, const tlc_argument* arguments, size_t count,
                        int64_t* bytes) {
  return guarded([&] {
    const Call call(program, arguments, count);
    *required(bytes, "bytes") = call.executable().workspace_bytes(call.arguments());
  });
}

int tlc_prepare(const tlc_program* program, const tlc_argument* arguments, size_t count) {
  return guarded([&] {
    const Call call(program, arguments, count);
    call.executable().prepare(call.arguments());
  });
}

int tlc_launch(const tlc_program* program, const tlc_argument* arguments, size_t count, void* stream,
               void* workspace, int64_t workspace_bytes) {
  return guarded([&] {
    const Call call(program, arguments, count);
    call.executable().launch(
        call.arguments(), static_cast<tl::Stream>(stream),
        {.data = workspace, .bytes = workspace_bytes, .from_pool = workspace_bytes == TLC_POOLED_WORKSPACE});
  });
}

int tlc_synchronize(const tlc_program* program, void* stream) {
  return guarded(
      [&] { required(program, "program")->executable.synchronize(static_cast<tl::Stream>(stream)); });
}
