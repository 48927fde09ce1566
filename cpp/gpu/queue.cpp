#include "gpu/queue.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/report.h"
#include "gpu/external.h"

namespace mtlconv::gpu {
namespace {

using detail::Buffer;
using State = Batch::State;

// macOS kills a command buffer that runs for some hundreds of milliseconds, and estimates are
// rough.
constexpr double kBatchSeconds = 0.02;
// How many such batches may be ahead of the caller, which bounds what runs on after an interrupt.
constexpr std::size_t kMostLongBatches = 8;
// A launch with fewer threadgroups would be no shorter, as they all run at once.
constexpr std::uint32_t kFewestGroups = 256;
constexpr std::size_t kLargestParams = 1024;

const GpuBuffer& own(const Buffer& buffer) { return static_cast<const GpuBuffer&>(buffer); }

std::size_t pool_limit(const Limits& limits) {
  const char* megabytes = std::getenv("MTLCONV_POOL_MB");
  return megabytes ? std::strtoull(megabytes, nullptr, 10) << 20 : limits.total_bytes / 16;
}

void add_once(std::vector<std::shared_ptr<Batch>>& batches, const std::shared_ptr<Batch>& batch) {
  if (std::find(batches.begin(), batches.end(), batch) == batches.end()) batches.push_back(batch);
}

// Leaves the pending batches and the first failed one.
void prune(std::vector<std::shared_ptr<Batch>>& batches) {
  bool failed = false;
  const auto needless = [&](const std::shared_ptr<Batch>& batch) {
    const State state = batch->state();
    return state == State::succeeded || (state == State::failed && std::exchange(failed, true));
  };
  batches.erase(std::remove_if(batches.begin(), batches.end(), needless), batches.end());
}

}  // namespace

GpuBuffer::GpuBuffer(std::shared_ptr<Pool> pool, Block block, std::size_t offset, std::size_t size)
    : Buffer(block.memory->host ? static_cast<char*>(block.memory->host) + offset : nullptr, size),
      pool_(std::move(pool)),
      offset_(offset),
      block_(std::move(block)) {
  const Memory& memory = *block_.memory;
  space = memory.handle_is_address ? nullptr : memory.handle;
  start = (memory.handle_is_address ? reinterpret_cast<std::uintptr_t>(memory.handle) : 0) + offset;
}

Queue::Queue(const detail::Backend& owner, std::unique_ptr<Driver> driver)
    : owner_(owner),
      driver_(std::move(driver)),
      limits_(driver_->limits()),
      pool_(std::make_shared<Pool>(pool_limit(limits_))),
      calibration_(limits_) {
  watch_for_fork();
}

Queue::~Queue() {
  if (forked()) {
    static_cast<void>(new auto(std::make_tuple(std::move(driver_), pool_, std::move(pipelines_),
                                               unfinished_, long_batches_, unreported_failure_)));
  }
  driver_.reset();
}

void Queue::check_usable() const {
  if (!forked()) return;
  throw DeviceError(detail::join(
      "the device ", owner_.name,
      " cannot be used after fork: start processes with the 'spawn' method, or use the CPU"));
}

Queue::Lock Queue::acquire() const {
  check_usable();
  return Lock(mutex_);
}

void Queue::check_may_wait() const {
  const Lock lock = acquire();
  if (!timing_) return;
  throw DeviceError(
      "work that is being timed cannot wait, copy or use a kernel for the first time");
}

bool Queue::may_hold_back() const {
  return (!timing_ || limits_.needs_calibration) && !ExternalEncoding::current(owner_);
}

detail::Info Queue::info() const {
  const Lock lock = acquire();
  return driver_->info();
}

// Only new memory adds to what queued work holds, so a chain that reuses its blocks never waits.
void Queue::limit_dropped_bytes() {
  while (const auto batch = pool_->overdue()) {
    Lock lock = acquire();
    if (!may_hold_back()) return;
    outwait(std::move(lock), {batch});
  }
}

std::shared_ptr<Buffer> Queue::allocate(std::size_t bytes, Writer writer) {
  check_usable();
  if (bytes > limits_.max_buffer_bytes) throw detail::OutOfMemory(owner_.name, bytes);
  pool_->release_finished();
  const std::size_t capacity = std::min(pool_->capacity_for(bytes), limits_.max_buffer_bytes);
  const bool external = ExternalEncoding::current(owner_);
  std::optional<Block> block = pool_->take(capacity, external ? Writer::elsewhere : writer);
  const auto fresh = [&] {
    limit_dropped_bytes();
    const Lock lock = acquire();
    return Block{driver_->allocate(capacity), capacity, true, nullptr, nullptr};
  };
  try {
    if (!block) block = fresh();
  } catch (const std::bad_alloc&) {
    if (!external) drain();
    pool_->clear();
    block = fresh();
  }
  return std::make_shared<GpuBuffer>(pool_, std::move(*block), 0, bytes);
}

std::shared_ptr<Buffer> Queue::upload(const void* data, std::size_t bytes) {
  auto buffer = allocate(bytes, Writer::host);
  if (bytes == 0) return buffer;
  if (buffer->host) {
    std::memcpy(buffer->host, data, bytes);
  } else {
    const Lock lock = acquire();
    check_may_wait();
    driver_->upload(data, {own(*buffer).block_.memory.get(), 0}, bytes);
  }
  return buffer;
}

std::shared_ptr<Buffer> Queue::adopt(void* handle, std::size_t offset, std::size_t bytes,
                                     std::shared_ptr<void> owner) {
  check_usable();
  limit_dropped_bytes();
  Lock lock = acquire();
  auto memory = driver_->adopt(handle, offset + bytes);
  lock.unlock();
  auto buffer = std::make_shared<GpuBuffer>(
      pool_, Block{std::move(memory), bytes, false, nullptr, std::move(owner)}, offset, bytes);
  if (buffer->start % 16 != 0) {
    detail::refuse("Tensor::adopt", "the data starts ", buffer->start % 16,
                   " bytes past a multiple of 16, but must be aligned to 16 bytes");
  }
  return buffer;
}

Tensor::Location Queue::share(Buffer& buffer) {
  wait(buffer);
  Lock lock = acquire();
  Block& block = own(buffer).block_;
  block.reusable = false;
  const Tensor::Location location = {block.memory->handle, own(buffer).offset_};
  if (block.last_use) outwait(std::move(lock), {block.last_use});
  return location;
}

void Queue::outwait(Lock lock, Batches batches) {
  if (batches.empty()) return;
  driver_->flush();
  // A wait for earlier work leaves the rest queued, and it must still count.
  if (!unfinished_.empty() && batches.back() == unfinished_.back()) open_seconds_ = 0;
  lock.unlock();
  // From the last, after which the others have finished too.
  for (auto batch = batches.rbegin(); batch != batches.rend(); ++batch) {
    try {
      if ((*batch)->state() == State::pending) (*batch)->wait();
    } catch (const DeviceError&) {
      continue;
    }
  }
}

void Queue::outwait_in_steps(Lock lock, const Batches& batches) {
  check_may_wait();
  const auto last =
      std::find_first_of(unfinished_.rbegin(), unfinished_.rend(), batches.begin(), batches.end());
  Batches steps;
  std::copy_if(unfinished_.begin(), last.base(), std::back_inserter(steps), [&](const auto& batch) {
    return std::find(long_batches_.begin(), long_batches_.end(), batch) != long_batches_.end();
  });
  for (const auto& step : steps) {
    outwait(std::move(lock), {step});
    detail::check_interrupt();
    lock = acquire();
  }
  outwait(std::move(lock), batches);
}

void Queue::wait(const Buffer& buffer) {
  Lock lock = acquire();
  Batches sources = own(buffer).sources_;
  outwait_in_steps(std::move(lock), sources);
  pool_->release_finished();
  prune(sources);
  if (sources.empty()) return;
  lock = acquire();
  forget_finished();
  if (unreported_failure_ == sources.front()) unreported_failure_.reset();
  sources.front()->wait();
}

void Queue::download(const Buffer& buffer, void* destination) {
  wait(buffer);
  if (buffer.bytes == 0) return;
  if (buffer.host) {
    std::memcpy(destination, buffer.host, buffer.bytes);
    return;
  }
  const Lock lock = acquire();
  driver_->download({own(buffer).block_.memory.get(), own(buffer).offset_}, destination,
                    buffer.bytes);
}

void Queue::forget_finished() {
  for (; !unfinished_.empty(); unfinished_.pop_front()) {
    const State state = unfinished_.front()->state();
    if (state == State::pending) return;
    if (state == State::failed && !unreported_failure_) unreported_failure_ = unfinished_.front();
    if (limits_.needs_calibration) calibration_.learn(*unfinished_.front());
  }
}

void Queue::drain() {
  Lock lock = acquire();
  if (!timing_) outwait(std::move(lock), {unfinished_.begin(), unfinished_.end()});
}

void Queue::synchronize() {
  Lock lock = acquire();
  outwait_in_steps(std::move(lock), {unfinished_.begin(), unfinished_.end()});
  pool_->release_finished();
  lock = acquire();
  forget_finished();
  if (const auto failure = std::exchange(unreported_failure_, nullptr)) failure->wait();
}

double Queue::time(const std::function<void()>& enqueue) {
  const Lock lock = acquire();
  check_may_wait();
  outwait(acquire(), {unfinished_.begin(), unfinished_.end()});
  forget_finished();
  // A driver may record the work and run it afterwards, so nothing it uses is freed until then.
  const std::shared_ptr<void> restore(nullptr, [this](void*) {
    timing_ = false;
    timed_memory_.clear();
  });
  timing_ = true;
  return driver_->time(enqueue);
}

const Pipeline& Queue::pipeline(const std::string& family, const std::string& name) {
  const Lock lock = acquire();
  Built& built = pipelines_[name];
  try {
    if (!built.pipeline && built.failure.empty()) built.pipeline = driver_->load(family, name);
  } catch (const DeviceError& error) {
    built.failure = error.what();
  }
  if (!built.pipeline) throw DeviceError(built.failure);
  return *built.pipeline;
}

void Queue::record(const Job& job, const std::shared_ptr<Batch>& batch) {
  if (unfinished_.empty() || unfinished_.back() != batch) {
    forget_finished();
    unfinished_.push_back(batch);
  }
  Batches sources;
  for (int slot = 0; slot < kSlotCount; ++slot) {
    if (!job.arguments[slot].buffer) continue;
    const GpuBuffer& buffer = own(*job.arguments[slot].buffer);
    buffer.block_.last_use = batch;
    if (timing_ && !limits_.needs_calibration) timed_memory_.push_back(buffer.block_.memory);
    if (slot == kY && !job.continues) continue;
    for (const auto& source : buffer.sources_) add_once(sources, source);
  }
  // Asking a driver about a batch has its price, so only a list that has grown is pruned.
  if (sources.size() > 2) prune(sources);
  add_once(sources, batch);
  if (const Buffer* scratch = job.arguments[kScratch].buffer) own(*scratch).sources_ = sources;
  own(*job.arguments[kY].buffer).sources_ = std::move(sources);
}

bool Queue::launch(const Job& job, const Part& part, Dispatch dispatch) {
  const ExternalEncoding* external = ExternalEncoding::current(owner_);
  const Lock lock = acquire();
  for (int slot = 0; slot < kSlotCount; ++slot) {
    const Job::Argument& argument = job.arguments[slot];
    if (!argument.buffer) continue;
    const GpuBuffer& buffer = own(*argument.buffer);
    dispatch.bindings[slot] = {buffer.block_.memory.get(), buffer.offset_ + argument.offset};
    if (external) buffer.block_.reusable = false;
  }
  if (external) {
    external->encode(dispatch);
    return false;
  }
  const auto batch = driver_->dispatch(dispatch);
  record(job, batch);
  // A job's remainder may leave most of the device idle, and so look slow.
  const bool is_remainder = dispatch.groups < std::min(part.groups, job.groups);
  return part.workload &&
         calibration_.add(batch.get(), *part.workload, is_remainder ? 0 : dispatch.seconds);
}

// Closes the open batch once it is long, and keeps the caller at most so many long batches ahead.
// With none, it waits for everything.
void Queue::pace(double seconds, std::size_t most_ahead) {
  Lock lock = acquire();
  if (!may_hold_back()) return;
  open_seconds_ += seconds;
  if ((open_seconds_ < kBatchSeconds / 2 && most_ahead > 0) || unfinished_.empty()) return;
  driver_->flush();
  open_seconds_ = 0;
  long_batches_.push_back(unfinished_.back());
  if (long_batches_.size() <= most_ahead) return;
  const auto kept = long_batches_.end() - most_ahead;
  const auto last_due = *std::prev(kept);
  long_batches_.erase(long_batches_.begin(), kept);
  outwait(std::move(lock), {last_due});
  detail::check_interrupt();
}

Queue::Part Queue::next_part(const Job& job) {
  Part part;
  if (limits_.needs_calibration) {
    const Lock lock = acquire();
    forget_finished();
    part.workload = &calibration_.workload(job.pipeline, job.seconds / job.groups);
    part.slowdown = part.workload->slowdown;
    part.is_slow = limits_.is_cpu || part.slowdown > 1;
  }
  const double share = kBatchSeconds / std::max(job.seconds * part.slowdown, kBatchSeconds);
  const auto groups = std::uint32_t(std::ceil(job.groups * share));
  part.groups = part.is_slow ? detail::round_up<std::uint32_t>(groups, limits_.fewest_groups)
                             : std::max(groups, kFewestGroups);
  return part;
}

void Queue::submit(const Job& whole) {
  alignas(16) std::byte params[kLargestParams];
  std::memcpy(params, whole.params, whole.params_bytes);
  Job job = whole;
  for (std::uint32_t first = 0; first < job.groups; job.continues = true) {
    std::memcpy(params, &first, sizeof(first));
    const Part part = next_part(job);
    const std::uint32_t groups = std::min(part.groups, job.groups - first);
    const double seconds = job.seconds * groups / job.groups;
    const bool is_trial = launch(
        job, part, {job.pipeline, {}, params, job.params_bytes, groups, job.threads, seconds});
    const double expected = seconds * part.slowdown;
    // Slow work may be slower still on other data, and a single group of it may be long.
    const std::size_t most_ahead =
        part.is_slow ? (expected < 4 * kBatchSeconds ? 1 : 0) : kMostLongBatches;
    pace(expected, is_trial ? 0 : most_ahead);
    first += groups;
  }
}

}  // namespace mtlconv::gpu
