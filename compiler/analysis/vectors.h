// Which element accesses of a parallel loop can be done several at a time.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// Whether consecutive values of `index` make a load or store visit consecutive addresses.
bool is_contiguous_along(const Access& access, Value index);

// How many of those, a power of two up to `wanted`, make one aligned access if the first value of `index`
// is a multiple of as many.
int64_t vector_width(const Access& access, Value index, int64_t wanted);

// Loads, or else stores, of a tensor that visit consecutive addresses between them, as X(2 i) and X(2 i + 1).
struct Interleaving {
  SmallVector<Operation*> members;  // by address
  Operation* place;                 // the one at which all can be done
  int64_t iterations;               // whose elements make one aligned access: a power of two
};
// With at most `wanted` iterations.
std::optional<Interleaving> interleaving_of(const Access& access, Value index, int64_t wanted);

}  // namespace tlc
