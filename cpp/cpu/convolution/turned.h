// Every method works along rows, and so is slow on an image that is tall and a few pixels wide.
// This runs one with rows and columns exchanged: each task transposes a strip of the input within
// the cache, runs the method on it, and transposes the result back. One column needs no copy, and
// a depthwise filter that keeps columns apart sees them as the channels of one.
#pragma once

#include "cpu/convolution/method.h"

namespace mtlconv::cpu {

// It has the name of `upright`, which must outlive it.
std::unique_ptr<Method> turned_method(const Method& upright);

}  // namespace mtlconv::cpu
