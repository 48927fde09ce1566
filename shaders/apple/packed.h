// A platform that knows which lane holds which sum can finish float16 results on its tile, and
// store them several at a time. Metal does not say, so here they always take the general way.
#pragma once

#include "tile.h"

// Returns whether it has stored the tile. row_spot(store, row, p) and column_spot(store, column, p)
// say where its sums go, and `shared` has room for a band of float32 for each SIMD group.
template <typename Sums, typename Store, typename Params>
METAL_FUNC bool store_packed(thread Sums& /* tile */, Store /* store */, Shared /* shared */,
                             CONSTANT(Params) /* p */) {
  return false;
}
