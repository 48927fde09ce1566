// One ordered queue of command buffers, each of many dispatches. A command buffer is committed when
// it is full or flushed, or by the queue's own thread once the caller has stopped adding to it.
#pragma once

#import <Metal/Metal.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "gpu/driver.h"
#include "metal/objects.h"

namespace mtlconv::metal {

class MetalCommands;

// Call it inside an autorelease pool, and from one thread at a time.
class Queue {
 public:
  // `token` is any buffer with hazard tracking.
  Queue(id<MTLDevice> device, id<MTLBuffer> token);
  ~Queue();

  std::shared_ptr<gpu::CommandBuffer> dispatch(const gpu::Dispatch& dispatch);
  void flush();
  // Comes after all queued work, and waits.
  void copy(id<MTLBuffer> source, std::size_t source_offset, id<MTLBuffer> destination,
            std::size_t destination_offset, std::size_t bytes);
  double time(const std::function<void()>& enqueue);

 private:
  void commit_when_left();

  // These need the lock.
  void renew();
  std::shared_ptr<MetalCommands> new_commands();
  void open_commands();
  void commit();
  void finish();

  id<MTLDevice> device_;
  id<MTLCommandQueue> queue_ = nil;
  id<MTLBuffer> token_;
  id<MTLComputeCommandEncoder> encoder_ = nil;  // Of `last_`, until that is committed.
  std::shared_ptr<MetalCommands> last_;
  std::shared_ptr<MetalCommands> committed_;  // The latest.
  int dispatches_ = 0;                        // In `encoder_`.
  double seconds_ = 0;                        // Their estimate.
  int quiet_pauses_ = 0;                      // Begun since the latest dispatch.
  bool timing_ = false, closing_ = false;
  std::vector<std::shared_ptr<MetalCommands>> timed_;

  std::mutex mutex_;
  std::condition_variable opened_;
  std::thread committer_;  // Started at the first dispatch.
};

}  // namespace mtlconv::metal
