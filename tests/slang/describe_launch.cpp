// All that a host needs to run the pointer-free kernels, from the library's own code. It reads a
// convolution and its weights as numbers, and prints a line of JSON for each variant that can run
// it.
#include <cstring>
#include <iostream>

#include "gpu/idle_driver.h"
#include "gpu/shader.h"
#include "ops/convolution.h"
#include "runtime/planner.h"

using namespace mtlconv;
using namespace mtlconv::gpu;

namespace {

// Through a string, since a stream does not read "inf".
float read_number() {
  std::string word;
  std::cin >> word;
  return std::strtof(word.c_str(), nullptr);
}

int read_int() { return int(read_number()); }

std::vector<float> read_list() {
  std::vector<float> values(read_int());
  for (float& value : values) value = read_number();
  return values;
}

Convolution read_problem() {
  Convolution conv;
  Filter& filter = conv.filter;
  conv.batch = read_int();
  std::cin >> conv.in_height >> conv.in_width >> filter.in_channels;
  std::cin >> conv.out_height >> conv.out_width >> filter.out_channels;
  std::cin >> filter.rows.size >> filter.rows.stride >> filter.rows.dilation >> conv.pad_top;
  std::cin >> filter.columns.size >> filter.columns.stride >> filter.columns.dilation;
  std::cin >> conv.pad_left >> filter.groups >> filter.transposed;
  conv.dtype = DType(read_int());
  filter.padding_mode = PaddingMode(read_int());
  filter.low = read_number();
  filter.high = read_number();
  return conv;
}

void print_bytes(const char* name, const void* data, std::size_t size) {
  std::printf(", \"%s\": \"", name);
  for (std::size_t i = 0; i < size; ++i) {
    std::printf("%02x", static_cast<const unsigned char*>(data)[i]);
  }
  std::printf("\"");
}

}  // namespace

int main() {
  Convolution conv = read_problem();
  conv.has_residual = read_int();
  const Constants weights = {read_list(), read_list(), read_list()};
  conv.filter.has_slopes = !weights[kSlopes].empty();

  GpuBackend backend = test::idle_gpu();
  for (Choice choice : rank(backend, conv)) {
    const auto& kernel = static_cast<const Shader&>(*choice.kernel);
    if (std::strcmp(kernel.family, "dense_direct") != 0 || choice.threads != 64) continue;
    choice.threads = GROUP_SIZE;
    const Step step =
        kernel.program(conv, choice, kernel.pack(conv, weights, choice, backend)).steps().at(0);
    const Buffer &taps = *step.bindings[1].constant, &bias = *step.bindings[2].constant;
    std::printf("{\"name\": \"%s\", \"groups\": %u", kernel.entry(conv).c_str(), step.groups);
    print_bytes("params", step.params.data(), step.params.size());
    print_bytes("weights", taps.host, taps.bytes);
    print_bytes("bias", bias.host, bias.bytes);
    std::printf("}\n");
  }
}
