// Which element accesses of a parallel loop can be done several at a time.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// Whether consecutive values of `index` make a load or store visit consecutive addresses.
bool is_contiguous_along(const Access& access, Value index);

// How many of those, a power of two up to `wanted`, make one aligned access if the first value of `index`
// is a multiple of as many.
int64_t vector_width(const Access& access, Value index, int64_t wanted);

// Loads, or else stores, whose addresses lie a few elements apart, as X(2 i) and X(2 i + 1), and that can all
// be done at one of them.
struct Neighbours {
  struct Member {
    Operation* op;
    int64_t distance;  // from `place`
  };
  SmallVector<Member> members;  // in program order
  Operation* place;
};
Neighbours neighbours_of(const Access& access);

// If consecutive values of `index` make the access and its neighbours visit consecutive addresses between
// them: how many values, a power of two up to `wanted`, make one aligned access.
std::optional<int64_t> interleaved_width(const Access& access, Value index, int64_t wanted);

}  // namespace tlc
