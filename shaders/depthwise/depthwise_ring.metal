// Depthwise convolution by a threadgroup that walks down a strip, whose input rows pass through a
// ring in threadgroup memory. Their padding is there too, so the sums need no conditions and no
// addresses. In each turn the threadgroup makes DOWN x ACROSS tiles of ROWS x COLUMNS outputs, with
// LANES threads on each tile's channels, while it copies the rows for AHEAD turns later.
#include "depthwise/channels.h"
#include "depthwise/depthwise_ring.h"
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
  constexpr uint COUNT = Ring<HEIGHT, ROW_SLOTS, THREADS>::COUNT;
  UNROLL for (int r = 0; r < ROWS; ++r) {
    const uint limit = inside(ring.row, ring.end) ? ABSENT : 0;
    const Source<T> line = advance(x, ring.line);
    UNROLL for (uint i = 0; i < COUNT; ++i) {
      if ((i + 1) * THREADS > ROW_SLOTS && tid + i * THREADS >= ROW_SLOTS) continue;
      copy_slot<false>(shared, uint(ring.place) * ROW_SLOTS + i * THREADS + tid,
                       advance(line, ring.offsets[i]), 0, ring.offsets[i] < limit);
    }
    ++ring.row;
    ring.line += input_offset(conv, 0, 1, 0);
    ring.place = ring.place == HEIGHT - 1 ? 0 : ring.place + 1;
  }
}

// Adds the products of a tile's windows. They start at word `first` of the ring's row `place`.
template <int STRIDE, int HEIGHT, int WIDTH, int LANES, typename Held, typename V, int ROWS,
          int COLUMNS, int TAPS>
METAL_FUNC void add_windows(thread V (&sums)[ROWS][COLUMNS], thread const V (&taps)[TAPS][TAPS],
                            Shared ring, int place, int first) {
  constexpr int SPAN = RING_SPAN(TAPS, STRIDE, COLUMNS), PITCH = WIDTH * LANES;
  UNROLL for (int step = 0; step < RING_SPAN(TAPS, STRIDE, ROWS); ++step) {
    const int start = first + place * PITCH - (place + step < HEIGHT ? 0 : HEIGHT * PITCH);
    V inputs[SPAN];
    UNROLL for (int i = 0; i < SPAN; ++i) {
      assign(inputs[i], elements<Held>(ring)[start + step * PITCH + i * LANES]);
    }
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const int ky = step - r * STRIDE;
      if (!inside(ky, TAPS)) continue;
      UNROLL for (int kx = 0; kx < TAPS; ++kx) {
        UNROLL for (int c = 0; c < COLUMNS; ++c) {
          sums[r][c] = fma(inputs[c * STRIDE + kx], taps[ky][kx], sums[r][c]);
        }
      }
    }
  }
}

template <typename V, int TAPS, int STRIDE, int ROWS, int COLUMNS, int DOWN, int ACROSS, int AHEAD,
          int LANES, typename T>
METAL_FUNC void depthwise(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                          Sink<T> y, CONSTANT(DepthwiseRingParams) p, Position at, Shared shared) {
  typedef typename Forms<V, T>::Wide Wide;
  typedef typename Forms<V, T>::Held Held;
  constexpr uint COMPONENTS = sizeof(Wide) / sizeof(float), THREADS = DOWN * ACROSS * LANES;
  constexpr int WIDTH = RING_SPAN(TAPS, STRIDE, COLUMNS * ACROSS);
  constexpr int TURN_ROWS = ROWS * DOWN, HEIGHT = RING_SPAN(TAPS, STRIDE, TURN_ROWS * (AHEAD + 1));
  constexpr uint PIXEL = LANES * COMPONENTS, SLOT = 16 / sizeof(T);  // In elements.
  typedef Ring<HEIGHT, WIDTH * PIXEL / SLOT, THREADS> Rows;
  static_assert(sizeof(Held) == 4 && TAPS * TAPS <= LONGEST_HALF_RUN, "a word, and one run");
  CONSTANT(Conv) conv = p.conv;
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);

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

  const Wide wide_shift = read_vector<Wide>(bias, channel);
  Held held_taps[TAPS][TAPS];
  read_taps(held_taps, channel_taps(weights, channel, conv));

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
  const V shift = converted<V>(wide_shift);
  V taps[TAPS][TAPS];
  UNROLL for (int ky = 0; ky < TAPS; ++ky) {
    UNROLL for (int kx = 0; kx < TAPS; ++kx) assign(taps[ky][kx], held_taps[ky][kx]);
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
        UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = first_sum(shift);
      }
      add_windows<STRIDE, HEIGHT, WIDTH, LANES, Held>(sums, taps, shared, place,
                                                      left * STRIDE * LANES + int(lane));
      UNROLL for (int r = 0; r < ROWS; ++r) {
        if (r > 0 && done + top + r >= rows) continue;
        UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = last_sum(sums[r][c], shift);
        store_row<true>(epilogue, out + uint(r) * row_outputs, conv.y_pitch, width, channel,
                        sums[r]);
      }
    }
    out += TURN_ROWS * row_outputs;
    place += TURN_ROWS * STRIDE - (place + TURN_ROWS * STRIDE < HEIGHT ? 0 : HEIGHT);
  }
  await_copies();  // A strip may be shorter than the turns that were copied ahead.
}

#define RING(name, V, T, TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES)           \
  SHARED_KERNEL(name, CONV_BUFFERS, T, T, DepthwiseRingParams, (DOWN) * (ACROSS) * (LANES), \
                RING_SLOTS(TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES),        \
                depthwise<V, TAPS, STRIDE, ROWS, COLUMNS, DOWN, ACROSS, AHEAD, LANES>)
#define RING_float(name, ...) RING(name##_f32, __VA_ARGS__)
#define RING_half(name, ...) RING(name##_f16, __VA_ARGS__)
#define INSTANTIATE(name, platforms, V, T, ...) ON_##platforms(RING_##T(name, V, T, __VA_ARGS__))
DEPTHWISE_RING_VARIANTS(INSTANTIATE)
