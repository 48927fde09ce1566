// What the Python tests cannot reach: any op, any device, the offer, and fork.
#include <sys/wait.h>

#include <filesystem>
#include <thread>

#include "gpu/absent_driver.h"
#include "gpu/backend.h"
#include "ops/copy.h"
#include "runtime/tuning_cache.h"
#include "support.h"

namespace mtlconv::test {
namespace {

Backend& host() { return *cpu::backend(); }

Choice timed(Choice choice, double seconds) { return choice.seconds = seconds, choice; }

void test_any_op_is_kept_apart_from_its_slices() {
  Copy op({100}, DType::float32, DType::float16);
  const Choices choices = rank(host(), op);
  require(!recall_tuning(host(), op, choices), "it was never tuned");
  keep_tuning(host(), op, timed(choices[0], 0.1));
  require(recall_tuning(host(), op, choices).value().seconds == 0.1, "its time changed");
  op.output_slice.after = 1;
  require(!recall_tuning(host(), op, choices), "a slice took the dense op's tuning");
}

void test_only_a_choice_on_offer_comes_back() {
  const Convolution conv;
  const Choices choices = rank(host(), conv);
  keep_tuning(host(), conv, choices.back());
  require(recall_tuning(host(), conv, choices).value().launches_as(choices.back()), "another came");
  require(!recall_tuning(host(), conv, {choices.begin(), choices.end() - 1}), "it is not offered");
  for (int Choice::* setting : {&Choice::threads, &Choice::splits, &Choice::packing}) {
    Choice other = choices.back();
    other.*setting += 1;
    require(!recall_tuning(host(), conv, {other}), "its settings are not offered");
  }
}

gpu::GpuBackend described(const char* model, int cores) {
  struct Described final : gpu::AbsentDriver {
    using AbsentDriver::AbsentDriver;
    Info info() const override { return {{"model", limits().model}}; }
  };
  gpu::Limits limits;
  limits.model = model, limits.cores = cores, limits.max_threads = 256;
  return {"gpu", std::make_unique<Described>(limits)};
}

void test_only_the_same_device_has_it() {
  const Convolution conv;
  auto tuned = described("a", 8);
  keep_tuning(tuned, conv, rank(tuned, conv).at(0));
  const auto has_it = [&](gpu::GpuBackend gpu) {
    return recall_tuning(gpu, conv, rank(gpu, conv)).has_value();
  };
  set_num_threads(get_num_threads() + 1);
  require(has_it(described("a", 8)), "the same GPU lost it");
  require(!has_it(described("b", 8)) && !has_it(described("a", 10)), "another GPU has it");
}

void test_a_child_is_forked_while_another_thread_writes() {
  const Copy op({7}, DType::float32, DType::float32);
  const Choices choices = rank(host(), op);
  keep_tuning(host(), op, choices[0]);
  std::atomic<bool> done = false;
  std::thread writer([&] {
    for (; !done; std::this_thread::yield()) keep_tuning(host(), op, choices[0]);
  });
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      require(!gpu::forked(), "a GPU that was only described keeps the child from the real ones");
      std::_Exit(!recall_tuning(host(), op, choices));
    }
    int status = 1;
    require(waitpid(child, &status, 0) == child && status == 0, "a child ended with ", status);
  }
  done = true;
  writer.join();
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using namespace mtlconv::test;
  std::string folder = std::filesystem::temp_directory_path() / "mtlconv-XXXXXX";
  require(mkdtemp(folder.data()), "no folder");
  setenv("MTLCONV_CACHE_DIR", folder.c_str(), 1);
  test_any_op_is_kept_apart_from_its_slices();
  test_only_a_choice_on_offer_comes_back();
  test_only_the_same_device_has_it();
  test_a_child_is_forked_while_another_thread_writes();
  std::filesystem::remove_all(folder);
}
