// Every Copy kernel of every device.
#include "base/elements.h"
#include "ops/draws.h"
#include "ops/every_kernel.h"

using namespace mtlconv;
using namespace mtlconv::test;

namespace {

// Axes that fill several tiles or boxes, or that whole vectors fit.
Copy draw_permutation(Random& random) {
  for (;;) {
    Shape shape(random.between(2, random.one_in(3) ? 5 : 3));
    for (auto& size : shape) size = random.among({2, 3, 4, 8, 12, 33, 64, 68, 131, 260, 1500});
    if (element_count(shape) > 20000) continue;
    Permutation order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int i = int(order.size()) - 1; i > 0; --i)
      std::swap(order[i], order[random.between(0, i)]);
    const DType given = draw_dtype(random);
    return Copy(shape, given, draw_dtype(random), order);
  }
}

// Tiling, and padding with any step, which may miss the input altogether.
Copy draw_padding(Random& random) {
  for (;;) {
    Copy op = draw_copy(random);
    op.mode = PaddingMode(random.between(0, 4)), op.fill = 0.1f;
    for (Copy::Axis& axis : op.axes) {
      const int extent = int(op.from[axis.source]);
      if (random.one_in(2)) continue;
      axis = {axis.source, extent * random.between(1, 3)};
      if (random.one_in(2)) continue;
      axis.start = random.between(-2 * extent, 2 * extent), axis.step = random.between(-3, 3);
    }
    if (op.largest() < 20000) return op;
  }
}

Copy draw(Random& random) {
  Copy op = random.one_in(2)   ? draw_copy(random)
            : random.one_in(2) ? draw_permutation(random)
                               : draw_padding(random);
  if (random.one_in(3)) op.input_slices[0] = draw_slice(random);
  if (random.one_in(3)) op.output_slice = draw_slice(random);
  return op;
}

// Every float16, and float32 values of every exponent, among which are subnormals and NaN.
void test_every_value_is_kept(Backend& backend, DType dtype) {
  constexpr int kSide = 256, kCount = kSide * kSide;
  std::vector<std::uint16_t> x(kCount * size_of(dtype) / 2), y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::uint16_t(i * kCount / x.size());
  if (dtype == DType::float32) {
    for (int i = 0; i < kCount; i += 2) x[2 * i] = 0;  // Infinities and zeros too.
  }
  const auto input = backend.upload(x.data(), 2 * x.size());
  for (const int first : {0, 1}) {
    const Copy op({kSide, kSide}, dtype, dtype, {first, 1 - first});
    for (const Choice& choice : rank(backend, op)) {
      std::fill(y.begin(), y.end(), 0x1234);
      const auto output = backend.upload(y.data(), 2 * y.size());
      backend.encode(compile(backend, backend, op, choice, nullptr), {input.get()}, *output);
      backend.download(*output, y.data());
      for (int i = 0; i < kCount; ++i) {
        const float given = element(x.data(), dtype, first ? i % kSide * kSide + i / kSide : i);
        const float got = element(y.data(), dtype, i);
        require(std::isnan(given) ? std::isnan(got) : bit_cast<int>(given) == bit_cast<int>(got),
                choice.kernel->name, " on ", backend.name, " made ", got, " of ", given);
      }
    }
  }
}

void test_only_a_padded_item_is_limited_in_size() {
  Copy op({4, 1 << 15, 1 << 15}, DType::float16, DType::float16);
  op.axes[1].size += 1;
  op.validate();
  op.axes[0].size += 1;
  require_error("under 2^31 elements", [&] { op.validate(); });
}

}  // namespace

int main(int argc, char** argv) {
  for (const Device& device : test_devices()) {
    for (const DType dtype : {DType::float32, DType::float16}) {
      test_every_value_is_kept(Access::backend(device), dtype);
    }
  }
  test_only_a_padded_item_is_limited_in_size();
  const int count = argc > 1 ? std::stoi(argv[1]) : 150;
  require(check_every_kernel<Copy>(count, draw).empty(), "a kernel never ran");
}
