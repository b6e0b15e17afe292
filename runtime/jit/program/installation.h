// Where tlc's own files are. A build folder is laid out like an installation, and either can be moved.
#pragma once

#include <filesystem>

namespace tlc {

// The file that holds this code: ROOT/lib/libtlc.so.
const std::filesystem::path& library_file();
inline std::filesystem::path installation_root() { return library_file().parent_path().parent_path(); }

}  // namespace tlc
