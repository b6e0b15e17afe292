// The file of tuning results. Every version of it that was ever written must stay readable.
#pragma once

#include <tl/tuning.h>

namespace tlc::tune {

struct Record {
  // These are the key. Where there is a fingerprint, it stands for the program.
  std::string program;
  std::string fingerprint;
  tl::Settings fixed;  // every parameter that was not varied
  std::string gpu;
  std::string shape_class;

  std::string arch;
  tl::Settings winner;
  std::map<std::string, int64_t> sizes;
  double ms = 0;
  double default_ms = 0;
};

// "gemm" for a shipped program, and "mine.cpp:gemm" for one of a file.
std::string program_key(const tl::ProgramSource& source);
// Of what the program does with these parameters, wherever its file is and whatever its comments say. Empty
// for a shipped program, which is known by its name in every release, and for one that cannot be built
// without tensors.
std::string program_fingerprint(const tl::ProgramSource& source, const tl::Settings& fixed);
// The current GPU's name, or the name of another device.
std::string gpu_key(tl::Device device);
// Each size as the nearest power of two, marked if rows of that length are not aligned for TMA.
std::string shape_class(const tl::Shapes& shapes);

// None if there is no such file. Throws for one that is damaged or from a later release.
std::vector<Record> read_records(const std::string& path);
// Throws what `store_record` would for a file that it cannot read, or a folder that it cannot write.
void check_storable(const std::string& path);
// Replaces the record with that key, and keeps all others, whatever other processes store meanwhile.
void store_record(const std::string& path, const Record& record);

}  // namespace tlc::tune
