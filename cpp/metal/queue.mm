#include "metal/queue.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "metal/driver.h"

namespace mtlconv::metal {

// Enough to hide the cost of a commit, and few enough that the GPU starts on a long chain while
// the rest of it is being encoded.
constexpr int kMostDispatches = 48;
// For the watchdog. The dispatch that passes this may be twice as long again.
constexpr double kMostSeconds = 0.01;
// Far longer than the gap between the calls of a chain, even in Python.
constexpr std::chrono::microseconds kPause(500);
// A busy GPU gains nothing from a commit, so then the caller gets this many pauses to come back.
constexpr int kMostPauses = 32;

class MetalCommands final : public gpu::CommandBuffer {
 public:
  explicit MetalCommands(id<MTLCommandBuffer> made) : buffer(made) {}

  void commit() {
    [*buffer commit];
    committed_ = true;
  }

  State state() override {
    if (!committed_) return State::pending;
    const MTLCommandBufferStatus status = [*buffer status];
    if (status == MTLCommandBufferStatusCompleted) return State::succeeded;
    return status == MTLCommandBufferStatusError ? State::failed : State::pending;
  }

  void finish() {
    if (state() == State::pending) [*buffer waitUntilCompleted];
  }

  void wait() override {
    with_pool([&] {
      finish();
      if (state() == State::succeeded) return;
      throw DeviceError("metal: a command buffer failed: " + describe([*buffer error]));
    });
  }

  const Held<id<MTLCommandBuffer>> buffer;

 private:
  std::atomic<bool> committed_{false};
};

Queue::Queue(id<MTLDevice> device, id<MTLBuffer> token) : device_(device), token_(token) {
  renew();
}

void Queue::renew() {
  id<MTLCommandQueue> queue = [device_ newCommandQueue];
  if (!queue) throw DeviceError("metal: cannot make a command queue");
  queue_ = queue;
  last_ = committed_ = nullptr;
}

Queue::~Queue() {
  std::unique_lock lock(mutex_);
  finish();  // Releasing an encoder that has not been ended aborts the process.
  closing_ = true;
  lock.unlock();
  opened_.notify_one();
  if (committer_.joinable()) committer_.join();
}

void Queue::commit_when_left() {
  std::unique_lock lock(mutex_);
  const auto is_open = [&] { return encoder_ && !timing_ && !exiting(); };
  while (true) {
    opened_.wait(lock, [&] { return closing_ || is_open(); });
    if (closing_) return;
    ++quiet_pauses_;
    opened_.wait_for(lock, kPause, [&] { return closing_; });
    if (quiet_pauses_ == 0 || !is_open()) continue;
    with_pool([&] {
      const bool is_busy = committed_ && committed_->state() == gpu::CommandBuffer::State::pending;
      if (!is_busy || quiet_pauses_ >= kMostPauses) commit();
    });
  }
}

std::shared_ptr<MetalCommands> Queue::new_commands() {
  // After a hang or repeated faults, macOS refuses all further work on that queue.
  if (last_ && last_->state() == gpu::CommandBuffer::State::failed) renew();
  // This kind retains its buffers, so memory may be dropped while work still uses it.
  id<MTLCommandBuffer> made = [queue_ commandBuffer];
  if (!made) throw DeviceError("metal: cannot make a command buffer");
  return std::make_shared<MetalCommands>(made);
}

void Queue::open_commands() {
  if (!committer_.joinable()) committer_ = std::thread(&Queue::commit_when_left, this);
  const auto commands = new_commands();
  encoder_ = [*commands->buffer computeCommandEncoder];
  if (!encoder_) throw DeviceError("metal: cannot make a compute encoder");
  // Metal orders command buffers only through the tracked resources that they share, and an
  // adopted buffer may be untracked. So each one claims to write the token.
  [encoder_ useResource:token_ usage:MTLResourceUsageRead | MTLResourceUsageWrite];
  last_ = commands;
  dispatches_ = 0;
  seconds_ = 0;
  if (timing_) timed_.push_back(commands);
  opened_.notify_one();
}

std::shared_ptr<gpu::CommandBuffer> Queue::dispatch(const gpu::Dispatch& dispatch) {
  const std::lock_guard lock(mutex_);
  if (!encoder_) open_commands();
  encode_dispatch(encoder_, dispatch);
  quiet_pauses_ = 0;
  seconds_ += dispatch.seconds;
  if (++dispatches_ >= kMostDispatches || seconds_ >= kMostSeconds) commit();
  return last_;
}

void Queue::flush() {
  const std::lock_guard lock(mutex_);
  commit();
}

void Queue::commit() {
  if (!encoder_) return;
  [encoder_ endEncoding];
  encoder_ = nil;
  last_->commit();
  committed_ = last_;
}

void Queue::finish() {
  commit();
  if (last_) last_->finish();
}

void Queue::copy(id<MTLBuffer> source, std::size_t source_offset, id<MTLBuffer> destination,
                 std::size_t destination_offset, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  finish();
  const auto commands = new_commands();
  id<MTLBlitCommandEncoder> blit = [*commands->buffer blitCommandEncoder];
  if (!blit) throw DeviceError("metal: cannot make a blit encoder");
  [blit copyFromBuffer:source
           sourceOffset:source_offset
               toBuffer:destination
      destinationOffset:destination_offset
                   size:bytes];
  [blit endEncoding];
  commands->commit();
  last_ = commands;
  commands->wait();
}

double Queue::time(const std::function<void()>& enqueue) {
  std::unique_lock lock(mutex_);
  commit();
  timing_ = true;
  lock.unlock();
  std::exception_ptr error;
  try {
    enqueue();
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  timing_ = false;
  const auto command_buffers = std::exchange(timed_, {});
  finish();
  if (error) std::rethrow_exception(error);

  // Long work is committed in parts. Neither the gaps between them nor their overlaps count.
  double seconds = 0, previous_end = 0;
  for (const auto& commands : command_buffers) {
    commands->wait();
    const double start = std::max(previous_end, [*commands->buffer GPUStartTime]);
    previous_end = std::max(start, [*commands->buffer GPUEndTime]);
    seconds += previous_end - start;
  }
  return seconds;
}

}  // namespace mtlconv::metal
