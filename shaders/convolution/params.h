// The parameters of every kernel. The host includes this too, so it holds only 32-bit fields.
#pragma once

// Division by multiplication: see divide().
struct Divisor {
  uint value;
  uint multiplier;
  uint shift;
};

#define MAX_PHASES 8
#define MASKED_TAPS 15
#define TAP_PITCH 32u  // Channels in a block of depthwise weights.

// The window of one phase: position q reads q * stride + origin + tap * dilation.
struct Phase {
  int taps;
  int origin;
};

struct Axis {
  int inputs;
  int outputs;
  int taps;
  int stride;
  int dilation;
  int pad;
  int lowest;  // Bounds on an index, before it is folded: the image's own for edge padding.
  int highest;
  Divisor period;  // After which reflected or wrapped padding turns or repeats.
  Divisor tiles;   // Threads' tiles, or positions, along this axis.
  Divisor step;    // The dilation for depthwise tiles, the stride for transposed kernels.
  int first;       // Transposed: the first position, or where position 0 lands in the output.
  int last;        // Where the last position lands.
  int tap_step;    // Transposed: from one tap of a phase to the next,
  int input_step;  // and how far back the input moves with it.
  int patch;       // The inputs that a threadgroup stages, or the rows that a thread walks down.
  Divisor phase_count;
  Phase phases[MAX_PHASES];
};

struct ConvParams {
  uint first_group;
  uint batch;
  uint in_channels;
  uint out_channels;
  uint group_inputs;
  Divisor group_outputs;
  Divisor blocks;        // Blocks of channels that a pixel is shared out in,
  Divisor group_blocks;  // and those of one group.
  Axis rows;
  Axis columns;

  // Padding other than zeros.
  uint folds;

  uint folds_around;
  int fold_gap;  // 1 if the edge pixel is repeated, else 0.

  // The weights as matrices, one for each part (a group and a phase): a row for each tap and
  // input channel, a column for each output.
  uint positions;  // Over the whole batch.
  uint matrix_columns;
  uint matrix_pitch;
  uint matrix_size;
  Divisor tap_rows;  // The same as group_inputs.
  Divisor parts;
  Divisor tap_columns[2];  // The two widths that a phase's window can have, the larger first.
  uint scatters;           // Whether outputs are placed by phase.
  uint masks_taps;         // Whether windows are padded with zeros and span at most MASKED_TAPS.
  uint aligned_inputs;     // Whether a group's channels can be accessed in fours.
  uint aligned_outputs;

  // Positions in strips, and the patch of inputs that a threadgroup stages from them.
  Divisor strips;  // In an image.
  uint strip_width;
  uint patch_pixels;
  uint patch_chunks;
  Divisor patch_slots;  // For each pixel: one more than its chunks if they must be realigned.
  uint patch_pitch;     // From one chunk to the next, in slots.
  uint patch_pair_slots;
  uint total_inputs;

  // A reduction in several splits leaves its partial sums in the scratch buffer.
  Divisor splits;
  uint total_outputs;

  uint has_extras;  // A residual, slopes or an upper bound.
  uint has_residual;
  uint slopes;  // Their offset in `channels`, or 0.
  float low;
  float high;
  uint smooth;  // One of SMOOTH_*.
};

#define SMOOTH_SIGMOID 1
#define SMOOTH_TANH 2
#define SMOOTH_SILU 3
#define SMOOTH_HARDSWISH 4
#define SMOOTH_GELU 5

// Where a conversion finds element (image, pixel, slice, lane) of a tensor.
struct Steps {
  uint image;
  uint pixel;
  uint slice;
  uint lane;
  uint padded;   // Whether the last slice has all 4 lanes.
  uint aligned;  // Whether a whole slice can be accessed at once.
};

struct ConvertParams {
  uint first_group;
  uint batch;
  uint pixels;
  uint channels;
  Divisor slice_tiles;
  Divisor pixel_tiles;
  Steps from;
  Steps to;
};
