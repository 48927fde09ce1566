#include "runtime/cache_flush.h"

#include "ops/copy.h"
#include "runtime/planner.h"

namespace mtlconv::detail {
namespace {

// No API says how large the last cache is, but a slow GPU has a small one. So the ballast grows
// until reading it takes this long, which also bounds what flushing adds to a measurement.
constexpr double kEnoughFlushSeconds = 5e-4;
constexpr std::size_t kLeastBallast = 64 << 10, kMostBallast = 256 << 20;
// Every piece is copied to the same place, which leaves little for timed work to write back.
constexpr std::size_t kFlushPiece = 4 << 20;

}  // namespace

CacheFlush::CacheFlush(Backend& backend) : backend_(backend) {
  if (backend.is_host) return;
  const auto seconds = [&] { return backend.time([&] { run(); }); };
  try {
    for (std::size_t size = kLeastBallast; size <= kMostBallast; size *= 4) {
      resize(size);
      // New memory is slow the first time.
      if (seconds() > kEnoughFlushSeconds && seconds() > kEnoughFlushSeconds) break;
    }
  } catch (const std::bad_alloc&) {  // The last size will do,
  } catch (const NoUsableKernel&) {  // or none.
  }
}

void CacheFlush::resize(std::size_t bytes) {
  const std::size_t piece = std::min(bytes, kFlushPiece);
  const Copy floats({std::int64_t(piece / sizeof(float))}, DType::float32, DType::float32);
  const Program copy = plan(backend_, backend_, floats, "tune");
  Program program;
  for (std::size_t at = 0; at < bytes; at += piece) {
    program.append(copy, {Binding::input(0) + at}, Binding::output());
  }
  sink_ = backend_.allocate_unpooled(piece);
  ballast_ = backend_.allocate_unpooled(bytes);
  program_ = std::move(program);
}

void CacheFlush::run() const {
  if (ballast_) backend_.encode(program_, {ballast_.get()}, *sink_);
}

}  // namespace mtlconv::detail
