// What the cache keeps under one key: the variants that differ only in the alignment that they assume.
#pragma once

#include "runtime/launcher/binding/binary.h"

namespace tlc {

// The newest first.
using CacheEntry = std::vector<SharedBinary>;

std::string write_entry(const std::string& key, const CacheEntry& entry);
// Empty if the contents are damaged, or belong to another key.
CacheEntry read_entry(const std::string& key, std::string_view contents);

}  // namespace tlc
