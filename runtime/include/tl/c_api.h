// Loads and launches programs from C, and from any language that can call it. Link libtlc_launcher or libtlc.
//
// A function that returns int returns 0 on success. Otherwise it returns 1, and tlc_last_error says why.
// Any number of threads may use one program at once.
#ifndef TLC_C_API_H
#define TLC_C_API_H

// NOLINTBEGIN(modernize-*): this is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tlc_program tlc_program;

enum { TLC_MAX_RANK = 8 };
// For tlc_tensor.device, besides the ordinal of a GPU.
enum { TLC_CURRENT_GPU = -1, TLC_HOST = -2 };
// For the size of a workspace: the launch takes it from CUDA's memory pool, in stream order.
enum { TLC_POOLED_WORKSPACE = -1 };

typedef struct tlc_tensor {
  void* data;         // element 0
  const char* dtype;  // "f16", "i32", "bool"
  int32_t device;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides;  // in elements; null for dense and row-major
} tlc_tensor;

enum {
  TLC_TENSOR = 1,    // `pointer` is a tlc_tensor
  TLC_DLPACK = 2,    // `pointer` is a DLTensor
  TLC_DENSE = 3,     // `pointer` is the data of a dense tensor, whose shape follows from the other arguments
  TLC_INTEGER = 4,   // a size or a scalar, in `integer`
  TLC_UNSIGNED = 5,  // a scalar, in the bits of `integer`
  TLC_REAL = 6,      // a scalar, in `real`
};

// Borrowed for the length of a call. A tlc_tensor or a DLTensor may have a null name, and then goes by
// position.
typedef struct tlc_argument {
  const char* name;
  int32_t kind;
  const void* pointer;
  int64_t integer;
  double real;
} tlc_argument;

// The message of this thread's last failure. It lasts until the next.
const char* tlc_last_error(void);

// Of what `tlc compile --emit bundle` wrote. These need no GPU, and copy what they keep.
int tlc_load_file(const char* path, tlc_program** program);
int tlc_load(const void* bundle, size_t bytes, tlc_program** program);
// Only in libtlc. `source` is a shipped name, file.cpp[:name] or file.mlir; `parameters` is a list of
// "name=value" that ends with null, or null; `device` is "gpu", "sim" or "ref".
int tlc_compile(const char* source, const char* const* parameters, const char* device, tlc_program** program);
// Once its launches have finished and the graphs that hold them are gone. Null is ignored.
void tlc_free(tlc_program* program);

// The program's tensors, sizes and scalars, as the JSON of a launch plan's "signature".
const char* tlc_signature(const tlc_program* program);

// These three take any part of a launch's arguments.

// `shape` has room for TLC_MAX_RANK extents. Sizes that the arguments leave open take their examples.
int tlc_shape(const tlc_program* program, const tlc_argument* arguments, size_t count, const char* tensor,
              int64_t* shape, int32_t* rank);
int tlc_workspace_bytes(const tlc_program* program, const tlc_argument* arguments, size_t count,
                        int64_t* bytes);
// Loads code into the current context, so that launches need not.
int tlc_prepare(const tlc_program* program, const tlc_argument* arguments, size_t count);

// Checks the arguments and starts the kernels. `stream` is a CUstream or a cudaStream_t.
int tlc_launch(const tlc_program* program, const tlc_argument* arguments, size_t count, void* stream,
               void* workspace, int64_t workspace_bytes);
// Waits for the stream, and fails if a `check` of the program has failed on it.
int tlc_synchronize(const tlc_program* program, void* stream);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*)

#endif
