// All that a host needs to run the pointer-free kernels, from the library's own code. It reads a
// problem and its weights as numbers, and prints a line of JSON for each variant that can run it.
#include <cstring>
#include <iostream>

#include "gpu/convolution/planner.h"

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
  const bool has_residual = read_int();
  const detail::Weights weights = {read_list(), read_list(), read_list()};
  conv.filter.has_slopes = !weights.slopes.empty();

  for (const auto& kernel : all_kernels()) {
    if (std::strcmp(kernel->family, "dense_direct") != 0 || !kernel->supports(conv)) continue;
    Launch launch = launch_of(conv, *kernel, GROUP_SIZE, 1);
    set_residual(launch.params, has_residual);
    const Packing packing = kernel->packing(conv);
    const std::vector<float> taps = pack_taps(packing, conv, weights.taps);
    const std::vector<float> channels = pack_channels(packing, weights);

    std::printf("{\"name\": \"%s\", \"groups\": %u", entry_point(kernel->name, conv.dtype).c_str(),
                unsigned(launch.groups));
    print_bytes("params", &launch.params, sizeof(launch.params));
    print_bytes("weights", taps.data(), taps.size() * sizeof(float));
    print_bytes("channels", channels.data(), channels.size() * sizeof(float));
    std::printf("}\n");
  }
}
