// Programs are joined, printed and replayed.
#include "checks.h"
#include "gpu/idle_driver.h"
#include "ops/convolution.h"
#include "ops/copy.h"

namespace mtlconv::test {
namespace {

Program step_of(const char* name, std::vector<Binding> bindings, int scratch = 0) {
  auto pipeline = std::make_shared<Pipeline>();
  pipeline->name = name;
  Program program;
  while (scratch--) program.add_scratch(16);
  program.add({pipeline, std::move(bindings)});
  return program;
}

void test_joining_rebinds_operands_and_keeps_scratch_apart() {
  const Binding own = {Binding::Kind::scratch};
  Program all;
  const Binding between = all.add_scratch(64);
  all.append(step_of("a", {Binding::input(0) + 4, own, Binding::output()}, 1),
             {Binding::input(1) + 8}, between);
  all.append(step_of("b", {Binding::input(0), own, Binding::output()}, 1), {between},
             Binding::output());
  all.append(step_of("c", {{}, Binding::output() + 2}), {}, Binding::output());
  require(join(all) ==
              "a 1x1: input1+12 scratch1 scratch\n"
              "b 1x1: scratch scratch2 output\n"
              "c 1x1: nothing output+2\n",
          all);
  require(all.scratch() == std::vector<std::size_t>{64, 16, 16}, "the scratch");
  // Only the first write may forget a failure behind the output's old values.
  require(!all.steps()[1].continues && all.steps()[2].continues, "which steps continue");
}

void test_a_step_keeps_to_an_applications_buffers() {
  require_error<std::logic_error>("over 6 buffers",
                                  [] { step_of("wide", std::vector<Binding>(7)); });
}

void test_a_joined_program_replays_on_any_buffers() {
  Backend& backend = *cpu::backend();
  Program all;
  const Binding halves = all.add_scratch(2);
  all.append(plan(backend, backend, Copy({1}, DType::float32, DType::float16), "test"),
             {Binding::input(0)}, halves);
  all.append(plan(backend, backend, Copy({1}, DType::float16, DType::float32), "test"), {halves},
             Binding::output());
  for (float value : {2049.f, 4097.f}) {
    float result = NAN;
    Buffer x(&value, 4), y(&result, 4);
    backend.encode(all, {&x}, y);
    require(result == value - 1, value, " became ", result);
  }
}

void test_a_split_reduction_declares_its_scratch() {
  auto backend = idle_gpu();
  Convolution conv;
  conv.filter.in_channels = 4096;
  conv.filter.out_channels = 5;
  const Choices choices = rank(backend, conv);
  const Choice choice =
      *std::find_if(choices.begin(), choices.end(), [](Choice c) { return c.splits == 4; });
  const Program program =
      compile(backend, backend, conv, choice,
              choice.kernel->pack(conv, conv.random_constants(), choice, backend));
  require(program.scratch() == std::vector<std::size_t>{4 * 5 * sizeof(float)}, program);
  require(program.steps().back().pipeline->name == "sum_splits_f32", program);
}

void test_a_vast_op_has_a_plan_that_cannot_run() {
  auto backend = idle_gpu();
  const Copy vast({Index{1} << 56}, {}, {});
  const Program program = compile(backend, backend, vast, rank(backend, vast).at(0), nullptr);
  const auto buffer = backend.allocate(16);
  require_error<std::bad_alloc>("bytes", [&] { backend.encode(program, {buffer.get()}, *buffer); });
}

}  // namespace
}  // namespace mtlconv::test

int main() {
  using namespace mtlconv::test;
  test_joining_rebinds_operands_and_keeps_scratch_apart();
  test_a_step_keeps_to_an_applications_buffers();
  test_a_joined_program_replays_on_any_buffers();
  test_a_split_reduction_declares_its_scratch();
  test_a_vast_op_has_a_plan_that_cannot_run();
}
