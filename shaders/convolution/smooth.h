// The activations that are more than a slope or a clamp, for the host and the shaders alike.
#pragma once

enum class Smooth { none, sigmoid, tanh, silu, hardswish, gelu };
