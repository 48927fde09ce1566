// Depthwise convolution of grey and RGB pictures, with a centred window, on a register tile.
#include "depthwise/channels.h"
#include "depthwise/depthwise_picture.h"
#include "depthwise/runs.h"

// A thread makes ROWS rows of WIDTH vectors.
template <int CHANNELS, int MULTIPLIER, int TAPS, int ROWS, int WIDTH, typename T>
METAL_FUNC void depthwise(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                          Sink<T> y, CONSTANT(DepthwisePictureParams) p, Position at) {
  typedef typename Forms<float4, T>::Held Held;
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  constexpr int REACH = TAPS / 2 * CHANNELS;  // In values, to each side.
  constexpr int SIDE = (REACH + 3) / 4;       // In vectors.
  constexpr int OWN = WIDTH / MULTIPLIER, VECTORS = 2 * SIDE + OWN;
  constexpr int OUTPUTS = CHANNELS * MULTIPLIER, TAP_VECTORS = (OUTPUTS + 3) / 4;

  const Pixel tile = tile_at(thread_number(at), conv);
  if (tile.image >= conv.batch) return;
  uint channels[WIDTH];
  float4 sums[ROWS][WIDTH];
  UNROLL for (int i = 0; i < WIDTH; ++i) {
    channels[i] = uint(tile.column * WIDTH + i) % OUTPUTS * 4;
    const float4 start = read4(bias, channels[i]);
    UNROLL for (int r = 0; r < ROWS; ++r) sums[r][i] = start;
  }
  float4 taps[TAPS * TAPS][TAP_VECTORS];
  UNROLL for (int tap = 0; tap < (PRELOADS_WEIGHTS ? TAPS * TAPS : 0); ++tap) {
    UNROLL for (int i = 0; i < TAP_VECTORS; ++i) {
      taps[tap][i] = read4(advance(weights, channels[i]), uint(tap) * TAP_PITCH);
    }
  }
  await_inputs();

  UNROLL for (int step = 0; step < ROWS + TAPS - 1; ++step) {
    UNROLL for (int kx = 0; kx < (PRELOADS_WEIGHTS || step >= TAPS ? 0 : TAPS); ++kx) {
      const int tap = step * TAPS + kx;
      UNROLL for (int i = 0; i < TAP_VECTORS; ++i) {
        taps[tap][i] = read4(advance(weights, channels[i]), uint(tap) * TAP_PITCH);
      }
    }
    const int row = tile.row * ROWS - conv.rows.pad + step;
    const Source<T> line = displace(
        x, int(input_offset(conv, tile.image, row, 0) + uint(tile.column * OWN - SIDE) * 4));
    uint offsets[VECTORS];
    bool present[VECTORS];
    UNROLL for (int i = 0; i < VECTORS; ++i) {
      offsets[i] = uint(i) * 4;
      // A row is whole tiles, so the vectors of one tile are present together.
      const int neighbour = (i - SIDE + SIDE * OWN) / OWN - SIDE;
      present[i] =
          inside(row, conv.rows.inputs) &&
          (neighbour == 0 || inside(tile.column + neighbour, int(conv.columns.tiles.value)));
    }
    float4 inputs[VECTORS];
    read_together(inputs, line, offsets, present);
    UNROLL for (int r = 0; r < ROWS; ++r) {
      if (!inside(step - r, TAPS)) continue;
      UNROLL for (int kx = 0; kx < TAPS; ++kx) {
        const int first = (4 * SIDE - REACH + kx * CHANNELS) * MULTIPLIER;
        UNROLL for (int i = 0; i < WIDTH; ++i) {
          sums[r][i] =
              fma(spread<MULTIPLIER, 4 * VECTORS>(inputs, uint(first + 4 * i)),
                  spread<1, OUTPUTS>(taps[(step - r) * TAPS + kx], uint(4 * i)), sums[r][i]);
        }
      }
    }
  }

  const uint first =
      output_offset(conv, tile.image, tile.row * ROWS, 0) + uint(tile.column * WIDTH) * 4;
  const int rows = conv.rows.outputs - tile.row * ROWS;
  const uint row_step = output_offset(conv, 0, 1, 0);
  if (epilogue.p.has_extras != 0) {
    UNROLL for (int r = 0; r < ROWS; ++r) {
      add_extras<false>(epilogue, first + uint(min(r, rows - 1)) * row_step, 4, WIDTH, channels,
                        sums[r]);
    }
  }
  UNROLL for (int r = 0; r < ROWS; ++r) {
    Held results[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; ++i) results[i] = finished(epilogue, sums[r][i]);
    if (r == 0 || r < rows) write_run(y, first + uint(r) * row_step, results);
  }
}

#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, DepthwisePictureParams, depthwise<__VA_ARGS__>))
DEPTHWISE_PICTURE_VARIANTS(INSTANTIATE)
