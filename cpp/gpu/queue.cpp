#include "gpu/queue.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/report.h"

namespace mtlconv::gpu {
namespace {

using State = CommandBuffer::State;

// macOS kills a command buffer that runs for some hundreds of milliseconds, and estimates are
// rough.
constexpr double kLongestSeconds = 0.02;
// How many such command buffers may be ahead of the caller, which bounds what runs on after an
// interrupt.
constexpr std::size_t kMostAhead = 8;
// A launch with fewer threadgroups would be no shorter, as they all run at once.
constexpr std::uint32_t kFewestGroups = 256;

// Fewer steps start as soon one by one.
constexpr std::size_t kFewestReplayed = 3;

const GpuBuffer& own(const Buffer& buffer) { return static_cast<const GpuBuffer&>(buffer); }

std::size_t pool_limit(const Limits& limits) {
  const char* megabytes = std::getenv("MTLCONV_POOL_MB");
  return megabytes ? std::strtoull(megabytes, nullptr, 10) << 20 : limits.total_bytes / 16;
}

// What else a plan depends on. tools/report.h reads it back.
std::string planner_limits(const Limits& limits) {
  return join(limits.architecture == Architecture::apple    ? "apple"
              : limits.architecture == Architecture::nvidia ? "nvidia"
                                                            : "other",
              limits.is_cpu ? " CPU" : " GPU", ", kernels for ",
              limits.platform == Platforms::apple ? "apple" : "nvidia", ", cores ",
              limits.cores > 0 ? std::to_string(limits.cores) : "unknown");
}

// Leaves the pending command buffers and the first failed one.
void prune(std::vector<std::shared_ptr<CommandBuffer>>& command_buffers) {
  bool failed = false;
  const auto needless = [&](const std::shared_ptr<CommandBuffer>& commands) {
    const State state = commands->state();
    return state == State::succeeded || (state == State::failed && std::exchange(failed, true));
  };
  command_buffers.erase(std::remove_if(command_buffers.begin(), command_buffers.end(), needless),
                        command_buffers.end());
}

}  // namespace

GpuBuffer::GpuBuffer(std::shared_ptr<Pool> pool, Allocation block, std::size_t offset,
                     std::size_t size)
    : Buffer(block.memory->host ? static_cast<char*>(block.memory->host) + offset : nullptr, size),
      pool_(std::move(pool)),
      offset_(offset),
      block_(std::move(block)) {
  const Memory& memory = *block_.memory;
  space = memory.handle_is_address ? nullptr : memory.handle;
  start = (memory.handle_is_address ? reinterpret_cast<std::uintptr_t>(memory.handle) : 0) + offset;
}

Queue::Queue(std::string device_name, std::unique_ptr<Driver> driver)
    : Backend(std::move(device_name), false),
      driver_(std::move(driver)),
      limits_(driver_->limits()),
      pool_(std::make_shared<Pool>(pool_limit(limits_))),
      calibration_(limits_) {
  if (!driver_->survives_fork()) watch_for_fork();
}

Queue::~Queue() {
  if (forked()) {
    static_cast<void>(new auto(std::make_tuple(std::move(driver_), pool_, std::move(pipelines_),
                                               unfinished_, long_ones_, unreported_failure_)));
  }
  driver_.reset();
}

void Queue::check_usable() const {
  if (!forked()) return;
  throw DeviceError(
      join("the device ", name,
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

bool Queue::may_hold_back() const { return !timing_ || limits_.needs_calibration; }

Info Queue::info() const {
  const Lock lock = acquire();
  Info lines = driver_->info();
  lines.insert(lines.end(), {{"memory", join(limits_.total_bytes >> 20, " MiB")},
                             {"largest buffer", join(limits_.max_buffer_bytes >> 20, " MiB")},
                             {"threads in a threadgroup", join(limits_.max_threads)},
                             {"threadgroup memory", join(limits_.threadgroup_bytes, " bytes")},
                             {"matrix units", limits_.has_matrix_units ? "yes" : "no"},
                             {"planner's limits", planner_limits(limits_)}});
  return lines;
}

// Only new memory adds to what queued work holds, so a chain that reuses its blocks never waits.
void Queue::limit_dropped_bytes() {
  while (const auto commands = pool_->overdue()) {
    Lock lock = acquire();
    if (!may_hold_back()) return;
    outwait(std::move(lock), {commands});
  }
}

std::shared_ptr<Buffer> Queue::allocate(std::size_t bytes, Writer writer) {
  check_usable();
  if (bytes > limits_.max_buffer_bytes) throw OutOfMemory(name, bytes);
  pool_->release_finished();
  const std::size_t capacity = std::min(pool_->capacity_for(bytes), limits_.max_buffer_bytes);
  std::optional<Allocation> block = pool_->take(capacity, writer);
  const auto fresh = [&] {
    if (writer != Writer::elsewhere) limit_dropped_bytes();
    const Lock lock = acquire();
    return Allocation{driver_->allocate(capacity), capacity, true, nullptr, nullptr};
  };
  try {
    if (!block) block = fresh();
  } catch (const std::bad_alloc&) {
    if (writer != Writer::elsewhere) drain();
    pool_->clear();
    block = fresh();
  }
  return std::make_shared<GpuBuffer>(pool_, std::move(*block), 0, bytes);
}

std::shared_ptr<Buffer> Queue::allocate_unpooled(std::size_t bytes) {
  auto buffer = allocate(bytes);
  own(*buffer).block_.reusable = false;
  return buffer;
}

std::shared_ptr<Buffer> Queue::upload(const void* data, std::size_t bytes, Writer writer) {
  auto buffer = allocate(bytes, writer);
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
      pool_, Allocation{std::move(memory), bytes, false, nullptr, std::move(owner)}, offset, bytes);
  if (buffer->start % 16 != 0) {
    refuse("Tensor::adopt", "the data starts ", buffer->start % 16,
           " bytes past a multiple of 16, but must be aligned to 16 bytes");
  }
  return buffer;
}

std::pair<void*, std::size_t> Queue::share(Buffer& buffer) {
  wait(buffer);
  Lock lock = acquire();
  Allocation& block = own(buffer).block_;
  block.reusable = false;
  const std::pair location = {block.memory->handle, own(buffer).offset_};
  if (block.last_use) outwait(std::move(lock), {block.last_use});
  return location;
}

void Queue::outwait(Lock lock, CommandBuffers command_buffers) {
  if (command_buffers.empty()) return;
  driver_->flush();
  // A wait for earlier work leaves the rest queued, and it must still count.
  if (!unfinished_.empty() && command_buffers.back() == unfinished_.back()) open_seconds_ = 0;
  lock.unlock();
  // From the last, after which the others have finished too.
  for (auto commands = command_buffers.rbegin(); commands != command_buffers.rend(); ++commands) {
    try {
      if ((*commands)->state() == State::pending) (*commands)->wait();
    } catch (const DeviceError&) {
      continue;
    }
  }
}

void Queue::outwait_in_steps(Lock lock, const CommandBuffers& command_buffers) {
  check_may_wait();
  const auto last = std::find_first_of(unfinished_.rbegin(), unfinished_.rend(),
                                       command_buffers.begin(), command_buffers.end());
  CommandBuffers steps;
  std::copy_if(
      unfinished_.begin(), last.base(), std::back_inserter(steps), [&](const auto& commands) {
        return std::find(long_ones_.begin(), long_ones_.end(), commands) != long_ones_.end();
      });
  for (const auto& step : steps) {
    outwait(std::move(lock), {step});
    check_interrupt();
    lock = acquire();
  }
  outwait(std::move(lock), command_buffers);
}

void Queue::wait(const Buffer& buffer) {
  Lock lock = acquire();
  CommandBuffers sources = own(buffer).sources_;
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

std::shared_ptr<const Pipeline> Queue::pipeline(const std::string& family,
                                                const std::string& entry) {
  const Lock lock = acquire();
  auto& [key, built] = *pipelines_.try_emplace(entry).first;
  try {
    if (!built.pipeline && built.failure.empty()) {
      built.pipeline = driver_->load(family, entry);
      built.pipeline->name = key;
    }
  } catch (const DeviceError& error) {
    built.failure = error.what();
  }
  if (!built.pipeline) throw DeviceError(built.failure);
  return built.pipeline;
}

void Queue::record(const Step& step, const Arguments& arguments, bool continues,
                   const std::shared_ptr<CommandBuffer>& commands) {
  using Kind = Binding::Kind;
  if (unfinished_.empty() || unfinished_.back() != commands) {
    forget_finished();
    unfinished_.push_back(commands);
  }
  CommandBuffers sources;
  for (std::size_t i = 0; i < step.bindings.size(); ++i) {
    if (!arguments[i].buffer) continue;
    const GpuBuffer& buffer = own(*arguments[i].buffer);
    buffer.block_.last_use = commands;
    if (timing_ && !limits_.needs_calibration) timed_memory_.push_back(buffer.block_.memory);
    if (step.bindings[i].kind == Kind::output && !continues) continue;
    for (const auto& source : buffer.sources_) add_once(sources, source);
  }
  // Asking a driver about a command buffer has its price, so only a list that has grown is pruned.
  if (sources.size() > 2) prune(sources);
  add_once(sources, commands);
  for (std::size_t i = 0; i < step.bindings.size(); ++i) {
    const Kind kind = step.bindings[i].kind;
    if (kind == Kind::output || kind == Kind::scratch) own(*arguments[i].buffer).sources_ = sources;
  }
}

// Closes the open command buffer once it is long, and keeps the caller at most so many long command
// buffers ahead. With none, it waits for everything.
void Queue::pace(double seconds, std::size_t most_ahead) {
  Lock lock = acquire();
  if (!may_hold_back()) return;
  open_seconds_ += seconds;
  if ((open_seconds_ < kLongestSeconds / 2 && most_ahead > 0) || unfinished_.empty()) return;
  driver_->flush();
  open_seconds_ = 0;
  long_ones_.push_back(unfinished_.back());
  if (long_ones_.size() <= most_ahead) return;
  const auto kept = long_ones_.end() - most_ahead;
  const auto last_due = *std::prev(kept);
  long_ones_.erase(long_ones_.begin(), kept);
  outwait(std::move(lock), {last_due});
  check_interrupt();
}

Queue::Part Queue::next_part(const Step& step) {
  Part part;
  if (limits_.needs_calibration) {
    const Lock lock = acquire();
    forget_finished();
    part.workload = &calibration_.workload(step.pipeline.get(), step.seconds / step.groups);
    part.slowdown = part.workload->slowdown;
    part.is_slow = limits_.is_cpu || part.slowdown > 1;
  }
  const double share = kLongestSeconds / std::max(step.seconds * part.slowdown, kLongestSeconds);
  const auto groups = std::uint32_t(std::ceil(step.groups * share));
  part.groups = part.is_slow ? round_up<std::uint32_t>(groups, limits_.fewest_groups)
                             : std::max(groups, kFewestGroups);
  return part;
}

Dispatch Queue::whole_dispatch(const Step& step, const Arguments& arguments) {
  Dispatch dispatch = {step.pipeline.get(), {},          step.bindings.size(), step.params.data(),
                       step.params.size(),  step.groups, step.threads,         step.seconds};
  for (std::size_t i = 0; i < dispatch.buffer_count; ++i) {
    if (!arguments[i].buffer) continue;
    const GpuBuffer& buffer = own(*arguments[i].buffer);
    dispatch.buffers[i] = {buffer.block_.memory.get(), buffer.offset_ + arguments[i].offset};
  }
  return dispatch;
}

bool Queue::replay(const Program& program, const BoundBuffers& buffers) {
  const std::vector<Step>& steps = program.steps();
  if (!limits_.can_replay || steps.size() < kFewestReplayed) return false;
  double seconds = 0;
  for (const Step& step : steps) seconds += step.seconds;
  Lock lock = acquire();
  if (timing_ || seconds > kLongestSeconds) return false;
  std::vector<Dispatch> dispatches;
  dispatches.reserve(steps.size());
  for (const Step& step : steps) dispatches.push_back(whole_dispatch(step, buffers.of(step)));
  const auto commands = driver_->replay(dispatches, *program.recording);
  for (const Step& step : steps) record(step, buffers.of(step), step.continues, commands);
  lock.unlock();
  pace(seconds, kMostAhead);
  return true;
}

void Queue::submit(const Step& step, const Arguments& arguments, const Redirect* redirect) {
  alignas(16) std::byte params[kLargestParams + kLargestTable];
  std::copy(step.params.begin(), step.params.end(), params);
  Dispatch dispatch = whole_dispatch(step, arguments);
  dispatch.params = params;
  for (std::uint32_t first = 0; first < step.groups; first += dispatch.groups) {
    std::memcpy(params, &first, sizeof(first));
    const Part part = next_part(step);
    dispatch.groups = std::min(part.groups, step.groups - first);
    dispatch.seconds = step.seconds * dispatch.groups / step.groups;

    Lock lock = acquire();
    if (redirect) {
      // Nothing will say when that work has ended.
      for (const Argument& argument : arguments) {
        if (argument.buffer) own(*argument.buffer).block_.reusable = false;
      }
      (*redirect)(dispatch);
      continue;
    }
    const auto commands = driver_->dispatch(dispatch);
    record(step, arguments, step.continues || first > 0, commands);
    // A step's remainder may leave most of the device idle, and so look slow.
    const bool is_remainder = dispatch.groups < std::min(part.groups, step.groups);
    const bool is_trial = part.workload && calibration_.add(commands.get(), *part.workload,
                                                            is_remainder ? 0 : dispatch.seconds);
    lock.unlock();

    const double expected = dispatch.seconds * part.slowdown;
    // Slow work may be slower still on other data, and a single group of it may be long.
    const std::size_t most_ahead =
        part.is_slow ? (expected < 4 * kLongestSeconds ? 1 : 0) : kMostAhead;
    pace(expected, is_trial ? 0 : most_ahead);
  }
}

}  // namespace mtlconv::gpu
