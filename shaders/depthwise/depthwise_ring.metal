// Depthwise convolution by a threadgroup that walks down a strip, whose input rows pass through a
// ring in threadgroup memory. Their padding is there too, so the sums need no conditions and no
// addresses. In each turn the threadgroup makes DOWN x ACROSS tiles of ROWS x COLUMNS outputs, with
// LANES threads on each tile's channels, while it copies the rows for AHEAD turns later.
#include "depthwise/depthwise_ring.h"
#include "depthwise/strip.h"
#include "shared.h"

// A thread copies the same COUNT slots of every row.
template <int HEIGHT, uint ROW_SLOTS, uint THREADS>
struct Ring {
  enum : uint { COUNT = (ROW_SLOTS + THREADS - 1) / THREADS };
  uint offsets[COUNT];  // Within a row, or ABSENT.
  int row;              // The next, of the image.
  uint line;            // Its offset.
  int place;            // Its row in the ring.
  int end;              // The first that the strip does not need, or the image lacks.
};

template <int ROWS, int HEIGHT, uint ROW_SLOTS, uint THREADS, typename T>
METAL_FUNC void load_rows(thread Ring<HEIGHT, ROW_SLOTS, THREADS>& ring, Shared shared, Source<T> x,
                          uint tid, CONSTANT(Conv) conv) {
  UNROLL for (int r = 0; r < ROWS; ++r) {
    const uint limit = inside(ring.row, ring.end) ? ABSENT : 0;
    const Source<T> line = advance(x, ring.line);
    UNROLL for (uint i = 0; i < (ROW_SLOTS + THREADS - 1) / THREADS; ++i) {
      if ((i + 1) * THREADS > ROW_SLOTS && tid + i * THREADS >= ROW_SLOTS) continue;
      copy_slot<false>(shared, uint(ring.place) * ROW_SLOTS + i * THREADS + tid,
                       advance(line, ring.offsets[i]), 0, ring.offsets[i] < limit);
    }
    ++ring.row;
    ring.line += input_offset(conv, 0, 1, 0);
    ring.place = ring.place == HEIGHT - 1 ? 0 : ring.place + 1;
  }
}

// Neighbours in a picture's row, which one load reads.
template <typename Held, int COUNT>
struct alignas(COUNT * sizeof(Held)) Neighbours {
  Held values[COUNT];
};

// Adds the products of a tile's windows. `first` is where they start in the ring's row `place`.
template <int TAPS, int STRIDE, int HEIGHT, int WIDTH, int LANES, typename Held, typename Shape,
          typename V, int ROWS, int COLUMNS, int TAP_VECTORS>
METAL_FUNC void add_windows(Shape, thread V (&sums)[ROWS][COLUMNS],
                            thread const V (&taps)[TAPS * TAPS][TAP_VECTORS], Shared ring,
                            int place, int first) {
  constexpr int COUNT = LANES > 1 ? 1 : 16 / int(sizeof(Held)), PITCH = WIDTH * LANES / COUNT;
  UNROLL for (int step = 0; step < RING_SPAN(TAPS, STRIDE, ROWS); ++step) {
    const int start = first / COUNT + place * PITCH - (place + step < HEIGHT ? 0 : HEIGHT * PITCH);
    V inputs[Shape::SPAN];
    UNROLL for (int i = 0; i < Shape::SPAN / COUNT; ++i) {
      const Neighbours<Held, COUNT> held =
          elements<Neighbours<Held, COUNT>>(ring)[start + step * PITCH + i * LANES];
      UNROLL for (int j = 0; j < COUNT; ++j) assign(inputs[i * COUNT + j], held.values[j]);
    }
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const int ky = step - r * STRIDE;
      if (!inside(ky, TAPS)) continue;
      UNROLL for (int kx = 0; kx < TAPS; ++kx) {
        UNROLL for (int c = 0; c < COLUMNS; ++c) {
          sums[r][c] = add_tap(Shape(), sums[r][c], inputs, taps[ky * TAPS + kx], c, kx);
        }
      }
    }
  }
}

template <typename V, int TAPS, int STRIDE, int ROWS, int COLUMNS, int DOWN, int ACROSS, int AHEAD,
          int LANES, int CHANNELS, typename T>
METAL_FUNC void depthwise(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                          Sink<T> y, CONSTANT(DepthwiseRingParams) p, Position at, Shared shared) {
  typedef Strip<V, TAPS, STRIDE, COLUMNS, CHANNELS, 1> Shape;
  typedef typename Forms<V, T>::Wide Wide;
  typedef typename Forms<V, T>::Held Held;
  constexpr uint COMPONENTS = sizeof(Wide) / sizeof(float), THREADS = DOWN * ACROSS * LANES;
  constexpr int WIDTH = RING_WIDTH(TAPS, STRIDE, COLUMNS * ACROSS, CHANNELS);
  constexpr int TURN_ROWS = ROWS * DOWN, HEIGHT = RING_SPAN(TAPS, STRIDE, TURN_ROWS * (AHEAD + 1));
  constexpr uint PIXEL = LANES * COMPONENTS, SLOT = 16 / sizeof(T);  // In elements.
  typedef Ring<HEIGHT, WIDTH * PIXEL / SLOT, THREADS> Rows;
  static_assert(TAPS * TAPS <= LONGEST_HALF_RUN, "a sum is one run");
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const uint y_pitch = CHANNELS > 0 ? 4u : conv.y_pitch;

  const Division block = divide(at.group, p.blocks);
  const Pixel strip = tile_at(block.quotient, conv);
  const int first_row = strip.row * p.strip_rows, first_column = strip.column * COLUMNS * ACROSS;
  const int rows = min(conv.rows.outputs - first_row, p.strip_rows);
  const uint lane = at.tid % LANES, first_channel = block.remainder * PIXEL;
  const uint channel = min(first_channel + lane * COMPONENTS, p.channels - COMPONENTS);
  const int left = int(at.tid / LANES % ACROSS) * COLUMNS;
  const int top = DOWN > 1 ? int(at.tid / LANES / ACROSS) * ROWS : 0;
  const bool has_channel = first_channel + lane * COMPONENTS == channel;
  const int width = has_channel ? conv.columns.outputs - first_column - left : 0;

  uint channels[COLUMNS];
  Wide wide_shifts[COLUMNS];
  Held held_taps[TAPS * TAPS][Shape::TAP_VECTORS];
  UNROLL for (int c = 0; c < COLUMNS; ++c) {
    channels[c] = CHANNELS > 0 ? uint(first_column + left + c) % uint(Shape::OUTPUTS) * 4 : channel;
    wide_shifts[c] = read_vector<Wide>(bias, channels[c]);
  }
  UNROLL for (int i = 0; i < Shape::TAP_VECTORS; ++i) {
    const Source<T> first = channel_taps(weights, channels[i], conv);
    UNROLL for (int tap = 0; tap < TAPS * TAPS; ++tap) {
      held_taps[tap][i] = read_vector<Held>(first, uint(tap) * TAP_PITCH);
    }
  }

  Rows ring;
  ring.row = first_row * STRIDE - conv.rows.pad;
  ring.line = input_offset(conv, strip.image, ring.row, 0);
  ring.place = 0;
  ring.end = max(min(conv.rows.inputs, ring.row + RING_SPAN(TAPS, STRIDE, rows)), 0);
  UNROLL for (uint i = 0; i < Rows::COUNT; ++i) {
    const uint element = (i * THREADS + at.tid) * SLOT, own = first_channel + element % PIXEL;
    const int column = first_column * STRIDE - conv.columns.pad + int(element / PIXEL);
    const bool exists = inside(column, conv.columns.inputs) && own < p.channels;
    ring.offsets[i] = exists ? uint(column) * conv.x_pitch + own : ABSENT;
  }
  await_inputs();
  load_rows<TAPS - STRIDE>(ring, shared, x, at.tid, conv);
  UNROLL for (int turn = 0; turn < AHEAD; ++turn) {
    load_rows<TURN_ROWS * STRIDE>(ring, shared, x, at.tid, conv);
    end_copies();
  }

  // Only now must the weights have arrived.
  V shifts[COLUMNS], taps[TAPS * TAPS][Shape::TAP_VECTORS];
  UNROLL for (int c = 0; c < COLUMNS; ++c) assign(shifts[c], wide_shifts[c]);
  UNROLL for (int tap = 0; tap < TAPS * TAPS; ++tap) {
    UNROLL for (int i = 0; i < Shape::TAP_VECTORS; ++i) assign(taps[tap][i], held_taps[tap][i]);
  }
  const uint row_outputs = output_offset(conv, 0, 1, 0);
  uint out = output_offset(conv, strip.image, first_row + top, first_column + left) + channel;
  int place = top * STRIDE;
  ROLLED for (int done = 0; done < rows; done += TURN_ROWS) {
    await_batches<AHEAD - 1>();
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (done + AHEAD * TURN_ROWS < rows)
      load_rows<TURN_ROWS * STRIDE>(ring, shared, x, at.tid, conv);
    end_copies();
    if (width > 0 && (DOWN == 1 || done + top < rows)) {
      V sums[ROWS][COLUMNS];
      UNROLL for (int r = 0; r < ROWS; ++r) {
        UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = first_sum(shifts[c]);
      }
      add_windows<TAPS, STRIDE, HEIGHT, WIDTH, LANES, Held>(Shape(), sums, taps, shared, place,
                                                            left * STRIDE * LANES + int(lane));
      UNROLL for (int r = 0; r < ROWS; ++r) {
        if (r > 0 && done + top + r >= rows) continue;
        const uint first = out + uint(r) * row_outputs;
        UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = last_sum(sums[r][c], shifts[c]);
        if (epilogue.p.has_extras != 0) {
          add_extras<CHANNELS == 0>(epilogue, first, y_pitch, width, channels, sums[r]);
        }
        write_results<(CHANNELS > 0)>(epilogue, first, y_pitch, width, sums[r]);
      }
    }
    out += TURN_ROWS * row_outputs;
    place += TURN_ROWS * STRIDE - (place + TURN_ROWS * STRIDE < HEIGHT ? 0 : HEIGHT);
  }
}

#define RING(name, V, T, TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES, CHANNELS)      \
  SHARED_KERNEL(name, CONV_BUFFERS, T, T, DepthwiseRingParams, DOWN * ACROSS * LANES,            \
                RING_SLOTS(sizeof(Forms<V, T>::Held), TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, \
                           AHEAD, LANES, CHANNELS),                                              \
                depthwise<V, TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES, CHANNELS>)
#define RING_float(name, ...) RING(name##_f32, __VA_ARGS__)
#define RING_half(name, ...) RING(name##_f16, __VA_ARGS__)
#define INSTANTIATE(name, platforms, V, T, ...) ON_##platforms(RING_##T(name, V, T, __VA_ARGS__))
DEPTHWISE_RING_VARIANTS(INSTANTIATE)
