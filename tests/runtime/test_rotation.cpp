// Where timed runs find their operands, on a GPU that computes nothing and has a scripted speed.
#include "ops/copy.h"
#include "runtime/trial.h"
#include "support.h"

namespace mtlconv::test {
namespace {

// Each step's `seconds` are the bytes that it reads.
struct PacedCopy final : Kernel {
  PacedCopy() : Kernel(typeid(Copy), "copy") {}
  void offer(const Operation&, Choices& choices) const override { choices.push_back({this, 1}); }
  Program program(const Operation& op, const Choice&,
                  const std::shared_ptr<const Packed>&) const override {
    Program program;
    program.add({nullptr, {Binding::input(0), Binding::output()}, {}, 1, 1, op.bytes() / 2});
    return program;
  }
};

struct PacedGpu final : Backend {
  PacedGpu(double rate, std::size_t room)
      : Backend("paced", false), bytes_a_second(rate), memory(room) {
    kernels.push_back(std::make_unique<PacedCopy>());
  }

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override {
    if (used + bytes > memory) throw OutOfMemory(name, bytes);
    used += bytes;
    return {new Buffer(nullptr, bytes), [this](Buffer* buffer) {
              used -= buffer->bytes;
              delete buffer;
            }};
  }
  std::shared_ptr<Buffer> upload(const void*, std::size_t bytes) override {
    return allocate(bytes);
  }
  bool may_wait() const override { return false; }  // So nothing is checked.
  void launch(const Step& step, const Arguments& arguments) override {
    read += step.seconds;
    operands.insert({arguments[0].buffer, arguments[1].buffer});
  }
  double time(const std::function<void()>& enqueue) override {
    read_beforehand = read;
    read = 0, operands = {};
    enqueue();
    return read / bytes_a_second;
  }

  Info info() const override { std::abort(); }
  std::shared_ptr<Buffer> adopt(void*, std::size_t, std::size_t, std::shared_ptr<void>) override {
    std::abort();
  }
  std::pair<void*, std::size_t> share(Buffer&) override { std::abort(); }
  void wait(const Buffer&) override { std::abort(); }
  void download(const Buffer&, void*) override { std::abort(); }
  void synchronize() override { std::abort(); }

  const double bytes_a_second;
  const std::size_t memory;
  std::size_t used = 0;
  double read = 0, read_beforehand = 0;
  std::set<const Buffer*> operands;
};

constexpr std::size_t kMegabyte = 1 << 20;

void check(double rate, std::size_t memory, std::size_t input, std::size_t flushed,
           std::size_t copies) {
  PacedGpu gpu(rate, memory * kMegabyte);
  const Copy op({std::int64_t(input * kMegabyte / sizeof(float))}, DType::float32, DType::float32);
  const CacheFlush flush(gpu);
  Trial trial(gpu, op);
  trial.rotate_past(flush);
  gpu.read = 0;
  const double seconds = trial.time(trial.compile(rank(gpu, op).at(0)), 1e-9, 1);
  require(std::abs(seconds * rate / (input * kMegabyte) - 1) < 1e-9, "the flush was timed");
  require(gpu.read_beforehand == flushed * kMegabyte, gpu.read_beforehand, " bytes were flushed");
  require(gpu.operands.size() == 2 * copies, gpu.operands.size(), " buffers were used");
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using mtlconv::test::check;
  check(3e12, 4096, /*input=*/1, /*flushed=*/256, /*copies=*/48);  // One for each run.
  check(3e12, 4096, 16, 256, 8);
  check(60e9, 4096, 4, 64, 8);  // A slower GPU has a smaller cache,
  check(1e9, 4096, 4, 1, 1);    // and an emulated one has no time for more.
  check(3e12, 128, 4, 64, 4);   // Memory runs out.
}
