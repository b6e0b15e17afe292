// Reads the GNU build ID of a loaded object.
#include "runtime/jit/compile/build_id.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <link.h>

#include <algorithm>
#include <span>

namespace tlc {
namespace {

std::string id_among_notes(uintptr_t start, const ElfW(Phdr) & segment) {
  const auto* notes = reinterpret_cast<const uint8_t*>(start);  // NOLINT(performance-no-int-to-ptr)
  const size_t alignment = std::max<size_t>(segment.p_align, 4);
  const auto aligned = [&](size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  for (size_t offset = 0; offset + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes + offset);
    const size_t contents = aligned(offset + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID)
      return fmt::format("{:02x}", fmt::join(std::span(notes + contents, note.n_descsz), ""));
    offset = aligned(contents + note.n_descsz);
  }
  return "";
}

struct Search {
  uintptr_t address;
  std::string id;
};

int visit(dl_phdr_info* object, size_t, void* state) {
  Search& search = *static_cast<Search*>(state);
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const auto holds_address = [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD &&
           search.address - (object->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_address)) return 0;
  for (const ElfW(Phdr) & segment : segments)
    if (segment.p_type == PT_NOTE) search.id += id_among_notes(object->dlpi_addr + segment.p_vaddr, segment);
  return 1;
}

}  // namespace

std::string build_id(const void* address) {
  Search search{.address = reinterpret_cast<uintptr_t>(address)};
  dl_iterate_phdr(visit, &search);
  return search.id;
}

}  // namespace tlc
