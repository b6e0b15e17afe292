// Tensors and tiles of 4-bit types. Each is a view of bytes, with the last dimension halved: the low bits of
// a byte are an even element, and the high bits the next.
#pragma once

#include "dsl/views.h"

namespace tl::detail {

// The type in which an element is read.
inline DType unpacked_type(DType dtype) {
  return dtype == i4 ? i8 : dtype == u4 ? u8 : dtype == e2m1 ? f16 : dtype;
}
// The shape of the bytes.
std::vector<int64_t> halved(std::vector<int64_t> shape, DType dtype, SourceLocation where);
Buffer unpacked(DType dtype, const Buffer& bytes, SourceLocation where);
// Nothing for any other buffer, or for a slice that may cut a byte.
std::optional<Buffer> bytes_of(const Buffer& buffer);
std::optional<Buffer> slice_of_whole_bytes(const Buffer& view, std::vector<Subscript> subscripts,
                                           SourceLocation where);

// An element of any buffer, by the shortest way to the type that it is wanted in.
Expr element_as(DType wanted, const Buffer& buffer, const Index& index);
// The bytes that hold the elements of `source` as a 4-bit type.
Buffer packed(DType dtype, const Buffer& source, SourceLocation where);

}  // namespace tl::detail
