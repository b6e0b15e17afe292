// Misuses of staging that must not compile. A macro picks one, and `#line` marks where it is.
#include <tl/dsl.h>

using namespace tl;

void misuse(Expr& x, Var& v, Buffer& tile) {
#if defined(CPP_IF)
#line 1 "misuse"
  if (x < 4) clear(tile);
#elif defined(CPP_WHILE_ON_VAR)
#line 1 "misuse"
  while (v) v -= 1;
#elif defined(ASSIGN_EXPR)
#line 1 "misuse"
  x = x + 1;
#elif defined(UPDATE_EXPR)
#line 1 "misuse"
  x += 1;
#elif defined(ASSIGN_NAMED_ELEMENT)
  auto element = tile(0);
#line 1 "misuse"
  element = tile(1);
#elif defined(ASSIGN_TILE)
#line 1 "misuse"
  tile = alloc_shared(f32, {4});
#elif defined(STAGED_TILE_SIZE)
#line 1 "misuse"
  alloc_shared(f32, {4, x});
#elif defined(STAGED_PARALLEL_SIZE)
#line 1 "misuse"
  for (auto [i, j] : parallel(4, x)) tile(i, j) = 0;
#elif defined(BRANCH_WITH_VALUE)
#line 1 "misuse"
  when(x > 0, [&] { return x; });
#elif defined(TILE_IN_FORMAT)
#line 1 "misuse"
  print("{}", tile);
#endif
}
