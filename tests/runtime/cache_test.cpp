// The cache of compiled code, on a disk that fails and among processes that race and die.
#include "runtime/jit/cache/cache.h"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tl/dsl.h>
#include <tl/files.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "runtime/jit/compile/build_id.h"
#include "runtime/jit/compile/nvrtc.h"
#include "runtime/launcher/support/files.h"
#include "tests/runtime/support.h"

namespace tlc {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr uid_t kNobody = 65534;

tl::Program scale(int factor) {
  using namespace tl;
  Kernel k("scale");
  const Expr n = k.dims("n");
  auto x = k.inout("x", f32, {n});
  const Expr part = k.grid(ceildiv(n, 1024));
  for (const Expr i : parallel(1024)) x((part * 1024) + i) *= factor;
  return k.finish();
}

std::string key(int number) { return fmt::format("{:064x}", number); }

// An entry whose every byte follows from its number.
std::string entry(int number, size_t bytes = 100'000) {
  return write_entry(
      key(number),
      {std::make_shared<Binary>(Binary{.cubin = std::string(bytes, static_cast<char>(number))})});
}

pid_t spawn(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    _exit(2);
  }
}

// 0 if the work has returned true.
int finish(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// A write past the limit kills the process, or fails if SIGXFSZ is ignored.
void limit_files(rlim_t bytes) {
  const rlimit size{bytes, bytes};
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_FSIZE, &size);
  setrlimit(RLIMIT_CORE, &no_core);
}

class DiskCache : public testing::Test {
 protected:
  DiskCache() {
    std::string pattern = fs::temp_directory_path() / "tlc-cache-test-XXXXXX";
    root = mkdtemp(pattern.data());
    options = {.folder = root / "cache", .max_bytes = 1 << 20};
  }
  ~DiskCache() override { fs::remove_all(root); }

  [[nodiscard]] std::vector<fs::path> files() const { return {fs::directory_iterator(options.folder), {}}; }

  // The memory cache knows code by its folder, so under a new name only the disk has it.
  void forget_memory() {
    const std::string moved = options.folder + "+";
    fs::rename(options.folder, moved);
    options.folder = moved;
  }

  // How many variants came from the compiler, from memory and from disk.
  std::array<int64_t, 3> compile(const tl::Program& program, tl::Arguments arguments = {}) {
    const tl::CompiledProgram compiled(program, {.cache = options});
    cubin = compiled.emit(tl::Form::cubin, arguments);
    warnings.clear();
    for (const tl::Diagnostic& diagnostic : compiled.diagnostics())
      if (diagnostic.severity == tl::Diagnostic::Severity::warning) warnings += diagnostic.text;
    const tl::CodeSources sources = compiled.code_sources();
    return {sources.compiler, sources.memory_cache, sources.disk_cache};
  }

  static constexpr std::array<int64_t, 3> kCompiled = {1, 0, 0};
  static constexpr std::array<int64_t, 3> kFromMemory = {0, 1, 0};
  static constexpr std::array<int64_t, 3> kFromDisk = {0, 0, 1};

  fs::path root;
  tl::CacheOptions options;
  std::string cubin;
  std::string warnings;
};

TEST_F(DiskCache, GivesBackAllThatTheCompilerMade) {
  const tl::CompiledProgram fresh(scale(2), {.cache = options});
  const std::string ptx = fresh.emit(tl::Form::ptx);
  EXPECT_EQ(compile(scale(2)), kFromMemory);
  forget_memory();
  const tl::CompiledProgram cached(scale(2), {.cache = options});
  EXPECT_EQ(cached.emit(tl::Form::ptx), ptx);
  EXPECT_EQ(cached.emit(tl::Form::cubin), fresh.emit(tl::Form::cubin));
  EXPECT_EQ(cached.emit(tl::Form::plan), fresh.emit(tl::Form::plan));
  EXPECT_EQ(cached.kernels()[0].registers, fresh.kernels()[0].registers);
  EXPECT_EQ(cached.diagnostics().size(), fresh.diagnostics().size());
  EXPECT_EQ(cached.code_sources().disk_cache, 1);
  options.enabled = false;
  EXPECT_EQ(compile(scale(2)), kCompiled);
}

TEST_F(DiskCache, KeepsVariantsApartAndServesNewSizes) {
  EXPECT_EQ(compile(scale(2), {{"n", 4096}}), kCompiled);
  const std::string aligned = cubin;
  EXPECT_EQ(compile(scale(2), {{"n", 4097}}), kCompiled);
  const std::string ragged = cubin;
  EXPECT_NE(aligned, ragged);
  EXPECT_EQ(compile(scale(3), {{"n", 4096}}), kCompiled);
  forget_memory();
  EXPECT_EQ(compile(scale(2), {{"n", 64}}), kFromDisk);
  EXPECT_EQ(cubin, aligned);
  EXPECT_EQ(compile(scale(2), {{"n", 65}}), kFromDisk);
  EXPECT_EQ(cubin, ragged);
}

TEST(CacheKey, CoversAllThatDecidesTheCode) {
  const Launch launch{.tensors = {{.view = tl::HostTensor(tl::f32, {4, 4})}}};
  const Specialization usual("sm_90a", launch);
  std::array others = {usual, usual, usual};
  others[0].target = "sm_80";
  others[1].wide = true;
  others[2].facts[0].contiguous_dim = 0;
  std::set<std::string> keys = {cache_key("a", {"b", "c"}, usual), cache_key("A", {"b", "c"}, usual),
                                cache_key("a", {"B", "c"}, usual), cache_key("a", {"b", "C"}, usual),
                                cache_key("a", {"", "cb"}, usual)};
  for (const Specialization& other : others) keys.insert(cache_key("a", {"b", "c"}, other));
  EXPECT_EQ(keys.size(), 8);

  const std::string own = build_id(reinterpret_cast<const void*>(&cache_key));
  EXPECT_THAT(own, testing::MatchesRegex("[0-9a-f]{40}"));
  EXPECT_THAT(nvrtc_identity(), testing::MatchesRegex("13\\.[0-9]+ [0-9a-f]{16,}"));
  EXPECT_THAT(nvrtc_identity(), testing::Not(HasSubstr(own)));
}

TEST(CacheEntry, EveryTruncationAndFlippedBitIsNoticed) {
  const std::string good = entry(1, 64);
  ASSERT_EQ(read_entry(key(1), good).size(), 1);
  EXPECT_THAT(read_entry(key(2), good), IsEmpty());
  EXPECT_THAT(read_entry(key(1), good + '\0'), IsEmpty());
  for (size_t position = 0; position < good.size(); ++position) {
    ASSERT_THAT(read_entry(key(1), good.substr(0, position)), IsEmpty()) << position;
    for (int bit = 0; bit < 8; ++bit) {
      std::string damaged = good;
      damaged[position] = static_cast<char>(damaged[position] ^ (1 << bit));
      ASSERT_THAT(read_entry(key(1), damaged), IsEmpty()) << position << ' ' << bit;
    }
  }
}

TEST_F(DiskCache, ADamagedEntryIsCompiledAgainAndRepaired) {
  compile(scale(2));
  const std::string good = cubin;
  const std::array<std::function<void(const fs::path&)>, 3> damages = {
      [](const fs::path& file) { fs::resize_file(file, 0); },
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); },
      [](const fs::path& file) { std::fstream(file).seekp(4000) << "damage"; }};
  for (const auto& damage : damages) {
    damage(files().at(0));
    forget_memory();
    EXPECT_EQ(compile(scale(2)), kCompiled);
    forget_memory();
    EXPECT_EQ(compile(scale(2)), kFromDisk);
    EXPECT_EQ(cubin, good);
  }
}

TEST_F(DiskCache, EightProcessesRaceAndSeeOnlyWholeEntries) {
  const CacheFolder folder(options);
  std::vector<pid_t> children;
  for (int process = 0; process < 8; ++process) {
    children.push_back(spawn([&] {
      int hits = 0;
      // Twelve entries do not fit, so some are evicted under their readers.
      for (int round = 0; round < 60; ++round) {
        const int number = (round * (process + 1)) % 12;
        const std::string contents = entry(number);
        folder.write(key(number), contents);
        const std::optional<std::string> found = folder.read(key(number));
        if (found && *found != contents) return false;
        hits += found ? 1 : 0;
        if (process == 0 && round % 20 == 0) folder.clear();
      }
      return hits > 0;
    }));
  }
  for (const pid_t child : children) EXPECT_EQ(finish(child), 0);
  EXPECT_LE(folder.status().bytes, *options.max_bytes);
  EXPECT_EQ(folder.status().entries, std::ssize(files()));
}

TEST_F(DiskCache, AWriterThatIsKilledLeavesTheOldEntry) {
  const CacheFolder folder(options);
  const std::string old = entry(1, 1000);
  folder.write(key(1), old);
  const int status = finish(spawn([&] {
    limit_files(50'000);
    folder.write(key(1), entry(1));
    return true;
  }));
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(folder.read(key(1)), old);
  ASSERT_EQ(files().size(), 2) << "the entry and half a draft";

  for (const fs::path& file : files())
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  folder.write(key(2), entry(2));
  EXPECT_EQ(files().size(), 2) << "two entries";

  const std::string whole = entry(1);
  for (int delay = 0; delay < 20; ++delay) {
    const pid_t writer = spawn([&]() -> bool {
      while (true) folder.write(key(1), whole);
    });
    std::this_thread::sleep_for(std::chrono::microseconds(300 * delay));
    kill(writer, SIGKILL);
    finish(writer);
    const std::optional<std::string> found = folder.read(key(1));
    ASSERT_TRUE(!found || found == old || found == whole);
  }
}

TEST_F(DiskCache, TheEntriesUsedLongestAgoMakeRoom) {
  options.max_bytes = 350'000;
  const CacheFolder folder(options);
  for (const int number : {1, 2, 3}) {
    folder.write(key(number), entry(number));
    fs::last_write_time(folder.path() / (key(number) + ".tlc"),
                        fs::file_time_type::clock::now() - std::chrono::minutes(9 - number));
  }
  ASSERT_TRUE(folder.read(key(1)));
  folder.write(key(4), entry(4));
  folder.write(key(5), entry(5, 400'000));
  std::vector<int> kept;
  for (int number = 1; number <= 5; ++number)
    if (folder.read(key(number))) kept.push_back(number);
  EXPECT_THAT(kept, ElementsAre(1, 3, 4));
}

TEST_F(DiskCache, OtherFilesAreNeverRemoved) {
  options.max_bytes = 150'000;
  const CacheFolder folder(options);
  folder.write(key(1), entry(1));
  for (const std::string& name : {std::string("notes.tlc"), key(1), key(1) + ".txt", key(1) + ".tlc.bak"})
    tl::save_file(folder.path() / name, std::string(200'000, 'x'));
  folder.write(key(2), entry(2));
  EXPECT_EQ(tl::cache_status(options).entries, 1);
  tl::clear_cache(options);
  EXPECT_EQ(tl::cache_status(options).bytes, 0);
  EXPECT_EQ(files().size(), 4);
}

TEST_F(DiskCache, AFullDiskOnlyCostsSpeed) {
  const int status = finish(spawn([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    limit_files(1000);
    return compile(scale(2)) == kCompiled && warnings.find("cannot write to") != std::string::npos &&
           compile(scale(2)) == kFromMemory;
  }));
  EXPECT_EQ(status, 0);
  EXPECT_THAT(files(), IsEmpty());
}

TEST_F(DiskCache, AReadOnlyFolderIsStillRead) {
  compile(scale(2));
  forget_memory();
  // Nothing is read-only to root.
  const bool is_root = geteuid() == 0;
  for (const fs::path& path : {root, fs::path(options.folder), files().at(0)})
    ASSERT_TRUE(!is_root || chown(path.c_str(), kNobody, kNobody) == 0);
  fs::permissions(options.folder, fs::perms::owner_read | fs::perms::owner_exec);
  const int status = finish(spawn([&] {
    return (!is_root || seteuid(kNobody) == 0) && compile(scale(2)) == kFromDisk && warnings.empty() &&
           compile(scale(3)) == kCompiled && warnings.find("Permission denied") != std::string::npos;
  }));
  fs::permissions(options.folder, fs::perms::owner_all);
  EXPECT_EQ(status, 0);
}

TEST_F(DiskCache, IsPrivateToItsUser) {
  compile(scale(2));
  EXPECT_EQ(fs::status(options.folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(files().at(0)).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  forget_memory();
  fs::permissions(options.folder, fs::perms::all);
  EXPECT_EQ(compile(scale(2)), kCompiled);
  EXPECT_THAT(warnings, HasSubstr("other users can write to"));
  EXPECT_THAT(tl::cache_status(options).problem, HasSubstr("chmod 700"));

  fs::permissions(options.folder, fs::perms::owner_all);
  fs::permissions(files().at(0), fs::perms::others_write, fs::perm_options::add);
  forget_memory();
  EXPECT_EQ(compile(scale(2)), kCompiled);
  if (geteuid() != 0) return;
  ASSERT_EQ(chown(options.folder.c_str(), kNobody, kNobody), 0);
  EXPECT_THAT(tl::cache_status(options).problem, HasSubstr("belongs to another user"));
}

}  // namespace
}  // namespace tlc
