// Winograd's F(4x4, 3x3) in one launch, whose points and products never leave the threadgroup. It
// takes TILES tiles to OUTPUTS channels, DEPTH input channels at a time. In the product a thread
// has one point, WIDTH outputs and one of SPLITS parts of the depth, 4 channels a step. So each
// weight has a single reader, and goes straight to its registers, AHEAD steps early.
#include "dense/winograd_fused.h"
#include "dense/winograd_points.h"
#include "dense/winograd_sums.h"

// Of 4 input channels, for each of a thread's outputs.
template <uint THREADS, typename V, int WIDTH>
METAL_FUNC void read_weights(thread V (&values)[WIDTH], Source<float> weights, uint step) {
  UNROLL for (uint c = 0; c < WIDTH; ++c) values[c] =
      read4(weights, (step * WIDTH + c) * THREADS * 4);
}

// The tiles' points for those channels are PITCH slots apart.
template <uint PITCH, typename V, int TILES, int WIDTH>
METAL_FUNC void add_products(thread float (&sums)[TILES][WIDTH], thread const V (&weights)[WIDTH],
                             Shared points) {
  UNROLL for (uint t = 0; t < TILES; ++t) {
    const float4 inputs = read_slot(points, t * PITCH);
    UNROLL for (int k = 0; k < 4; ++k) {
      UNROLL for (int c = 0; c < WIDTH; ++c) sums[t][c] = fma(inputs[k], weights[c][k], sums[t][c]);
    }
  }
}

template <int TILES, int OUTPUTS, int WIDTH, int SPLITS, int DEPTH, int AHEAD, bool PLANES,
          typename T>
METAL_FUNC void convolve(Source<T> x, Source<float> taps, Source<float> bias, Source<T> residual,
                         Sink<T> y, Source<float> weights, CONSTANT(WinogradParams) p, Position at,
                         Shared shared) {
  constexpr uint LANES = OUTPUTS / WIDTH, STEPS = DEPTH / 4 / SPLITS;
  constexpr uint THREADS = FUSED_THREADS(WIDTH, OUTPUTS, SPLITS);
  constexpr uint POINT_SLOTS = FUSED_POINT_SLOTS(TILES, SPLITS, DEPTH);
  constexpr uint PRODUCT_SLOTS = FUSED_PRODUCT_SLOTS(TILES, OUTPUTS);
  constexpr uint TOGETHER = SAVES_CODE ? AHEAD : STEPS;
  static_assert(TILES * DEPTH <= THREADS && STEPS % AHEAD == 0, "no thread has a remainder");
  const Division across = divide(at.group, p.column_blocks);
  const Division down = divide(across.quotient, p.tile_blocks);
  const uint first_output = across.remainder * OUTPUTS, first_tile = down.remainder * TILES;
  const uint group = down.quotient;

  const uint split = at.tid / LANES % SPLITS, point = at.tid / LANES / SPLITS;
  weights = advance(
      weights, (group * p.column_blocks.value + across.remainder) * p.block_weights + at.tid * 4);
  float4 held[AHEAD][WIDTH];
  UNROLL for (uint step = 0; step < AHEAD; ++step) read_weights<THREADS>(held[step], weights, step);

  const Share input = share_of<4>(min(first_tile + at.tid / DEPTH, p.tiles.value - 1), group,
                                  at.tid % DEPTH, p, PLANES);
  Patch<6> patch;
  start(patch, input, p.conv);
  float sums[TILES][WIDTH] = {};
  await_inputs();

  ROLLED for (uint first = 0; first < p.conv.group_inputs; first += DEPTH) {
    const bool is_last = first + DEPTH >= p.conv.group_inputs;
    if (at.tid < TILES * DEPTH) {
      float rows[6][6];
      read_patch(rows, x, patch, first + input.channel, p.conv);
      write_points(rows, shared, at.tid, POINT_SLOTS * 4);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const uint end = min(first + DEPTH, p.conv.group_inputs);
    uint turn = 0;
    ROLLED do {
      UNROLL for (uint step = 0; step < TOGETHER; ++step) {
        const uint slot = point * POINT_SLOTS + (turn + step) * SPLITS + split;
        add_products<DEPTH / 4>(sums, held[step % AHEAD], advance(shared, slot));
        if (turn + step + AHEAD < STEPS || !is_last) {
          read_weights<THREADS>(held[step % AHEAD], weights, step + AHEAD);
        }
      }
      weights = advance(weights, TOGETHER * WIDTH * THREADS * 4);
      turn += TOGETHER;
    }
    while (SAVES_CODE && first + turn * 4 * SPLITS < end);
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  const Shared products = advance(shared, at.tid / LANES * PRODUCT_SLOTS);
  UNROLL for (uint t = 0; t < TILES; ++t) {
    UNROLL for (uint c = 0; c < WIDTH; ++c) {
      write(products, t * OUTPUTS + at.tid % LANES * WIDTH + c, sums[t][c]);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  ROLLED for (uint index = at.tid; index < TILES * OUTPUTS; index += THREADS) {
    const uint tile = first_tile + index / OUTPUTS, channel = first_output + index % OUTPUTS;
    if (tile >= p.tiles.value || channel >= p.conv.group_outputs.value) continue;
    const float shift = read(bias, group * p.conv.group_outputs.value + channel);
    float columns[6][6];
    UNROLL for (uint i = 0; i < 36; ++i) {
      float sum = read_float(shared, i * SPLITS * PRODUCT_SLOTS * 4 + index);
      UNROLL for (uint part = 1; part < SPLITS; ++part) {
        sum += read_float(shared, (i * SPLITS + part) * PRODUCT_SLOTS * 4 + index);
      }
      columns[i % 6][i / 6] = sum;
    }
    finish_tile<4, SAVES_CODE ? 1 : 4>(columns, shift, x, taps,
                                       epilogue_of(bias, residual, y, p.epilogue),
                                       share_of<4>(tile, group, channel, p, PLANES), p.conv);
  }
}

#define FUSED(name, T, TILES, OUTPUTS, WIDTH, SPLITS, DEPTH, ...)   \
  SHARED_KERNEL(name, WINOGRAD_FUSED_BUFFERS, T, T, WinogradParams, \
                FUSED_THREADS(WIDTH, OUTPUTS, SPLITS),              \
                FUSED_SLOTS(TILES, OUTPUTS, SPLITS, DEPTH),         \
                convolve<TILES, OUTPUTS, WIDTH, SPLITS, DEPTH, __VA_ARGS__>)
#define FUSED_float(name, ...) FUSED(name##_f32, float, __VA_ARGS__)
#define FUSED_half(name, ...) FUSED(name##_f16, half, __VA_ARGS__)
#define INSTANTIATE(name, platforms, T, ...) ON_##platforms(FUSED_##T(name, __VA_ARGS__, false))
#define INSTANTIATE_VOLUME(name, platforms, T, ...) ON_##platforms(FUSED_##T(name, __VA_ARGS__, true))
WINOGRAD_FUSED_VARIANTS(INSTANTIATE)
WINOGRAD_FUSED_VOLUME_VARIANTS(INSTANTIATE_VOLUME)
