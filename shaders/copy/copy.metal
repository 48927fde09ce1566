// Any Copy, with neighbouring threads on neighbouring outputs. A thread works out one position and
// steps from there, which keeps several loads in flight for one set of divisions.
#include "copy/copy.h"
#include "vectors.h"

// Adds an index's share to an offset, unless the fill is there.
METAL_FUNC uint folded_offset(uint offset, uint index, CONSTANT(CopyFold) fold, uint fills) {
  const int given = fold.start + int(index) * fold.step;
  const int clamped = min(max(given, 0), fold.highest);
  const uint wrapped = divide(uint(clamped), fold.period).remainder;
  return fills != 0 && clamped != given ? ABSENT
                                        : offset + min(wrapped, fold.mirror - wrapped) * fold.from;
}

// With CHECKS, the cut axis may pad, or end before the last part does.
template <typename V, int PARTS, bool CHECKS, typename In, typename Out>
METAL_FUNC void move_parts(Source<In> x, Sink<Out> y, CONSTANT(CopyParams) p, uint from, uint to,
                           uint index, bool is_inside) {
  uint offsets[PARTS];
  bool wanted[PARTS];
  UNROLL for (uint i = 0; i < PARTS; ++i) offsets[i] = from + i * p.part.from;
  IF_RARE (CHECKS ? p.cut_fold.pads : 0u) {
    UNROLL for (uint i = 0; i < PARTS; ++i) {
      offsets[i] = folded_offset(from, index + i * p.part.size.value, p.cut_fold, p.fills);
    }
  }
  UNROLL for (uint i = 0; i < PARTS; ++i) {
    wanted[i] = is_inside &&
                (!CHECKS || (offsets[i] != ABSENT && index + i * p.part.size.value < p.cut_size));
  }
  V values[PARTS];
  read_together(values, x, offsets, wanted);
  UNROLL for (uint i = 0; i < PARTS; ++i) {
    if (CHECKS && index + i * p.part.size.value >= p.cut_size) break;
    if (!wanted[i]) values[i] = V(p.fill);
    write_vector(y, to + i * p.part.to, values[i]);
  }
}

template <typename V, int PARTS, typename In, typename Out>
METAL_FUNC void copy_elements(Source<In> x, Sink<Out> y, CONSTANT(CopyParams) p, Position at) {
  uint rest = thread_number(at), from = p.first, to = 0, index = 0;
  if (rest >= p.threads) return;
  bool is_inside = true;
  UNROLL for (uint a = 0; a < COPY_AXES; ++a) {
    if (a >= p.rank) break;
    const Division here = divide(rest, p.axes[a].size);
    rest = here.quotient;
    from += here.remainder * p.axes[a].from;
    to += here.remainder * p.axes[a].to;
    if (a == p.cut) index = here.remainder;
    IF_RARE (p.folds[a].pads) {
      from = folded_offset(from, here.remainder, p.folds[a], p.fills);
      is_inside = is_inside && from != ABSENT;
    }
  }

  await_inputs();
  if (p.cut_fold.pads == 0 && index + (PARTS - 1) * p.part.size.value < p.cut_size) {
    move_parts<V, PARTS, false>(x, y, p, from, to, index, is_inside);
  } else {
    move_parts<V, PARTS, true>(x, y, p, from, to, index, is_inside);
  }
}

#define INSTANTIATE(types, In, Out)                                     \
  KERNEL(copy_##types, COPY_BUFFERS, In, Out, CopyParams, ANY_THREADS,  \
         copy_elements<float, COPY_SINGLES>)                            \
  KERNEL(copy4_##types, COPY_BUFFERS, In, Out, CopyParams, ANY_THREADS, \
         copy_elements<float4, COPY_FOURS>)
COPY_TYPES(INSTANTIATE)
