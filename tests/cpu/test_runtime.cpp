// The CPU back end's threads and memory: several callers, interrupts, fork, reuse and failure.
#include <sys/wait.h>

#include <atomic>
#include <cfenv>
#include <climits>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "base/report.h"
#include "cpu/cores.h"
#include "cpu/threads.h"
#include "support.h"

namespace mtlconv::test {
namespace {

// An unpadded convolution on random data.
struct Work {
  Work(int size, int kernel, int channels, int groups)
      : conv(describe(size, kernel, channels, groups)), x(conv.image_inputs(), conv.dtype) {
    Random random(size);
    x.fill(random);
    prepared.emplace(conv, random_weights(conv, random), rank(*cpu::backend(), conv)[0]);
  }

  static detail::Convolution describe(int size, int kernel, int channels, int groups) {
    detail::Convolution conv;
    conv.filter.in_channels = conv.filter.out_channels = channels;
    conv.filter.groups = groups;
    conv.filter.rows.size = conv.filter.columns.size = kernel;
    conv.in_height = conv.in_width = size;
    conv.out_height = conv.out_width = size - kernel + 1;
    return conv;
  }

  std::unique_ptr<Array> run() const {
    auto y = std::make_unique<Array>(conv.image_outputs(), conv.dtype);
    prepared->run(x, nullptr, *y);
    return y;
  }

  detail::Convolution conv;
  Array x;
  std::optional<Prepared> prepared;
};

void test_several_callers() {
  const Work dense(20, 3, 16, 1), depthwise(40, 3, 24, 24);
  set_num_threads(1);
  const std::unique_ptr<Array> expected[] = {dense.run(), depthwise.run()};
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&, caller] {
      for (int i = 0; i < 10; ++i) {
        set_num_threads(1 + (caller + i) % 4);
        const auto spare = cpu::backend()->allocate(100'000 + i);
        require(*(i % 2 ? depthwise : dense).run() == *expected[i % 2],
                "callers disturb each other");
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

// Both threads divide, as each waits for the other. Flushing to zero is in the same register as the
// rounding mode, which alone can be set portably.
void test_workers_follow_the_callers_floating_point_mode() {
  for (const int mode : {FE_DOWNWARD, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    std::atomic<int> arrived{0};
    float thirds[2];
    cpu::parallel_for(2, 2, [&](Index task) {
      for (++arrived; arrived < 2;) std::this_thread::yield();
      const volatile float three = 3;
      thirds[task] = 1 / three;
    });
    require(thirds[0] == thirds[1], "a worker rounds in its own way");
  }
}

void test_a_tasks_own_tasks_stay_on_its_thread() {
  set_num_threads(4);
  for (const Index count : {1, 8}) {
    cpu::parallel_for(count, 4, [](Index) {
      const auto outer = std::this_thread::get_id();
      require(cpu::useful_threads(1) == 1, "a task is offered threads");
      cpu::parallel_for(64, 4, [&](Index) {
        std::this_thread::yield();
        require(std::this_thread::get_id() == outer, "a task's task is on another thread");
      });
    });
  }
  require(cpu::useful_threads(1) == 4, "the caller is offered no threads afterwards");
}

using Table = std::map<std::string, std::string>;

int quota_with(const std::string& groups, const Table& files) {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("mtlconv-" + std::to_string(getpid()));
  const auto write = [&](const fs::path& path, const std::string& text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  };
  write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
  const int quota = cpu::cpu_quota(root);
  fs::remove_all(root);
  return quota;
}

void test_cpu_quota() {
  require(quota_with("0::/", {{"cpu.max", "250000 100000"}}) == 3, "a container's quota");
  require(quota_with("0::/", {{"cpu.max", "max 100000"}}) == INT_MAX, "no quota");
  require(quota_with("0::/a/b", {{"a/cpu.max", "1 2"}, {"a/b/cpu.max", "4 1"}}) == 1, "a parent's");
  require(quota_with("0::/a", {{"b/cpu.max", "1 1"}}) == INT_MAX, "another group's quota");
  const std::string old = "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/";
  Table files = {{"cpu/cpu.cfs_quota_us", "200000"},
                 {"cpu/cpu.cfs_period_us", "100000"},
                 {"cpu/other/cpu.cfs_quota_us", "1"},
                 {"cpu/other/cpu.cfs_period_us", "1"}};
  require(quota_with(old, files) == 2, "a quota of version 1");
  files["cpu/cpu.cfs_quota_us"] = "-1";
  require(quota_with(old, files) == INT_MAX, "no quota of version 1");
}

int fast_cores_of(const std::vector<std::pair<std::string, int>>& levels) {
  static Table values;
  values.clear();
  for (std::size_t i = 0; i < levels.size(); ++i) {
    const auto& [name, cores] = levels[i];
    const std::string level = "hw.perflevel" + std::to_string(i);
    if (!name.empty()) values[level + ".name"] = name + '\0';
    values[level + ".physicalcpu"].assign(reinterpret_cast<const char*>(&cores), sizeof(cores));
  }
  return cpu::fast_cores([](const char* key, void* to, std::size_t* size, void*, std::size_t) {
    if (!values.count(key) || values[key].size() > *size) return -1;
    *size = values[key].copy(static_cast<char*>(to), *size);
    return 0;
  });
}

void test_fast_cores() {
  require(fast_cores_of({{"Performance", 8}, {"Efficiency", 4}}) == 8, "an M4 Pro");
  require(fast_cores_of({{"Super", 4}, {"Efficiency", 6}}) == 4, "an M5");
  require(fast_cores_of({{"Super", 5}, {"Performance", 10}}) == 15, "an M5 Pro");
  require(fast_cores_of({{"", 4}, {"", 4}}) == 4, "levels without names");
  require(fast_cores_of({}) == 0, "no levels");
}

struct Interrupted {};

// Each of these would take several seconds or more.
void test_interrupt(const Work& long_work) {
  static const auto caller = std::this_thread::get_id();
  set_num_threads(2);
  set_interrupt_check([] {
    require(std::this_thread::get_id() == caller, "a worker checked for interrupts");
    throw Interrupted{};
  });
  try {
    long_work.run();
    require(false, "long work was not interrupted");
  } catch (const Interrupted&) {
  }
  set_interrupt_check([] {});
}

void test_fork() {
  const Work work(24, 3, 16, 1);
  set_num_threads(2);
  const auto expected = work.run();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    std::_Exit(cpu::backend()->allocate(1 << 20) && *work.run() == *expected ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  require(status == 0, "the child of a fork ended with status ", status);
}

void test_memory() {
  detail::Backend& backend = *cpu::backend();
  for (const std::size_t bytes : {0, 1, 100, 65'471, 65'472, 65'536, 3'000'000}) {
    const auto buffer = backend.allocate(bytes);
    require(buffer->start % 64 == 0 && buffer->bytes == bytes, "a buffer of ", bytes, " bytes");
    std::memset(buffer->host, 0, bytes);
  }

  // Memory that had gone back to the system would be zero.
  const std::size_t large = 50 << 20;
  static_cast<char*>(backend.allocate(large)->host)[large / 2] = 1;
  require(static_cast<char*>(backend.allocate(large)->host)[large / 2] == 1, "a block is reused");

  try {
    backend.allocate(std::size_t{1} << 60);
    require(false, "an exabyte was allocated");
  } catch (const detail::OutOfMemory&) {
  }
}

}  // namespace
}  // namespace mtlconv::test

// With "--no-fork", for qemu-user and ThreadSanitizer, which allow no threads after a fork.
int main(int argc, char** argv) {
  using namespace mtlconv::test;
  test_interrupt(Work(1500, 500, 1, 1));
  test_interrupt(Work(400, 100, 16, 1));
  test_several_callers();
  test_workers_follow_the_callers_floating_point_mode();
  test_a_tasks_own_tasks_stay_on_its_thread();
  test_cpu_quota();
  test_fast_cores();
  test_memory();
  if (argc < 2 || std::string_view(argv[1]) != "--no-fork") test_fork();
}
