// A small buffer of float32 in constant memory, which is quick only where all threads read the same
// place. A kernel lists it as READ##_TABLE(index, name) and its parameters as WITH_TABLE(Params).
// Its body gets a Table, for read_table().
#pragma once

// Of 16 bytes. Metal, OpenCL and WebGPU allow 64 KB, but on an H100 a table of 3.5 KB is already
// slower than threadgroup memory.
#define TABLE_SLOTS 128
