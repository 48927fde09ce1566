// Changes of layout and type on the CPU.
#pragma once

#include "cpu/isa.h"

namespace mtlconv::cpu {

void convert(const Isa& isa, const detail::Conversion& conversion, const void* from, void* to);

}  // namespace mtlconv::cpu
