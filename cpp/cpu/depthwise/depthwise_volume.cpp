// Depthwise convolution of volumes, with planes of 3x3 taps. Read in place, such a window is more
// streams than hardware prefetches, and overflows the first-level cache. So a task walks through
// the planes of a small box, and stages each once in a ring, with its padding and a vector of
// channels at a time.
#include "cpu/convolution/axis.h"
#include "cpu/convolution/method.h"
#include "cpu/memory.h"

namespace mtlconv::cpu {
namespace {

// The last vector of channels reaches back over its neighbour.
Index first_channel(Index vector, Index lanes, Index channels) {
  return std::min(vector * lanes, channels - lanes);
}

// For each vector of channels: its bias, its slopes and its taps.
struct VolumeWeights final : Packed {
  VolumeWeights(const Filter& filter, const Constants& weights, Index lanes)
      : piece_floats((Index{kPieceTaps} + filter.taps()) * lanes),
        memory(ceil_div<Index>(filter.out_channels, lanes) * piece_floats * sizeof(float)) {
    for (Index i = 0; i < round_up<Index>(filter.out_channels, lanes); ++i) {
      const Index channel = first_channel(i / lanes, lanes, filter.out_channels) + i % lanes;
      float* const to = memory.floats() + i / lanes * piece_floats + i % lanes;
      to[kPieceBias * lanes] = weights[kBias][channel];
      to[kPieceSlopes * lanes] = filter.has_slopes ? weights[kSlopes][channel] : 1;
      for (Index tap = 0; tap < filter.taps(); ++tap) {
        to[(kPieceTaps + tap) * lanes] = weights[kTaps][channel * filter.taps() + tap];
      }
    }
  }

  Index piece_floats;
  Memory memory;
};

// How a plane is cut into boxes, and how one lies in the ring.
struct Boxes {
  Boxes(const Convolution& conv, Index lanes)
      : stride(conv.filter.rows.stride),
        streams(conv.image_inputs() > kCachedElements && conv.x_pitch() <= kWholeChannels),
        vectors(ceil_div<Index>(conv.filter.out_channels, lanes),
                (conv.image_inputs() > kCachedElements ? kWholeChannels : 64) / lanes),
        columns(conv.out_width, kColumns / stride),
        row_floats(inputs(columns[0].size() + kMaxVolumePixels / 2) * lanes) {
    const Index fitting = kRingFloats / (conv.filter.planes.size * vectors[0].size() * row_floats);
    bands = Partition(ceil_div<Index>(conv.out_height, kVolumeRows),
                      std::max<Index>((fitting - 2) / (kVolumeRows * stride), 2));
    vector_floats = skewed(inputs(bands[0].size() * kVolumeRows) * row_floats);
  }
  Index inputs(Index outputs) const { return (outputs - 1) * stride + 3; }

  static constexpr Index kColumns = 64, kRingFloats = 128 << 10;  // In the second-level cache.
  static constexpr Index kCachedElements = 1 << 20, kWholeChannels = 256;
  Index stride;
  // A volume that comes from memory is read in whole pixels, and fetched ahead. Otherwise few
  // channels keep the ring near the first-level cache.
  bool streams;
  Partition vectors, columns, bands;  // A band is counted in tiles.
  Index row_floats, vector_floats;
};

class DepthwiseVolume final : public Executable {
 public:
  DepthwiseVolume(const Convolution& conv, const Isa& isa, double cycles,
                  std::shared_ptr<const VolumeWeights> weights)
      : conv_(conv),
        isa_(isa),
        planes_(Axis::planes(conv)),
        rows_(Axis::rows(conv)),
        columns_(Axis::columns(conv)),
        boxes_(conv, isa.lanes),
        cycles_(cycles),
        weights_(std::move(weights)) {}

  void run(const void* x, const void* residual, void* y) const override {
    const Epilogue epilogue = make_epilogue(conv_, residual, y);
    const int threads = useful_threads(cycles_ * kSecondsPerCycle);
    const Index boxes =
        conv_.batch * boxes_.bands.parts * boxes_.columns.parts * boxes_.vectors.parts;
    const double wanted = std::max(cycles_ / kMaxTaskCycles, threads > 1 ? 2. * threads : 1);
    const Partition walks(conv_.out_depth, Index(std::ceil(conv_.out_depth * boxes / wanted)));
    parallel_for(boxes * walks.parts, threads, [&](Index task) {
      const Range vectors = boxes_.vectors.next(task), columns = boxes_.columns.next(task);
      const Range band = boxes_.bands.next(task), planes = walks.next(task);
      const Range rows = {band.begin * kVolumeRows,
                          std::min<Index>(band.end * kVolumeRows, conv_.out_height)};
      walk(x, {task, planes, rows, columns, vectors}, epilogue);
    });
  }

 private:
  struct Box {
    Index image;
    Range planes, rows, columns, vectors;
  };

  Index channel_of(Index vector) const {
    return first_channel(vector, isa_.lanes, conv_.filter.out_channels);
  }

  void stage(const void* x, const Box& box, Index plane, float* slot) const {
    const Index top = rows_.reach(box.rows.begin).input,
                left = columns_.reach(box.columns.begin).input;
    const Index width = boxes_.inputs(box.columns.size()), pitch = conv_.x_pitch();
    const Index first = channel_of(box.vectors.begin);
    Index offsets[Boxes::kColumns + 2], blanks[Boxes::kColumns + 2];
    for (Index i = 0; i < width; ++i)
      offsets[i] = columns_.source(left + i) * pitch, blanks[i] = -1;
    for (Index row = 0; row < boxes_.inputs(box.rows.size()); ++row) {
      const Index line = rows_.source(top + row);
      const Index start =
          (box.image * conv_.in_depth + plane) * conv_.in_height + std::max<Index>(line, 0);
      isa_.stage_volume[conv_.dtype == DType::float16](
          {static_cast<const char*>(x) +
               (start * conv_.in_width * pitch + first) * size_of(conv_.dtype),
           line < 0 ? blanks : offsets, width, box.vectors.size(),
           channel_of(box.vectors.end - 1) - first, slot + row * boxes_.row_floats,
           boxes_.vector_floats});
    }
  }

  // The inputs that the next plane stages for these rows, and the outputs that follow them.
  std::pair<Fetch, Fetch> coming(const void* x, const void* y, const Box& box, Index plane,
                                 Index row) const {
    const Index size = size_of(conv_.dtype), stride = boxes_.stride, shares = box.vectors.size();
    const Index x_pixel = conv_.x_pitch() * size, y_pixel = conv_.y_pitch() * size;
    const bool is_last = row + kVolumeRows >= box.rows.end;
    const Index front = box.image * conv_.in_depth + planes_.furthest(plane + 1);
    const Index input = (front * conv_.in_height + rows_.reach(row).input) * conv_.in_width +
                        columns_.reach(box.columns.begin).input;
    const Index line = (box.image * conv_.out_depth + plane + is_last) * conv_.out_height +
                       (is_last ? box.rows.begin : row + kVolumeRows);
    return {{std::uintptr_t(x) + input * x_pixel,
             is_last ? boxes_.inputs(kVolumeRows) : kVolumeRows * stride, conv_.in_width * x_pixel,
             ceil_div(stride * x_pixel, shares)},
            {std::uintptr_t(y) + (line * conv_.out_width + box.columns.begin) * y_pixel,
             kVolumeRows, conv_.out_width * y_pixel, ceil_div(y_pixel, shares)}};
  }

  void walk(const void* x, const Box& box, const Epilogue& epilogue) const {
    const Index depth = conv_.filter.planes.size, lanes = isa_.lanes;
    const Index slot_floats = box.vectors.size() * boxes_.vector_floats;
    float* const ring = scratch_floats(0, depth * slot_floats);
    VolumePlane planes[kMaxVolumePlanes];
    VolumeArguments a;
    a.planes = planes, a.x_pitch = boxes_.row_floats, a.pixels = box.columns.size();
    a.y_step = conv_.y_pitch(), a.y_pitch = conv_.out_width * a.y_step, a.epilogue = &epilogue;
    Index staged_end = -kElementLimit;
    for (Index output = box.planes.begin; output < box.planes.end; ++output) {
      const Index front = planes_.reach(output).input;
      VolumePlane* next = planes;
      for (Index tap = 0; tap < depth; ++tap) {
        const Index plane = planes_.source(front + tap);
        if (plane < 0) continue;
        const Index slot = (front + tap + conv_.pad_front) % depth * slot_floats;
        if (front + tap >= staged_end) stage(x, box, plane, ring + slot);
        *next++ = {slot, (kPieceTaps + 9 * tap) * lanes};
      }
      a.end = next, staged_end = front + depth;
      const Index corner = (box.image * conv_.out_depth + output) * conv_.out_height * a.y_pitch +
                           box.columns.begin * a.y_step;
      for (Index row = box.rows.begin; row < box.rows.end; row += kVolumeRows) {
        if (boxes_.streams) std::tie(a.next_x, a.next_y) = coming(x, epilogue.y, box, output, row);
        a.rows = std::min<Index>(kVolumeRows, box.rows.end - row);
        a.x = ring + (row - box.rows.begin) * boxes_.stride * a.x_pitch;
        for (Index v = box.vectors.begin; v < box.vectors.end; ++v, a.x += boxes_.vector_floats) {
          a.weights = weights_->memory.floats() + v * weights_->piece_floats;
          a.y = corner + row * a.y_pitch + channel_of(v);
          isa_.filter_volume[boxes_.stride - 1](a);
          for (Fetch* fetch : {&a.next_x, &a.next_y}) fetch->at += a.pixels * fetch->step;
        }
      }
    }
  }

  const Convolution conv_;
  const Isa& isa_;
  const Axis planes_, rows_, columns_;
  const Boxes boxes_;
  const double cycles_;
  const std::shared_ptr<const VolumeWeights> weights_;
};

class DepthwiseVolumeMethod final : public Method {
 public:
  explicit DepthwiseVolumeMethod(const Isa& isa) : Method(isa.volume_name), isa_(isa) {}

  bool takes_form(const Convolution& conv) const override { return conv.has_form(Form::volumes); }

  bool supports(const Convolution& conv) const override {
    const Filter& f = conv.filter;
    const auto suits = [&](const Window& w) {
      return w.size == 3 && w.dilation == 1 && w.stride == f.rows.stride && w.stride <= 2;
    };
    return !f.transposed && f.depthwise() && f.group_outputs() == 1 &&
           f.out_channels >= isa_.lanes && suits(f.rows) && suits(f.columns) &&
           f.planes.dilation == 1 && f.planes.size <= kMaxVolumePlanes;
  }

  // On the scale of the other depthwise methods, which leave out the waits that this one saves.
  double cycles(const Convolution& conv) const override {
    const Boxes boxes(conv, isa_.lanes);
    const double tiles =
        1. * boxes.bands.total * kVolumeRows * (conv.out_width + boxes.columns.parts);
    const double staged = 1. * conv.in_depth * conv.in_height * conv.in_width;
    return double(conv.batch) * boxes.vectors.total *
           (Axis::planes(conv).links(conv.out_depth) * tiles * 3.6 + staged);
  }

  std::shared_ptr<const Packed> repack(const Convolution& conv,
                                       const Constants& weights) const override {
    return std::make_shared<VolumeWeights>(conv.filter, weights, isa_.lanes);
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv,
                                            std::shared_ptr<const Packed> weights) const override {
    return std::make_shared<DepthwiseVolume>(
        conv, isa_, cycles(conv), std::static_pointer_cast<const VolumeWeights>(weights));
  }

 private:
  const Isa& isa_;
};

}  // namespace

std::unique_ptr<Method> depthwise_volume_method(const Isa& isa) {
  return std::make_unique<DepthwiseVolumeMethod>(isa);
}

}  // namespace mtlconv::cpu
