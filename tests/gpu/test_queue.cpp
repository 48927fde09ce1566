// The queue and pool that every GPU shares, on a driver whose "GPU" is a thread. ThreadSanitizer
// then sees a buffer that the host touches while queued work may still use it. A second driver,
// with a simulated clock, shows how far ahead of a device the caller gets, in time and in bytes.
#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "base/report.h"
#include "checks.h"
#include "gpu/shader.h"

namespace mtlconv::test {
namespace {

using namespace gpu;

std::atomic<int> live_allocations = 0;
std::atomic<bool> memory_is_full = false;

struct HostMemory : Memory, std::enable_shared_from_this<HostMemory> {
  explicit HostMemory(std::size_t bytes) : values(bytes / sizeof(float)) {
    handle = host = values.data();
    ++live_allocations;
  }
  ~HostMemory() override { --live_allocations; }
  Floats values;
};

struct ThreadCommands : CommandBuffer {
  State state() override { return outcome; }
  void wait() override {
    std::shared_future<void>(done).wait();
    if (outcome == State::failed) throw DeviceError("the commands failed");
  }
  std::promise<void> promise;
  const std::shared_future<void> done = promise.get_future().share();
  std::atomic<State> outcome = State::pending;
};

struct Params {
  std::uint32_t first_group, count;
  bool fails;
};

// Its one kernel is y = x + 1.
class ThreadDriver : public Driver {
 public:
  ~ThreadDriver() override {
    flush();
    if (gpu_.joinable()) gpu_.join();
  }
  Limits limits() const override {
    Limits limits;
    limits.max_buffer_bytes = limits.total_bytes = 1 << 20;
    return limits;
  }
  std::shared_ptr<Memory> allocate(std::size_t bytes) override {
    if (memory_is_full) throw detail::OutOfMemory("thread", bytes);
    return std::make_shared<HostMemory>(bytes);
  }

  std::shared_ptr<CommandBuffer> dispatch(const Dispatch& dispatch) override {
    const auto retained = [&](int index) {
      return static_cast<const HostMemory*>(dispatch.buffers[index].memory)->shared_from_this();
    };
    if (!open_) open_ = std::make_shared<ThreadCommands>();
    launches_.push_back({retained(0), retained(1), *static_cast<const Params*>(dispatch.params)});
    const auto commands = open_;
    if (launches_.size() == 4) flush();
    return commands;
  }

  void flush() override {
    if (!open_) return;
    gpu_ = std::thread([earlier = std::move(gpu_), commands = std::move(open_),
                        launches = std::move(launches_)]() mutable {
      if (earlier.joinable()) earlier.join();
      bool failed = false;
      for (const auto& [x, y, params] : launches) {
        failed |= params.fails;
        for (std::uint32_t i = 0; i < params.count; ++i) {
          static_cast<float*>(y->host)[i] = x->values[i] + 1;
        }
      }
      launches.clear();
      commands->outcome = failed ? CommandBuffer::State::failed : CommandBuffer::State::succeeded;
      commands->promise.set_value();
    });
  }

  // The queue has no use for the rest here.
  detail::Info info() const override { std::abort(); }
  std::shared_ptr<Memory> adopt(void*, std::size_t) override { std::abort(); }
  void upload(const void*, Address, std::size_t) override { std::abort(); }
  void download(Address, void*, std::size_t) override { std::abort(); }
  std::unique_ptr<Pipeline> load(const std::string&, const std::string&) override { std::abort(); }
  double time(const std::function<void()>&) override { std::abort(); }

 private:
  struct Launch {
    std::shared_ptr<const HostMemory> x, y;
    Params params;
  };
  std::shared_ptr<ThreadCommands> open_;
  std::vector<Launch> launches_;
  std::thread gpu_;
};

using SharedBuffer = std::shared_ptr<detail::Buffer>;

SharedBuffer filled(Queue& queue, float value, std::size_t count = 16) {
  return queue.upload(Floats(count, value).data(), count * sizeof(float));
}

void run_step(Queue& queue, const Pipeline& kernel, Params params, std::uint32_t groups,
              double seconds, const Buffer& x, Buffer& y) {
  Program program;
  program.add({{std::shared_ptr<void>(), &kernel},
               {Binding::input(0), Binding::output()},
               bytes_of(params),
               groups,
               1,
               seconds});
  queue.encode(program, {&x}, y);
}

SharedBuffer add_one(Queue& queue, const SharedBuffer& x, bool fails = false) {
  auto y = queue.allocate(x->bytes);
  run_step(queue, Pipeline(), {0, std::uint32_t(x->bytes / sizeof(float)), fails}, 1, 0, *x, *y);
  return y;
}

bool holds(Queue& queue, const SharedBuffer& buffer, float value) {
  Floats values(buffer->bytes / sizeof(float));
  queue.download(*buffer, values.data());
  return values == Floats(values.size(), value);
}

void test_chains_on_eight_threads(Queue& queue) {
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&queue, thread] {
      Random random(thread);
      for (int chain = 0; chain < 40; ++chain) {
        const int start = 1000 * thread + chain, length = random.between(1, 9);
        SharedBuffer x = filled(queue, start, random.among({16, 64, 1000}));
        for (int i = 0; i < length; ++i) x = add_one(queue, x);
        if (random.one_in(3)) continue;  // Dropped while its work is queued.
        if (random.one_in(5)) queue.synchronize();
        require(holds(queue, x, start + length), "chain ", chain, " of thread ", thread);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void test_a_failure_is_raised_at_every_dependent_read(Queue& queue) {
  queue.synchronize();
  SharedBuffer x = add_one(queue, filled(queue, 0), true);
  for (int i = 0; i < 20; ++i) x = add_one(queue, x);
  const SharedBuffer unrelated = add_one(queue, filled(queue, 5));
  for (int i = 0; i < 2; ++i) require_error<DeviceError>("failed", [&] { holds(queue, x, 21); });
  require(holds(queue, unrelated, 6), "other work is unharmed");
  queue.synchronize();

  add_one(queue, filled(queue, 0), true);
  require_error<DeviceError>("failed", [&] { queue.synchronize(); });
  queue.synchronize();
}

void test_full_memory(Queue& queue) {
  const SharedBuffer queued = add_one(queue, filled(queue, 1));
  memory_is_full = true;
  require_error<std::bad_alloc>("out of memory", [&] { queue.allocate(100'000); });
  require(live_allocations == 1, "the pool kept ", live_allocations - 1, " buffers back");
  memory_is_full = false;
  require(holds(queue, add_one(queue, queued), 3), "the queue is still usable");
}

constexpr std::size_t kMegabyte = 1 << 20, kPoolBytes = 256 * kMegabyte;

// The most that was ever queued or alive at once.
struct Gauge {
  void add(double amount) { peak = std::max(peak, now += amount); }
  double now = 0, peak = 0;
};

struct Ledger {
  Gauge seconds, bytes;
  std::vector<std::uint32_t> launches;  // Each one's groups.
  int waits = 0;
};

struct SlowPipeline : Pipeline {
  explicit SlowPipeline(double factor) : slowdown(factor) {}
  double slowdown;
};

// It makes progress only while the caller waits, which is the worst that a device can do.
class LazyDriver : public Driver {
 public:
  LazyDriver(Limits limits, Ledger& ledger) : limits_(limits), ledger_(ledger) {
    limits_.max_buffer_bytes = limits_.total_bytes = 16 * kPoolBytes;
  }
  Limits limits() const override { return limits_; }

  struct CountedMemory : Memory, std::enable_shared_from_this<CountedMemory> {
    CountedMemory(Gauge& gauge, double size) : live(gauge), bytes(size) { live.add(bytes); }
    ~CountedMemory() override { live.add(-bytes); }
    Gauge& live;
    const double bytes;
  };
  std::shared_ptr<Memory> allocate(std::size_t bytes) override {
    auto memory = std::make_shared<CountedMemory>(ledger_.bytes, bytes);
    memory->host = this;  // As on Apple's GPUs, an upload then needs an idle block.
    return memory;
  }
  std::shared_ptr<Memory> adopt(void*, std::size_t) override { return allocate(0); }

  std::shared_ptr<CommandBuffer> dispatch(const Dispatch& dispatch) override {
    if (!std::exchange(is_open_, true)) queued_.push_back(std::make_shared<LazyCommands>(*this));
    // A launch has a fixed cost, and one too small to fill the device takes as long as a full one.
    const double fill = std::max(double(limits_.fewest_groups) / dispatch.groups, 1.0);
    const double slowdown = static_cast<const SlowPipeline*>(dispatch.pipeline)->slowdown;
    const auto commands = queued_.back();
    commands->seconds.push_back(30e-6 + dispatch.seconds * slowdown * fill);
    for (const int index : {0, 1}) {
      const auto* memory = static_cast<const CountedMemory*>(dispatch.buffers[index].memory);
      commands->memory.push_back(memory->shared_from_this());
    }
    ledger_.seconds.add(commands->seconds.back());
    ledger_.launches.push_back(dispatch.groups);
    return commands;
  }
  void flush() override { is_open_ = false; }
  double time(const std::function<void()>& enqueue) override { return enqueue(), 0; }

  detail::Info info() const override { std::abort(); }
  void upload(const void*, Address, std::size_t) override { std::abort(); }
  void download(Address, void*, std::size_t) override { std::abort(); }
  std::unique_ptr<Pipeline> load(const std::string&, const std::string&) override { std::abort(); }

 private:
  struct LazyCommands : CommandBuffer {
    explicit LazyCommands(LazyDriver& owner) : driver(owner) {}
    State state() override { return memory.empty() ? State::succeeded : State::pending; }
    void wait() override {
      ++driver.ledger_.waits;
      for (; !memory.empty(); driver.queued_.pop_front()) {
        require(!driver.is_open_ || driver.queued_.size() > 1, "a wait without a flush");
        LazyCommands& first = *driver.queued_.front();
        for (const double each : first.seconds) driver.ledger_.seconds.add(-each);
        first.memory.clear();
      }
    }
    std::vector<double> launch_seconds() override { return seconds; }
    LazyDriver& driver;
    std::vector<double> seconds;
    std::vector<std::shared_ptr<const Memory>> memory;
  };

  Limits limits_;
  Ledger& ledger_;
  std::deque<std::shared_ptr<LazyCommands>> queued_;
  bool is_open_ = false;
};

struct Simulation {
  explicit Simulation(Limits limits = {})
      : queue("lazy", std::make_unique<LazyDriver>(limits, ledger)) {}

  SharedBuffer run(const Pipeline& kernel, double seconds, std::uint32_t groups,
                   SharedBuffer x = nullptr, SharedBuffer y = nullptr) {
    if (!x) x = queue.allocate(16);
    if (!y) y = queue.allocate(x->bytes);
    run_step(queue, kernel, {}, groups, seconds, *x, *y);
    return y;
  }

  Ledger ledger;
  Queue queue;
};

Limits unknown_device(bool is_cpu, int fewest_groups) {
  Limits limits;
  limits.needs_calibration = true;
  limits.is_cpu = is_cpu;
  limits.fewest_groups = fewest_groups;
  return limits;
}

void test_a_slow_device_has_little_work_queued(bool is_cpu, bool timed) {
  Simulation device(unknown_device(is_cpu, 4));
  SlowPipeline slow(300), slower(1000), fast(1);
  const auto check = [&](const char* what, const auto& work) {
    device.queue.synchronize();
    device.ledger.seconds.peak = 0;
    timed ? void(device.queue.time(work)) : work();
    require(device.ledger.seconds.peak < 0.5, device.ledger.seconds.peak, " s queued of ", what);
  };
  check("short calls", [&] {
    for (int i = 0; i < 2000; ++i) device.run(slow, 1e-5, 8);
  });
  check("a long call", [&] { device.run(slow, 1, 10'000); });
  check("kernels that take turns", [&] {
    for (int i = 0; i < 5; ++i) device.run(fast, 0.05, 1000), device.run(slower, 0.05, 1000);
  });
  // A tuned layer's estimate is its true time, and says nothing of the kernel's other layers.
  slow.slowdown = 1;
  device.run(slow, 1, 100);
  slow.slowdown = 300;
  check("an untuned call", [&] { device.run(slow, 1, 10'000); });
}

void test_a_fast_gpu_is_not_split_further() {
  Limits limits = unknown_device(false, 200);
  Simulation calibrated(limits);
  limits.needs_calibration = false;
  Simulation plain(limits);
  const SlowPipeline kernel(3);
  for (Simulation* device : {&calibrated, &plain}) {
    for (int i = 0; i < 3000; ++i) device->run(kernel, 2e-6, 200);
    for (int i = 0; i < 20; ++i) device->run(kernel, 0.0201, 1000);  // With a small remainder.
    device->run(kernel, 30, 50'000);
  }
  require(calibrated.ledger.launches == plain.ledger.launches, "the launches differ");
}

void test_reading_an_old_result_does_not_lift_the_bound() {
  Simulation device;
  const SlowPipeline kernel(1);
  const SharedBuffer old = device.run(kernel, 0, 1);
  for (int i = 0; i < 1000; ++i) {
    device.run(kernel, 0.005, 1);
    device.queue.wait(*old);
  }
  require(device.ledger.seconds.peak < 0.2, device.ledger.seconds.peak, " s queued");
}

void test_queued_work_keeps_few_bytes_alive() {
  const SlowPipeline kernel(1);
  const auto check = [&](const char* what, std::size_t in_use, const auto& make_input) {
    Simulation device;
    const SharedBuffer y = device.queue.allocate(16);
    for (int i = 0; i < 100; ++i) device.run(kernel, 1e-6, 1, make_input(device, i), y);
    require(device.ledger.bytes.peak <= 1.25 * kPoolBytes + double(in_use + y->bytes), what,
            " held ", device.ledger.bytes.peak / kMegabyte, " MB");
  };
  const std::size_t size = 16 * kMegabyte;
  check("uploads", size,
        [&](Simulation& device, int) { return device.queue.allocate(size, Writer::host); });
  check("changing sizes", 4 * size,
        [&](Simulation& device, int i) { return device.queue.allocate((i % 16 + 1) * size / 4); });
  check("blocks too large for the pool", 20 * size,
        [&](Simulation& device, int) { return device.queue.allocate(20 * size); });
  check("shared blocks", size, [&](Simulation& device, int) {
    const SharedBuffer x = device.queue.allocate(size);
    device.queue.share(*x);
    return x;
  });
  check("adopted memory", size, [&](Simulation& device, int) {
    const auto owner = std::make_shared<LazyDriver::CountedMemory>(device.ledger.bytes, size);
    return device.queue.adopt(owner.get(), 0, size, owner);
  });
}

void test_a_chain_that_reuses_its_blocks_never_waits() {
  Simulation device;
  const SlowPipeline kernel(1);
  SharedBuffer x = device.queue.adopt(&device, 0, kPoolBytes / 2, nullptr);
  const SharedBuffer input = x;
  for (int i = 0; i < 1000; ++i) x = device.run(kernel, 1e-6, 1, x);
  require(device.ledger.waits == 0, device.ledger.waits, " waits");
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using namespace mtlconv::test;
  {
    Queue queue("thread", std::make_unique<ThreadDriver>());
    test_chains_on_eight_threads(queue);
    test_a_failure_is_raised_at_every_dependent_read(queue);
    test_full_memory(queue);
    add_one(queue, filled(queue, 0));  // Still queued at the end.
  }
  require(live_allocations == 0, live_allocations, " allocations leaked");

  for (const bool is_cpu : {false, true}) {
    for (const bool timed : {false, true}) test_a_slow_device_has_little_work_queued(is_cpu, timed);
  }
  test_a_fast_gpu_is_not_split_further();
  test_reading_an_old_result_does_not_lift_the_bound();
  test_queued_work_keeps_few_bytes_alive();
  test_a_chain_that_reuses_its_blocks_never_waits();
}
