// Queues, command buffers and encoders. Committed work is held back until something waits for it,
// so a result that is read early, or a buffer that is recycled early, gives wrong numbers.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "objects.h"

using standin::counters;
using standin::require;
using standin::setting;

namespace {

constexpr std::size_t kUnfinishedBuffers = 64;  // A queue's default limit.
constexpr std::size_t kInlineBytes = 4096;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// What one index of an encoder's argument table holds: a buffer, or a copy of some bytes.
struct Argument {
  StandinBuffer* buffer = nil;
  NSUInteger offset = 0;
  std::vector<char> bytes;

  char* address() { return buffer ? buffer->_bytes + offset : bytes.data(); }
  std::size_t size() const { return buffer ? buffer->_size - offset : bytes.size(); }
};

using Arguments = std::map<NSUInteger, Argument>;

void check_arguments(const standin::Kernel& kernel, const Arguments& arguments) {
  for (unsigned i = 0; i < kernel.layout->parameter_count; ++i) {
    const standin::Parameter& parameter = kernel.layout->parameters[i];
    const auto found = arguments.find(parameter.index);
    const char* fault = nullptr;
    if (found == arguments.end()) {
      fault = " is not bound";
    } else if (found->second.size() < parameter.size) {
      fault = " is shorter than its type";
    } else if (found->second.offset % parameter.alignment != 0) {
      fault = " has an offset that is not aligned to its type";
    } else if (parameter.is_constant && found->second.offset % 256 != 0) {
      // Apple's GPUs ask for 4 bytes, and other Macs' for 32 or 256.
      fault = " is constant, so its offset must be a multiple of 256";
    } else if (parameter.is_constant && parameter.size > 65536) {
      fault = " is constant, so its type may have at most 64 KB";
    } else if (!found->second.buffer && parameter.writable) {
      fault = " is written, so setBytes cannot supply it";
    } else if (!found->second.buffer && found->second.size() != parameter.size) {
      fault = " has different sizes in the host and the shader";
    }
    if (fault)
      standin::violation(kernel.name + ": buffer " + std::to_string(parameter.index) + fault);
  }
}

void run_dispatch(const standin::Kernel& kernel, Arguments& arguments, standin::Thread grid,
                  bool spoil) {
  for (auto& [index, argument] : arguments) {
    grid.buffers[index] = reinterpret_cast<std::uintptr_t>(argument.address());
  }
  standin::execute(kernel, grid);
  if (!spoil) return;
  const standin::Parameter* output = kernel.layout->parameters;
  while (!output->writable) ++output;
  std::memset(arguments.at(output->index).address(), 0x5a, output->size);
}

}  // namespace

@interface StandinCommands : NSObject <MTLCommandBuffer> {
 @public
  StandinQueue* _queue;
  std::vector<std::function<void()>> _work;  // It retains the buffers that it uses.
  long _threads, _dispatches;
  bool _encoding, _fails;
}
- (void)execute;
@end

@interface StandinQueue () {
 @public
  std::mutex _mutex;
  std::deque<StandinCommands*> _unfinished;
  bool _spent;  // macOS may refuse a queue's work after a failure. Here it always does.
}
@end

@interface StandinEncoder : NSObject <MTLCommandEncoder> {
 @public
  StandinCommands* _commands;  // Nil once it has ended.
}
- (void)checkOpen;
- (void)checkBuffer:(StandinBuffer*)buffer;
@end

@implementation StandinEncoder
- (id<MTLDevice>)device {
  [self checkOpen];
  return _commands->_queue->_device;
}
- (void)checkOpen {
  require(_commands, "an encoder was used after endEncoding");
}
- (void)checkBuffer:(StandinBuffer*)buffer {
  [self checkOpen];
  require(buffer, "a buffer is nil");
  require(buffer->_device->_identifier == _commands->_queue->_device->_identifier,
          "a buffer belongs to another device");
}
- (void)endEncoding {
  [self checkOpen];
  _commands->_encoding = false;
  _commands = nil;
}
- (void)dealloc {
  require(!_commands, "an encoder was released without endEncoding");
}
@end

@interface StandinBlitEncoder : StandinEncoder <MTLBlitCommandEncoder>
@end

@implementation StandinBlitEncoder
- (void)copyFromBuffer:(id<MTLBuffer>)source
          sourceOffset:(NSUInteger)sourceOffset
              toBuffer:(id<MTLBuffer>)destination
     destinationOffset:(NSUInteger)destinationOffset
                  size:(NSUInteger)size {
  StandinBuffer* from = static_cast<StandinBuffer*>(source);
  StandinBuffer* to = static_cast<StandinBuffer*>(destination);
  [self checkBuffer:from];
  [self checkBuffer:to];
  require(size > 0 && (sourceOffset | destinationOffset | size) % 4 == 0,
          "a blit's offsets and size must be multiples of 4");
  require(sourceOffset + size <= from->_size && destinationOffset + size <= to->_size,
          "a blit must stay within its buffers");
  _commands->_fails |= !setting("FAIL_COMMANDS").empty();
  _commands->_work.push_back(
      [=] { std::memcpy(to->_bytes + destinationOffset, from->_bytes + sourceOffset, size); });
}
@end

@interface StandinComputeEncoder : StandinEncoder <MTLComputeCommandEncoder> {
 @public
  MTLDispatchType _type;
  std::size_t _barrier;  // Where in the command buffer's work the last one was.
}
@end

@implementation StandinComputeEncoder {
  StandinPipeline* _pipeline;
  Arguments _arguments;
}
- (MTLDispatchType)dispatchType {
  return _type;
}
- (void)setComputePipelineState:(id<MTLComputePipelineState>)state {
  [self checkOpen];
  require(state, "the pipeline is nil");
  _pipeline = static_cast<StandinPipeline*>(state);
  require(_pipeline->_device->_identifier == _commands->_queue->_device->_identifier,
          "the pipeline belongs to another device");
}
- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  [self checkBuffer:static_cast<StandinBuffer*>(buffer)];
  require(index < standin::kBufferIndices, "a buffer index must be below 31");
  require(offset < buffer.length, "a buffer's offset must be less than its length");
  counters.shared_bindings += buffer.storageMode == MTLStorageModeShared;
  _arguments[index] = {static_cast<StandinBuffer*>(buffer), offset, {}};
}
- (void)setBytes:(const void*)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {
  [self checkOpen];
  require(index < standin::kBufferIndices, "a buffer index must be below 31");
  require(bytes && length <= kInlineBytes, "setBytes takes at most 4 KB");
  const char* first = static_cast<const char*>(bytes);
  _arguments[index] = {nil, 0, {first, first + length}};
}
- (void)useResource:(id<MTLResource>)resource usage:(MTLResourceUsage)usage {
  [self checkBuffer:static_cast<StandinBuffer*>(resource)];
  require(usage != 0, "a resource's usage must not be empty");
}
- (void)memoryBarrierWithScope:(MTLBarrierScope)scope {
  [self checkOpen];
  if (scope & MTLBarrierScopeBuffers) _barrier = _commands->_work.size();
}

- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {
  [self checkOpen];
  require(_pipeline, "a dispatch needs a pipeline");
  require(groups.height * groups.depth * threads.height * threads.depth == 1,
          "a kernel with scalar positions needs a grid of one dimension");
  require(groups.width > 0 && threads.width > 0, "a dispatch must not be empty");
  require(threads.width <= _pipeline.maxTotalThreadsPerThreadgroup,
          "a threadgroup must not exceed the pipeline's maxTotalThreadsPerThreadgroup");
  require(_pipeline.staticThreadgroupMemoryLength <= _pipeline->_device.maxThreadgroupMemoryLength,
          "a pipeline's threadgroup memory must fit the device");
  require(groups.width * threads.width <= UINT32_MAX, "a grid must have under 2^32 threads");
  const standin::Kernel& kernel = _pipeline->_kernel;
  check_arguments(kernel, _arguments);
  ++counters.dispatches;
  ++counters.uncommitted;
  ++_commands->_dispatches;
  _commands->_fails |= !setting("FAIL_COMMANDS").empty();
  _commands->_fails |= standin::setting_matches("FAIL_KERNEL", kernel.name);
  _commands->_threads += groups.width * threads.width;

  standin::Thread grid = {};
  grid.threads_per_threadgroup = threads.width;
  grid.threadgroups_per_grid = groups.width;
  if (const std::string last = setting("LAST_GROUPS"); !last.empty()) {
    grid.threadgroup_position_in_grid = groups.width - std::min(groups.width, std::stoul(last));
  }

  // Concurrent dispatches run in any order between barriers: here, in the reverse one.
  auto& work = _commands->_work;
  work.insert(_type == MTLDispatchTypeConcurrent ? work.begin() + _barrier : work.end(),
              [kernel, arguments = _arguments, grid,
               spoil = standin::setting_matches("WRONG_KERNEL", kernel.name)]() mutable {
                run_dispatch(kernel, arguments, grid, spoil);
              });
}
@end

@implementation StandinCommands {
  std::atomic<MTLCommandBufferStatus> _state;
  double _start, _end;
  bool _ignored;
}
- (MTLCommandBufferStatus)status {
  return _state;
}
- (NSError*)error {
  if (_state != MTLCommandBufferStatusError) return nil;
  return [NSError errorWithText:_ignored ? "Ignored for prior errors" : "Caused GPU Timeout Error"];
}
- (CFTimeInterval)GPUStartTime {
  return _start;
}
- (CFTimeInterval)GPUEndTime {
  return _end;
}

- (void)attach:(StandinEncoder*)encoder {
  require(!_encoding, "a command buffer takes one encoder at a time");
  require(_state == MTLCommandBufferStatusNotEnqueued, "a committed buffer takes no encoder");
  _encoding = true;
  encoder->_commands = self;
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoder {
  return [self computeCommandEncoderWithDispatchType:MTLDispatchTypeSerial];
}
- (id<MTLComputeCommandEncoder>)computeCommandEncoderWithDispatchType:(MTLDispatchType)type {
  StandinComputeEncoder* encoder = [StandinComputeEncoder new];
  encoder->_type = type;
  encoder->_barrier = _work.size();
  [self attach:encoder];
  return encoder;
}
- (id<MTLBlitCommandEncoder>)blitCommandEncoder {
  StandinBlitEncoder* encoder = [StandinBlitEncoder new];
  [self attach:encoder];
  return encoder;
}

- (void)commit {
  require(!_encoding, "a command buffer was committed without endEncoding");
  require(_state == MTLCommandBufferStatusNotEnqueued, "a command buffer was committed twice");
  ++counters.commits;
  counters.uncommitted -= _dispatches;
  const std::lock_guard lock(_queue->_mutex);
  counters.threads += _threads;
  counters.most_threads_in_a_commit = std::max<long>(counters.most_threads_in_a_commit, _threads);
  _state = MTLCommandBufferStatusCommitted;
  _queue->_unfinished.push_back(self);
}
- (void)execute {
  _start = now();
  _ignored = _queue->_spent;
  _queue->_spent = _fails |= _ignored;
  if (_fails) _work.clear();
  for (const auto& step : _work) step();
  _work.clear();
  _end = now();
  _state = _fails ? MTLCommandBufferStatusError : MTLCommandBufferStatusCompleted;
}
- (void)waitUntilCompleted {
  require(_state != MTLCommandBufferStatusNotEnqueued, "waiting before a commit never returns");
  ++counters.waits;
  const std::lock_guard lock(_queue->_mutex);
  for (auto& line = _queue->_unfinished; _state == MTLCommandBufferStatusCommitted;
       line.pop_front()) {
    [line.front() execute];
  }
}
@end

@implementation StandinQueue
- (id<MTLCommandBuffer>)commandBuffer {
  // A full queue blocks until its oldest buffer is done.
  for (const std::lock_guard lock(_mutex); _unfinished.size() >= kUnfinishedBuffers;
       _unfinished.pop_front()) {
    [_unfinished.front() execute];
  }
  StandinCommands* commands = [StandinCommands new];
  commands->_queue = self;
  return commands;
}
@end
