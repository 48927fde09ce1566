// The seam between the code that walks a problem, which is compiled once, and the register-tile
// kernels in simd/, which are compiled for each instruction set. Only plain data crosses it.
// Offsets and steps count elements.
//
// A run of channels that is longer than a vector is covered by whole vectors, of which the last
// reaches back over its neighbour. The channels that they share are computed twice, alike.
#pragma once

#include "ops/convolution.h"
#include "ops/elementwise.h"

namespace mtlconv::cpu {

using namespace detail;
using Index = std::int64_t;

constexpr int kMaxLanes = 16;

// Where sums go, and what happens to them on the way.
struct Epilogue {
  void* y;
  const void* residual = nullptr;
  bool half = false;
  bool only_clamps = true;  // No residual, slopes or smooth activation.
  bool is_light = true;     // That, or float32 with at most hard-swish, which fits in a tile.
  bool clamps = false;
  bool has_slopes = false;
  float low = -__builtin_inff(), high = __builtin_inff();
  Smooth smooth = Smooth::none;
};

// Sums in memory, on their way to the epilogue. Fewer channels than lanes are read as a whole
// vector, and so are their slopes.
struct Spill {
  const float* sums;
  Index pitch;             // From pixel to pixel.
  Index pixels, channels;  // At least 1.
  const Index* y_offsets;  // Of each pixel; `shift` is added.
  Index shift;
  const float* slopes;
};

struct Loop {
  Index count, x_step, weight_step;
};

// Tiles of pixels that have the same taps, times one panel of output channels.
struct GemmArguments {
  const float* x;
  const Index* x_offsets;  // Of each pixel's first tap.
  const Index* y_offsets;  // Of each pixel's first channel.
  Index tiles;
  Loop planes = {1, 0, 0}, rows, columns;
  Index depth;  // Consecutive inputs at each step of those loops.
  const float *weights, *bias, *slopes;
  // With one tap, the panel that comes next, if it is unlikely to be in the cache; or else null.
  const float* next_weights;
  Index first_tile;  // How many tiles of this panel came before.
  bool resumes;      // The sums start as what is already in y, and not as the bias.
  Index first_channel;
  int channels;
  int first_kept, end_kept;  // Those of the panel's channels that are stored.
  const Epilogue* epilogue;
};

struct GemmKernel {
  void (*run)(const GemmArguments&);
  int pixels;
};

constexpr int kMaxGemmPixels = 8, kMaxGemmVectors = 4;

// A vector holds the partial sums of lanes / fold output channels, each over `fold` inputs.
struct GemmKernels {
  const char* name;
  int fold;
  int best_vectors;  // For a panel. There are tiles of 3 too, so that no vector is left alone.
  // By vectors - 1 and pixels - 1: the smallest tile that holds so many, or else the largest.
  GemmKernel tile[kMaxGemmVectors][kMaxGemmPixels];
};

// One tile of Winograd's method. On each axis, 1, 2 or 3 taps make 1, 3 or 4 points.
constexpr int kMaxWinogradTaps = 3, kMaxWinogradPoints = 16;

struct WinogradPlace {
  // Offsets of a tile's lines on one axis, or -1 for those that do not exist.
  struct Side {
    Index inputs[kMaxWinogradTaps + 1], outputs[2];
  };
  Side rows, columns;
};

struct WinogradInputs {
  const void *x, *zeros;
  Index channels;
};

struct WinogradOutputs {
  const float *bias, *slopes;
  Index first_channel, channels;
  const Epilogue* epilogue;
};

// `pitch` leads from one point to the next.
struct WinogradKernels {
  // By whether the type is float16.
  void (*to_points[2])(const WinogradInputs&, const WinogradPlace&, float* points, Index pitch);
  // Needs the room of four more points. Sets bit 2 * row + column for a pixel that is not finite.
  unsigned (*from_points)(const WinogradOutputs&, const WinogradPlace&, float* points, Index pitch);
};

// One vector's share of a bundle, which is a few neighbouring output pixels with all their
// channels. A piece's weights are these vectors, and then its taps for each diagonal.
enum PieceVector { kPieceBias, kPieceSlopes, kPieceTaps };

// Some taps across the lines, each reading one line further than the last, at one tap along them.
struct Chunk {
  Index x;                // In its first input line.
  Index weights;          // Within a piece's.
  std::uint32_t missing;  // A bit for each of its input lines that must not be read.
};

// A few output lines, which are rows or columns, along a stretch that has the same taps.
struct DepthwiseArguments {
  const float* x;
  const Chunk *chunks, *shorter, *end;  // Those from `shorter` on have one tap less.
  Index x_pitch, y_pitch;               // From line to line.
  Index y;
  int lines;
  Index outputs;                // In each line. Whole pixels, if they are more than a vector.
  Index width, x_step, y_step;  // Of a bundle, or of the part of it that is computed.
  const float* weights;
  Index piece_floats;
  int diagonals;
  Index diagonal_floats;
  const Epilogue* epilogue;
};
using DepthwiseKernel = void (*)(const DepthwiseArguments&);

constexpr int kDepthwiseHeights[] = {1, 4, 7, 8};
constexpr int kDepthwiseHeightCount = 4, kMaxDepthwiseHeight = 8, kMaxGroupedTaps = 3;

// Copies pixels side by side, as float32, with one input for each output channel. It may write
// up to a vector more.
struct StageArguments {
  const void *from, *end;  // Nothing from `end` on is read.
  float* to;
  Index pixels, step, width;
  // With a multiplier, for each vector of a pixel: its first input, and each lane's from there.
  const std::int32_t *firsts, *sources;
};

// sums[i] is the sum of x[i] * weights[i] over both loops. It may write up to a vector more.
struct DotArguments {
  const void* x;
  const float* weights;
  Loop rows, steps;
  Index width;
  float* sums;
};

constexpr int kDotVectors = 8;  // In the largest tile.

constexpr int kVolumeRows = 2, kMaxVolumePixels = 7, kMaxVolumePlanes = 7;

// Copies a row of pixels as float32, so that each vector of their channels makes a row of its own.
struct VolumeStageArguments {
  const void* from;
  const Index* offsets;  // Of the pixels, or negative for zeros.
  Index pixels, vectors;
  Index last;  // The last vector's first channel.
  float* to;
  Index pitch;  // From one vector's row to the next.
};

// Rows of memory to fetch in passing, `step` bytes for each pixel that is made. Any address will
// do.
struct Fetch {
  std::uintptr_t at = 0;
  Index rows = 0, pitch = 0, step = 0;
};

struct VolumePlane {
  Index x, weights;
};

// Up to kVolumeRows rows of one vector of channels, from staged pixels of that vector alone. It
// reads, to no effect, the inputs of any rows that are left out and of half a tile of pixels more.
struct VolumeArguments {
  const float* x;
  const VolumePlane *planes, *end;
  Index x_pitch;
  const float* weights;  // A piece's.
  Index rows, pixels;
  Index y, y_step, y_pitch;
  const Epilogue* epilogue;
  Fetch next_x, next_y;
};

// y[i] is the bias plus the sum of x[offsets[t] + i] * weights[t] over the taps, clamped. It may
// read up to a vector more.
struct SignalArguments {
  const float* x;
  const Index* offsets;
  const float* weights;
  Index taps, count;
  bool adjacent;  // Whether the offsets count up by one.
  float bias, low, high;
  float* y;
  std::uintptr_t next;  // As many floats from here on are fetched meanwhile. Any address will do.
};

// `count` floats in a row, or one that stands for them all.
struct Stream {
  const float* at;
  bool repeats = false;
};

// y = code(a, b, saved), over `count` floats. Only `b` may repeat. `y` may be any of the three.
struct MapArguments {
  const float* a;
  Stream b;
  const float* saved;
  float* y;
  Index count;
};

// Piece i is copied from `offsets[i]` units past `from`, to i pitches past `to`.
struct GatherArguments {
  const void* from;
  const std::int32_t* offsets;
  Index count;
  Index unit, bytes, pitch;  // All in bytes, and even.
  void* to;
};

// Pixel i of y lies `weights[i]` of the way from pixel `lows[i]` of `low` to `highs[i]` of `high`.
struct BlendArguments {
  const float *low, *high;
  const std::int32_t *lows, *highs;
  const float* weights;
  Index pixels, pitch, width;  // The pitch is the inputs'; y's is the width.
  float* y;
};

// Moments are two sums: of the distances from a centre, and of their squares.
enum class Fold { sum, max, min, moments };
constexpr int kFolds = 4;

struct FoldResults {
  float* values;
  float* squares = nullptr;  // This and the next are for moments only, and laid out as the values.
  const float* centers = nullptr;
};

// Result i of each pixel folds x[taps[t] + i] over the taps. The pixels' results lie side by side.
struct TapArguments {
  const float* x;
  const Index* taps;
  Index tap_count, width;  // At least 1.
  Index pixels, x_step;
  FoldResults y;
  bool resumes;  // What is already in the results is folded in too.
  float scale;   // Multiplies a sum at the end.
};

// y = (x - center) * gain + offset, or exp(x - center) if `gains` is null. `y` may be `x`.
struct RescaleArguments {
  const float* x;
  float* y;
  Index rows, width, pitch;
  const float *centers, *gains = nullptr, *offsets = nullptr;
  // If those three are by row, y may then take these, which are by column.
  const float *scale = nullptr, *shift = nullptr;
};

struct Isa {
  const char* name;
  int lanes;
  const GemmKernels* gemm;  // The first does not fold.
  int gemm_count;
  const char* winograd_name;
  const WinogradKernels (*winograd)[kMaxWinogradTaps];  // By taps - 1 on each axis; may be null.
  const char* depthwise_names[3];                       // By Sweep.
  const DepthwiseKernel (*depthwise)[kDepthwiseHeightCount];  // By taps in a chunk - 2, and height.
  int max_chunk_taps;
  const DepthwiseKernel (*grouped)[kDepthwiseHeightCount];  // The same with diagonals; may be null.
  void (*stage[2])(const StageArguments&);                  // By whether the type is float16.
  const char* dot_name;
  void (*dot[2])(const DotArguments&);  // Likewise.
  const char* signal_name;
  void (*filter_signal)(const SignalArguments&);
  const char* volume_name;
  void (*stage_volume[2])(const VolumeStageArguments&);  // By whether the type is float16.
  void (*filter_volume[2])(const VolumeArguments&);      // By stride - 1.
  void (*finish)(const Epilogue&, const Spill&);
  void (*widen)(const std::uint16_t* from, float* to, Index count);
  void (*narrow)(const float* from, std::uint16_t* to, Index count);

  void (*map)(Opcode, const MapArguments&);
  void (*blend)(const BlendArguments&);
  void (*gather)(const GatherArguments&);
  // Fills run i of `to` with from[offsets[i]]. It may write up to a vector more.
  void (*spread)(const float* from, const std::int32_t* offsets, Index runs, Index width,
                 float* to);
  void (*fold_taps[kFolds])(const TapArguments&);
  // One result for each of some runs that lie side by side. It may write up to a vector more.
  void (*fold_runs[kFolds])(const float* x, Index runs, Index width, const FoldResults&);
  void (*rescale[2])(const RescaleArguments&);  // With centres by column, and by row.
};

// The last two exist on x86-64 only.
extern const Isa baseline, avx2, avx512;

}  // namespace mtlconv::cpu
