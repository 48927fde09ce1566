// A step of a 1-D stream in one launch: see cpp/ops/stream_step.h. Both kernels store the chunk's
// last frames in the history. One also makes the outputs, and the other joins history and chunk.
#include "convolution/epilogue.h"
#include "elementwise/functions.h"
#include "stream/stream.h"

struct Element {
  uint item;
  int frame;
  uint channel;
};

METAL_FUNC Element element_at(uint number, CONSTANT(StreamLayout) layout,
                              CONSTANT(StreamParams) p) {
  const Division inner = divide(number, layout.inner);
  const Division outer = divide(inner.quotient, layout.outer);
  const bool first = p.channels_first != 0;
  const Element element = {outer.quotient, int(first ? inner.remainder : outer.remainder),
                           first ? outer.remainder : inner.remainder};
  return element;
}

METAL_FUNC uint chunk_offset(Element at, CONSTANT(StreamParams) p) {
  const uint frames = uint(p.frames), frame = uint(at.frame);
  return p.channels_first != 0 ? (at.item * p.channels + at.channel) * frames + frame
                               : (at.item * frames + frame) * p.channels + at.channel;
}

METAL_FUNC uint history_offset(Element at, CONSTANT(StreamParams) p) {
  const int turned = int(p.head) + at.frame, capacity = int(p.capacity.value);
  const int place = turned < 0           ? turned + capacity
                    : turned >= capacity ? turned - capacity
                                         : turned;
  return (at.item * p.capacity.value + uint(place)) * p.channels + at.channel;
}

template <typename T>
METAL_FUNC void store_chunk(Sink<T> history, Source<T> chunk, CONSTANT(StreamParams) p,
                            uint number) {
  if (number >= p.stored.elements) return;
  Element at = element_at(number, p.stored, p);
  const uint place = history_offset(at, p);
  at.frame += p.first_stored;
  write(history, place, read(chunk, chunk_offset(at, p)));
}

template <typename T>
METAL_FUNC void stream_frames(Sink<T> history, Source<T> chunk, Sink<T> y, CONSTANT(StreamParams) p,
                              Position at) {
  const uint number = thread_number(at);
  store_chunk(history, chunk, p, number);
  if (number >= p.result.elements) return;
  Element own = element_at(number, p.result, p);
  own.frame = p.first + own.frame * p.spacing;
  float value = 0.0f;
  if (inside(own.frame, p.frames)) value = read(chunk, chunk_offset(own, p));
  if (own.frame < 0 && own.frame >= -p.kept) value = read(history, history_offset(own, p));
  write(y, number, value);
}

// A lane's share of one tap's products. `x` is either kind of handle.
template <typename Handle, typename T>
METAL_FUNC float add_inputs(float sum, Handle x, uint offset, uint step, Source<T> weights,
                            uint lane, CONSTANT(StreamParams) p) {
  if (p.group_inputs == 1) return fma(read(x, offset), read(weights, 0), sum);
  ROLLED for (uint first = lane; first < p.group_inputs;
              first += STREAM_LOADS * p.input_lanes.value) {
    float inputs[STREAM_LOADS], taps[STREAM_LOADS];
    UNROLL for (uint i = 0; i < STREAM_LOADS; ++i) {
      const uint input = min(first + i * p.input_lanes.value, p.group_inputs - 1);
      inputs[i] = read(x, offset + input * step);
      taps[i] = read(weights, input);
    }
    UNROLL for (uint i = 0; i < STREAM_LOADS; ++i) {
      if (first + i * p.input_lanes.value < p.group_inputs) sum = fma(inputs[i], taps[i], sum);
    }
  }
  return sum;
}

// Weights lie as [output][tap][input].
template <typename T>
METAL_FUNC float partial_sum(Sink<T> history, Source<T> chunk, Source<T> weights, Element output,
                             uint member, CONSTANT(StreamParams) p) {
  const Division lane = divide(member, p.input_lanes);
  const uint tap_lanes = divide(p.team.value, p.input_lanes).quotient;
  // Transposed, outputs count from the first of the oldest frame.
  const uint spread = uint(p.first + output.frame + p.kept * int(p.stride.value));
  Element input = {output.item, 0,
                   divide(output.channel, p.group_outputs).quotient * p.group_inputs};
  float sum = 0.0f;
  ROLLED for (uint turn = lane.quotient; turn < p.tries; turn += tap_lanes) {
    uint tap = turn, distance = turn * p.dilation.value;
    input.frame = p.first + output.frame * int(p.stride.value) + int(distance);
    if (p.transposed != 0) {
      if (p.by_frames != 0) distance = divide(spread, p.stride).remainder + turn * p.stride.value;
      if (distance > spread) break;
      const Division back = divide(distance, p.dilation),
                     frame = divide(spread - distance, p.stride);
      tap = back.quotient;
      input.frame = int(frame.quotient) - p.kept;
      if (back.remainder != 0 || frame.remainder != 0 || tap >= p.taps) continue;
    }
    const Source<T> row = advance(weights, (output.channel * p.taps + tap) * p.group_inputs);
    if (inside(input.frame, p.frames)) {
      sum = add_inputs(sum, chunk, chunk_offset(input, p),
                       p.channels_first != 0 ? uint(p.frames) : 1u, row, lane.remainder, p);
    } else if (input.frame < 0 && input.frame >= -p.kept) {
      sum = add_inputs(sum, history, history_offset(input, p), 1u, row, lane.remainder, p);
    }
  }
  return sum;
}

template <typename T>
METAL_FUNC void stream_outputs(Sink<T> history, Source<T> chunk, Sink<T> y, Source<T> weights,
                               Source<float> bias, CONSTANT(StreamParams) p, Position at,
                               Shared shared) {
  store_chunk(history, chunk, p, thread_number(at));
  const Division team = divide(thread_number(at), p.team);
  const bool exists = team.quotient < p.result.elements;
  const Element own = element_at(team.quotient, p.result, p);
  float sum = exists ? partial_sum(history, chunk, weights, own, team.remainder, p) : 0.0f;
  write_slot(shared, at.tid, float4(sum));
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (!exists || team.remainder != 0) return;
  for (uint member = 1; member < p.team.value; ++member) {
    sum += read_float(shared, 4 * (at.tid + member));
  }
  sum += read(bias, own.channel);
  if (p.epilogue.first_slope != 0)
    sum = sloped(sum, read(bias, p.epilogue.first_slope + own.channel));
  sum = raised(capped(sum, p.epilogue.high), p.epilogue.low);
  if (p.epilogue.smooth != 0) sum = smoothed(sum, Smooth(p.epilogue.smooth));
  write(y, team.quotient, sum);
}

BOTH_TYPES(stream_frames, STREAM_FRAMES_BUFFERS, StreamParams, stream_frames)
BOTH_TYPES_SHARED(stream_outputs, STREAM_OUTPUTS_BUFFERS, StreamParams, ANY_THREADS, stream_outputs)
