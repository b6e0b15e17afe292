// What the two halves of the C API share: the launcher's, and the one that needs the compiler.
#pragma once

#include <tl/c_api.h>
#include <tl/executable.h>

struct tlc_program {
  explicit tlc_program(tl::Executable loaded);

  tl::Executable executable;
  std::string signature;
};

namespace tlc::c_api {

// Keeps the message for tlc_last_error, and returns the status of a failure.
int fail(const char* message) noexcept;
[[noreturn]] void refuse_null(const char* name);

// No exception may reach C.
template <typename Work>
int guarded(Work work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    return fail(error.what());
  } catch (...) {
    return fail("an exception of unknown type");
  }
}

template <typename Pointee>
Pointee* required(Pointee* pointer, const char* name) {
  if (pointer == nullptr) refuse_null(name);
  return pointer;
}

// Leaves null in `program` if `make` fails.
template <typename Make>
int create(tlc_program** program, Make make) noexcept {
  return guarded([&] {
    *required(program, "program") = nullptr;
    *program = std::make_unique<tlc_program>(make()).release();
  });
}

}  // namespace tlc::c_api
