// Apart from driver.h, so that the generated sources compile quickly.
#pragma once

#include <cstddef>

namespace mtlconv::gpu {

// A file that cmake/Embed.cmake put into the library. A zero byte follows its `size` bytes.
struct EmbeddedFile {
  const char* name;  // Without its folder and extension.
  const char* data;
  std::size_t size;
};

}  // namespace mtlconv::gpu
