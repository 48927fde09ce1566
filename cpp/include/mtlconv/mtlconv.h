// Convolutions, and the networks made of them, on GPUs and CPUs. Include this header alone.
//
// Errors are exceptions: std::invalid_argument for a bad shape or option, std::bad_alloc when
// memory runs out, and mtlconv::DeviceError. Every object may be used from several threads.
#pragma once

#include <mtlconv/device.h>
#include <mtlconv/layer.h>
#include <mtlconv/model.h>
#include <mtlconv/ops.h>
#include <mtlconv/options.h>
#include <mtlconv/stream.h>
#include <mtlconv/tensor.h>
#include <mtlconv/types.h>
