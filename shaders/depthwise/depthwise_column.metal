// Depthwise convolution by a thread that keeps all its taps in registers and walks down a strip of
// COLUMNS outputs. Each input row is loaded once and added to every output row that is still open,
// so the loop is short, and almost all multiplications. A strip may run on into the next images, so
// that the work can be cut into any number of equal parts.
#include "depthwise/channels.h"
#include "depthwise/depthwise_column.h"
#include "depthwise/runs.h"

// A strip's columns are pixels, or with CHANNELS the vectors of a picture's run.
template <typename V, int TAPS, int STRIDE, int COLUMNS, int CHANNELS, int MULTIPLIER>
struct Strip {
  enum {
    REACH = TAPS / 2 * CHANNELS,  // In values, to each side.
    SIDE = (REACH + 3) / 4,       // In vectors.
    SPAN = CHANNELS > 0 ? 2 * SIDE + COLUMNS / MULTIPLIER : (COLUMNS - 1) * STRIDE + TAPS,
    OUTPUTS = CHANNELS > 0 ? CHANNELS* MULTIPLIER : 1,
    // After this many values the weights repeat, in whole pairs if they are float16.
    PERIOD = OUTPUTS * (CHANNELS > 0 && sizeof(V) < sizeof(float4) ? 2 : 1),
    TAP_VECTORS = (PERIOD + 3) / 4
  };
};

template <typename V, int TAPS, int STRIDE, int COLUMNS, int SPAN>
METAL_FUNC V add_tap(Strip<V, TAPS, STRIDE, COLUMNS, 0, 1>, V sum, thread const V (&inputs)[SPAN],
                     thread const V (&tap)[1], int c, int kx) {
  return fma(inputs[c * STRIDE + kx], tap[0], sum);
}

template <typename V, int TAPS, int STRIDE, int COLUMNS, int CHANNELS, int MULTIPLIER, int SPAN,
          int VECTORS>
METAL_FUNC V add_tap(Strip<V, TAPS, STRIDE, COLUMNS, CHANNELS, MULTIPLIER>, V sum,
                     thread const V (&inputs)[SPAN], thread const V (&tap)[VECTORS], int c,
                     int kx) {
  typedef Strip<V, TAPS, STRIDE, COLUMNS, CHANNELS, MULTIPLIER> Shape;
  const int first = (4 * Shape::SIDE - Shape::REACH + kx * CHANNELS) * MULTIPLIER + 4 * c;
  return fma(spread<MULTIPLIER, 4 * SPAN>(inputs, uint(first)),
             spread<1, Shape::PERIOD>(tap, uint(4 * c)), sum);
}

// One beat of the walk takes STRIDE input rows and opens an output row, which is finished OPEN - 1
// beats later. So an image ends with beats that open none.
struct Walk {
  uint corner;   // The offset of the strip's first input column, in the image's first row.
  uint columns;  // A bit for each input column: whether it is inside the image.
  uint hint;     // From there to the element that this thread prefetches.
  int beat;      // Within the image.
  int rows_left;
  uint opened;  // A bit for each beat so far, the latest lowest: whether it opened a row.
};

METAL_FUNC uint low_bits(int count, int most) { return (1u << min(max(count, 0), most)) - 1; }

// Values `pitch` apart, and zeros for those whose bit of `wanted` is clear.
template <typename T, typename V, int COUNT>
METAL_FUNC void read_spaced(thread V (&values)[COUNT], Source<T> first, uint pitch, uint wanted) {
  uint offsets[COUNT];
  bool present[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) {
    offsets[i] = uint(i) * pitch;
    present[i] = (wanted & (1u << i)) != 0;
  }
  if (!PREDICATES_LOADS) return read_together(values, first, offsets, present);
  UNROLL for (int i = 0; i < COUNT; ++i) {
    values[i] = read_vector<V>(first, 0, present[i]);
    first = advance(first, pitch);
  }
}

template <int OPEN, int STRIDE, typename T>
METAL_FUNC void prefetch_beat(Walk walk, int ahead, Source<T> x,
                              CONSTANT(DepthwiseColumnParams) p) {
  UNROLL for (int j = 0; j < STRIDE; ++j) {
    const int row = (walk.beat + ahead) * STRIDE + j - p.conv.rows.pad;
    const uint offset = walk.corner + uint(row) * p.row_inputs + walk.hint;
    if (walk.rows_left > ahead - OPEN + 1 && offset < p.x_extent) prefetch(x, offset);
  }
}

template <int OPEN, typename T, typename Held, int STRIDE, int SPAN>
METAL_FUNC void load_beat(thread Held (&inputs)[STRIDE][SPAN], thread Walk& walk, Source<T> x,
                          uint pitch, CONSTANT(DepthwiseColumnParams) p) {
  CONSTANT(Axis) rows = p.conv.rows;
  const bool opens = walk.beat < rows.outputs && walk.rows_left > 0;
  walk.rows_left -= int(opens);
  walk.opened = walk.opened * 2 + uint(opens);
  UNROLL for (int j = 0; j < STRIDE; ++j) {
    const int row = walk.beat * STRIDE + j - rows.pad;
    const bool wanted = walk.opened % (1u << OPEN) != 0 && inside(row, rows.inputs);
    read_spaced(inputs[j], displace(x, int(walk.corner + uint(row) * p.row_inputs)), pitch,
                wanted ? walk.columns : 0u);
  }
  const bool ends = walk.beat == p.last_beat;
  walk.corner += ends ? p.image_inputs : 0u;
  walk.beat = ends ? 0 : walk.beat + 1;
}

template <bool IS_RUN, typename T, typename V, int COLUMNS>
METAL_FUNC void write_results(Epilogue<T> e, uint first, uint pitch, int count,
                              thread const V (&values)[COLUMNS]) {
  typename Forms<V, T>::Held results[COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; ++c) results[c] = finished(e, values[c]);
  if (!IS_RUN) return write_spaced(e.y, first, pitch, count, results);
  if (count > 0) write_run(e.y, first, results);
}

// Unless it SKIPS the rows that are not open, a beat has no branch, so that the last one's stores
// and the next one's loads can go between its multiplications.
template <typename V, int TAPS, int STRIDE, int COLUMNS, bool SKIPS, int CHANNELS, int MULTIPLIER,
          typename T>
METAL_FUNC void depthwise(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                          Sink<T> y, CONSTANT(DepthwiseColumnParams) p, Position at) {
  typedef Strip<V, TAPS, STRIDE, COLUMNS, CHANNELS, MULTIPLIER> Shape;
  typedef typename Forms<V, T>::Wide Wide;
  typedef typename Forms<V, T>::Held Held;
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  constexpr int SPAN = Shape::SPAN, OPEN = (TAPS + STRIDE - 1) / STRIDE;
  static_assert(TAPS * TAPS <= LONGEST_HALF_RUN, "a sum is one run");
  const uint x_pitch = CHANNELS > 0 ? 4u : conv.x_pitch, y_pitch = CHANNELS > 0 ? 4u : conv.y_pitch;

  const Division block = divide(thread_number(at), p.blocks);
  const Division strip = divide(block.quotient, conv.columns.tiles);
  if (strip.quotient >= p.strips) return;
  const Channel channel = channel_of<Wide>(block.remainder, conv);
  const uint first_row = strip.quotient * p.strip_rows;
  const int out_column = int(strip.remainder) * COLUMNS, width = conv.columns.outputs - out_column;
  uint out = output_offset(conv, 0, int(first_row), out_column) + channel.output;

  uint channels[COLUMNS];
  V shifts[COLUMNS], sums[OPEN][COLUMNS], taps[TAPS * TAPS][Shape::TAP_VECTORS];
  Held held_taps[TAPS * TAPS][Shape::TAP_VECTORS];
  UNROLL for (int c = 0; c < COLUMNS; ++c) {
    channels[c] = CHANNELS > 0 ? uint(out_column + c) % uint(Shape::OUTPUTS) * 4 : channel.output;
    assign(shifts[c], read_vector<Wide>(bias, channels[c]));
    UNROLL for (int age = 0; age < OPEN; ++age) sums[age][c] = first_sum(shifts[c]);
  }
  UNROLL for (int i = 0; i < Shape::TAP_VECTORS; ++i) {
    const Source<T> first = channel_taps(weights, channels[i], conv);
    UNROLL for (int tap = 0; tap < TAPS * TAPS; ++tap) {
      held_taps[tap][i] = read_vector<Held>(first, uint(tap) * TAP_PITCH);
    }
  }

  // Beats in the padding above the image would leave the sums as they are.
  const Division start = divide(first_row, conv.rows.tiles);
  const int rows = int(min(p.strip_rows, p.rows - first_row));
  const int idle = max(p.idle_beats - int(start.remainder), 0), opened = min(idle, rows);
  const int left = out_column * STRIDE / MULTIPLIER - conv.columns.pad;
  Walk walk = {input_offset(conv, start.quotient, 0, left) + channel.input,
               low_bits(conv.columns.inputs - left, SPAN) & ~low_bits(-left, SPAN),
               (uint(conv.columns.pad) + block.remainder % uint(COLUMNS * STRIDE)) * x_pitch,
               int(start.remainder) + idle,
               rows - opened,
               low_bits(opened, OPEN) << (idle - opened)};
  await_inputs();

  if (LOADS_AHEAD) {
    ROLLED for (int ahead = 0; ahead <= p.ahead; ++ahead) {
      prefetch_beat<OPEN, STRIDE>(walk, ahead, x, p);
    }
  }
  // Only now must the weights have arrived.
  UNROLL for (int tap = 0; tap < TAPS * TAPS; ++tap) {
    UNROLL for (int i = 0; i < Shape::TAP_VECTORS; ++i) assign(taps[tap][i], held_taps[tap][i]);
  }
  Held held[STRIDE][SPAN];
  if (LOADS_AHEAD) load_beat<OPEN>(held, walk, x, x_pitch, p);
  bool is_finished = false;
  ROLLED do {
    if (!LOADS_AHEAD) load_beat<OPEN>(held, walk, x, x_pitch, p);
    const uint open_rows = walk.opened;
    V inputs[STRIDE][SPAN];
    UNROLL for (int j = 0; j < STRIDE; ++j) {
      UNROLL for (int i = 0; i < SPAN; ++i) assign(inputs[j][i], held[j][i]);
    }
    if (LOADS_AHEAD) {
      prefetch_beat<OPEN, STRIDE>(walk, p.ahead, x, p);
      load_beat<OPEN>(held, walk, x, x_pitch, p);
    }
    write_results<(CHANNELS > 0)>(epilogue, out, y_pitch, is_finished ? width : 0, sums[OPEN - 1]);
    out += is_finished ? p.row_outputs : 0u;

    // A row's sums move on by one place in each beat.
    UNROLL for (int age = OPEN - 1; age >= 0; --age) {
      if (SKIPS && (open_rows & (1u << age)) == 0) continue;
      UNROLL for (int c = 0; c < COLUMNS; ++c) {
        V sum = age > 0 ? sums[age > 0 ? age - 1 : 0][c] : first_sum(shifts[c]);
        UNROLL for (int j = 0; j < STRIDE; ++j) {
          if (age * STRIDE + j >= TAPS) continue;
          UNROLL for (int kx = 0; kx < TAPS; ++kx) {
            sum = add_tap(Shape(), sum, inputs[j], taps[(age * STRIDE + j) * TAPS + kx], c, kx);
          }
        }
        sums[age][c] = age == OPEN - 1 ? last_sum(sum, shifts[c]) : sum;
      }
    }
    is_finished = (open_rows & (1u << (OPEN - 1))) != 0;
    if (is_finished && epilogue.p.has_extras != 0) {
      add_extras<CHANNELS == 0>(epilogue, out, y_pitch, width, channels, sums[OPEN - 1]);
    }
  }
  while (LOADS_AHEAD ? walk.opened % (1u << OPEN) != 0
                     : walk.opened % (1u << (OPEN - 1)) != 0 || walk.rows_left > 0);
  write_results<(CHANNELS > 0)>(epilogue, out, y_pitch, width, sums[OPEN - 1]);
}

#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, DepthwiseColumnParams, depthwise<__VA_ARGS__>))
DEPTHWISE_COLUMN_VARIANTS(INSTANTIATE)

#define INSTANTIATE_FAST(name, platforms, ...) \
  ON_##platforms(FAST_KERNEL(name, CONV_BUFFERS, DepthwiseColumnParams, depthwise<__VA_ARGS__>))
DEPTHWISE_COLUMN_FAST_VARIANTS(INSTANTIATE_FAST)
