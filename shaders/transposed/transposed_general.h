// The parameters and variants of transposed_general.metal.
#pragma once

#include "transposed/params.h"

struct TransposedGeneralParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Blocks blocks;
  PhaseAxis rows;
  PhaseAxis columns;
  PhaseAxis planes;
};

// Stride (0: any).
#define TRANSPOSED_GENERAL_VARIANTS(X) \
  X(transposed_general, all, 0) \
  X(transposed_general_s2, all, 2)
#define TRANSPOSED_GENERAL_VOLUME_VARIANTS(X) X(transposed_volume_general, all, 0)
