// Packs and unpacks sections under a version and a checksum.
#include "runtime/launcher/dispatch/container.h"

#include <array>
#include <bit>

#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

static_assert(std::endian::native == std::endian::little);

// The CRC-32 of zlib, which the launcher does not link.
uint32_t crc32(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = (table[byte] >> 1) ^ ((table[byte] & 1) * 0xedb88320);
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ~crc;
}

template <typename Number>
void append(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string_view take(std::string_view& rest, uint64_t bytes) {
  if (rest.size() < bytes) throw_error("it is truncated");
  const std::string_view taken = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
  return taken;
}

template <typename Number>
Number take(std::string_view& rest) {
  Number number = 0;
  take(rest, sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

}  // namespace

std::string pack(const ContainerKind& kind, std::span<const std::string> sections) {
  std::string body;
  append<uint64_t>(body, sections.size());
  for (const std::string& section : sections) {
    append<uint64_t>(body, section.size());
    body += section;
  }
  std::string header(kind.magic);
  append(header, kind.version);
  append(header, crc32(body));
  return header + body;
}

std::vector<std::string_view> unpack(const ContainerKind& kind, std::string_view contents) {
  if (!contents.starts_with(kind.magic)) throw_error("it is not a {}", kind.name);
  contents.remove_prefix(kind.magic.size());
  if (const auto version = take<uint32_t>(contents); version == 0 || version > kind.version)
    throw_error("it has version {}, and this tlc reads up to {}", version, kind.version);
  const auto checksum = take<uint32_t>(contents);
  const std::string_view body = contents;
  std::vector<std::string_view> sections;
  for (auto count = take<uint64_t>(contents); count > 0; --count) {
    const auto bytes = take<uint64_t>(contents);
    sections.push_back(take(contents, bytes));
  }
  if (!contents.empty() || crc32(body) != checksum) throw_error("it is damaged: its checksum does not match");
  return sections;
}

}  // namespace tlc
