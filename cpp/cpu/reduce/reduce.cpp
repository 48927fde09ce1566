#include "cpu/reduce/reduce.h"

namespace mtlconv::cpu {

void ReduceWalk::run(const Addresses& at) const {
  using Kind = Reduce::Kind;
  const Isa& isa = slabs_.isa;
  const Elements y(isa, at[1], slabs_.dtype);
  const float size = float(slabs_.shape.size());
  slabs_.for_each(at[0], [&](Slab& slab) {
    float* results;
    const auto map = [&](Opcode code) {
      isa.map(code, {results, {&size, true}, results, results, slab.groups});
    };
    if (kind_ == Kind::norm) {
      std::fill_n(slab.array(0), slab.lanes, 0.f);
      results = slab.folded(Fold::moments, slab.array(0)).squares;
      map(Opcode::sqrt);
    } else {
      const Fold fold = kind_ == Kind::max ? Fold::max : kind_ == Kind::min ? Fold::min : Fold::sum;
      results = slab.folded(fold).values;
      if (kind_ == Kind::mean) map(Opcode::divide);
    }
    y.write(slab.first_group, slab.groups, results);
  });
}

void add_reduce(Kernels& kernels, const std::vector<const Isa*>& isas) {
  add_walks(kernels, isas, recipe_of<Reduce, ReduceWalk>("reduce"));
}

}  // namespace mtlconv::cpu
