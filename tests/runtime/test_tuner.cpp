// The tuner's choice, on a device that computes on the CPU and whose clock is scripted.
#include "checks.h"
#include "runtime/tuner.h"

namespace mtlconv::test {
namespace {

using namespace detail;

struct Script {
  const char* name;
  double seconds;
  bool wrong = false;
};

class ScriptedDevice final : public Backend {
 public:
  explicit ScriptedDevice(std::vector<Script> scripts)
      : Backend("scripted"), scripts_(std::move(scripts)) {}

  // Once every kernel has been timed, the clock reads this many times higher.
  double later_slowdown = 1;

  std::vector<Candidate> candidates(const Convolution&) override {
    std::vector<Candidate> all;
    for (const Script& script : scripts_) {
      all.push_back({script.name, int(all.size()), 0, 0, 1, 1e-3});
    }
    return all;
  }

  std::shared_ptr<const PackedWeights> pack(const Convolution& conv, const Weights& weights,
                                            const Candidate&) override {
    return cpu_.pack(conv, weights, cpu_.candidates(conv).front());
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv, const Candidate& candidate,
                                            std::shared_ptr<const PackedWeights> packed) override {
    return std::make_shared<Kernel>(
        scripts_[candidate.id], elapsed_,
        cpu_.prepare(conv, cpu_.candidates(conv).front(), std::move(packed)));
  }

  double time(const std::function<void()>& enqueue) override {
    elapsed_ = 0;
    enqueue();
    return elapsed_ * (readings_++ < scripts_.size() ? 1 : later_slowdown);
  }

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override { return cpu_.allocate(bytes); }
  std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes) override {
    return cpu_.upload(data, bytes);
  }
  void download(const Buffer& buffer, void* to) override { cpu_.download(buffer, to); }
  void wait(const Buffer&) override {}
  void synchronize() override {}

  // The tuner needs none of these.
  Info info() const override { std::abort(); }
  std::vector<std::string> kernels() const override { std::abort(); }
  std::shared_ptr<Buffer> adopt(void*, std::size_t, std::size_t, std::shared_ptr<void>) override {
    std::abort();
  }
  Tensor::Location share(Buffer&) override { std::abort(); }
  void convert(const Conversion&, const Buffer&, Buffer&) override { std::abort(); }

 private:
  struct Kernel final : Executable {
    Kernel(Script its_script, double& clock, std::shared_ptr<const Executable> on_cpu)
        : script(its_script), elapsed(clock), real(std::move(on_cpu)) {}
    void run(const Buffer& x, const Buffer* residual, Buffer& y) const override {
      real->run(x, residual, y);
      if (script.wrong) static_cast<float*>(y.host)[y.bytes / sizeof(float) - 1] += 1;
      elapsed += script.seconds;
    }
    Script script;
    double& elapsed;
    std::shared_ptr<const Executable> real;
  };

  Backend& cpu_ = *cpu::backend();
  std::vector<Script> scripts_;
  double elapsed_ = 0;
  std::size_t readings_ = 0;
};

std::string winner(std::vector<Script> scripts, double later_slowdown = 1) {
  ScriptedDevice device(std::move(scripts));
  device.later_slowdown = later_slowdown;
  Convolution conv;
  conv.batch = 3;
  const auto best = fastest_candidate(device, conv, device.candidates(conv));
  return best ? std::string(best->kernel) : "none";
}

void test_the_fastest_wins() {
  require(winner({{"a", 3e-3}, {"b", 1e-3}, {"c", 2e-3}}) == "b", "the fastest lost");
}

void test_a_slow_spell_does_not_favour_a_kernel_timed_before_it() {
  const auto best = winner({{"a", 2e-3}, {"b", 1e-3}, {"c", 3e-3}, {"d", 4e-3}, {"e", 5e-3}}, 10);
  require(best == "b", best, " won");
}

void test_a_kernel_that_disagrees_is_discarded() {
  require(winner({{"a", 3e-3}, {"b", 1e-3, true}, {"c", 2e-3}}) == "c", "the runner-up lost");
  require(winner({{"a", 1e-3, true}, {"b", 2e-3, true}}) == "none", "a wrong kernel won");
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using namespace mtlconv::test;
  test_the_fastest_wins();
  test_a_slow_spell_does_not_favour_a_kernel_timed_before_it();
  test_a_kernel_that_disagrees_is_discarded();
}
