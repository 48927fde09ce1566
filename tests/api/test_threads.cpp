// Eight threads from a cold start, on shared and separate layers, against the same work in series.
#include <atomic>
#include <thread>

#include "checks.h"

namespace mtlconv::test {
namespace {

constexpr int kThreads = 8;

Layer make_layer(Op op, unsigned seed) {
  Random random(seed);
  const Shape shape = op == Op::depthwise ? Shape{3, 3, 8} : Shape{8, 3, 3, 8};
  Options options;
  options.padding = Padding::same();
  options.activation = Activation::Kind::tanh;
  return Layer(op, {random_floats(shape, random).data(), shape}, {}, options);
}

// There are more shapes than a layer remembers, so that plans are dropped while they run.
Floats work(const std::vector<Layer>& shared, int thread, const Device& device) {
  Random random(thread);
  const Layer own = make_layer(Op(thread % 3), thread);
  Floats results;
  for (int call = 0; call < 24; ++call) {
    const Shape shape = {random.between(1, 9), random.between(1, 9), 8};
    const Floats x = random_floats(shape, random);
    Tensor y = own(to_device({x.data(), shape}, DType(call % 2), device));
    for (const Layer& layer : shared) y = layer(y, &y);
    if (call % 8 == 0) set_num_threads(1 + (thread + call) % 3);
    // Nothing runs at this shape, since tuning may change the rounding.
    if (call == 5 && thread < 3) shared[0].tune({1, 10, 8}, {}, device);
    const Floats values = floats_of(y);
    results.insert(results.end(), values.begin(), values.end());
  }
  return results;
}

void test_threads(const Device& device) {
  const std::vector<Layer> shared = {make_layer(Op::depthwise, 1), make_layer(Op::conv2d, 2),
                                     make_layer(Op::conv_transpose2d, 3)};
  std::vector<Floats> results(kThreads);
  std::vector<std::thread> threads;
  std::atomic<int> waiting = kThreads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      for (--waiting; waiting > 0;) std::this_thread::yield();
      results[i] = work(shared, i, device);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; i < kThreads; ++i) {
    require(results[i] == work(shared, i, device), "thread ", i, " differs on ", device.name());
  }
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  for (const mtlconv::Device& device : mtlconv::test::test_devices()) {
    mtlconv::test::test_threads(device);
  }
}
