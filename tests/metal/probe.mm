// Tests the stand-in itself. `probe SOURCE [MISTAKE]` runs the kernel "probe" in two threadgroups
// of 64 threads, with 0 to 127 in buffer 0, and prints buffer 1 and then the live objects.
#import <Metal/Metal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "framework/control.h"

namespace {

constexpr NSUInteger kCount = 128;
std::vector<id> kept;

int run(const char* source, const std::string& mistake) {
  id<MTLDevice> device = MTLCreateSystemDefaultDevice();
  MTLCompileOptions* options = [MTLCompileOptions new];
  options.languageVersion = MTLLanguageVersion3_0;
  options.fastMathEnabled = mistake == "fast math";
  NSError* error = nil;
  id<MTLLibrary> library = [device newLibraryWithSource:[NSString stringWithUTF8String:source]
                                                options:options
                                                  error:&error];
  id<MTLComputePipelineState> pipeline = nil;
  if (library) {
    id<MTLFunction> function =
        [library newFunctionWithName:[NSString stringWithUTF8String:"probe"]];
    pipeline = [device newComputePipelineStateWithFunction:function error:&error];
  }
  if (!pipeline) return std::puts(error.localizedDescription.UTF8String), 1;

  const auto new_buffer = [&](NSUInteger bytes) {
    return [device newBufferWithLength:bytes options:MTLResourceStorageModeShared];
  };
  id<MTLBuffer> x = new_buffer(kCount * sizeof(float));
  id<MTLBuffer> y = new_buffer(mistake == "empty buffer" ? 0 : x.length);
  std::iota(static_cast<float*>(x.contents), static_cast<float*>(x.contents) + kCount, 0.0f);

  id<MTLCommandBuffer> commands = [[device newCommandQueue] commandBuffer];
  id<MTLComputeCommandEncoder> encoder = [commands computeCommandEncoder];
  if (mistake == "two encoders") [commands blitCommandEncoder];
  [encoder setComputePipelineState:pipeline];
  [encoder setBuffer:x
              offset:mistake == "odd offset"     ? 2
                     : mistake == "small offset" ? 16
                                                 : 0
             atIndex:0];
  [encoder setBuffer:y
              offset:mistake == "offset at the end" ? y.length : 0
             atIndex:mistake == "shifted index" ? 2 : 1];
  if (mistake == "long bytes") [encoder setBytes:x.contents length:4100 atIndex:2];
  [encoder dispatchThreadgroups:MTLSizeMake(mistake == "empty grid" ? 0 : 2, 1, 1)
          threadsPerThreadgroup:MTLSizeMake(mistake == "128 threads" ? 128 : kCount / 2, 1, 1)];
  if (mistake == "abandoned encoder") return 0;
  if (mistake != "open encoder") [encoder endEncoding];
  if (mistake != "no commit") [commands commit];
  if (mistake != "no wait") [commands waitUntilCompleted];
  for (NSUInteger i = 0; i < kCount; ++i) std::printf("%g ", static_cast<float*>(y.contents)[i]);
  [commands waitUntilCompleted];
  if (mistake == "static") kept.push_back(device);
  if (mistake == "leak") static_cast<void>((__bridge_retained void*)options);
  return 0;
}

}  // namespace

int main(int count, char** arguments) {
  const std::string mistake = count > 2 ? arguments[2] : "";
  if (int status = 0; mistake == "fork" && fork() != 0) return wait(&status), status != 0;
  if (mistake == "no pool") return run(arguments[1], mistake);
  @autoreleasepool {
    if (const int status = run(arguments[1], mistake)) return status;
  }
  std::printf("%ld\n", standin_count("live_objects"));
}
