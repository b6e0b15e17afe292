// r[t] + discount[t] returns[t + 1] for each step of each episode, as a scan from its end.
#include <tl/dsl.h>

using namespace tl;

Program discounted_returns(Parameters& parameters) {
  const int64_t T = parameters.extent("T", 2048, "rewards", 1);

  Kernel k("discounted_returns");
  const Expr B = k.dims(Size{"B", 16384});
  auto Rewards = k.input("rewards", f32, {B, T});
  auto Discounts = k.input("discounts", f32, {B, T});
  auto Returns = k.output("returns", f32, {B, T});
  const Expr b = k.grid(B);

  auto factors = alloc_fragment(f32, {T});
  scan({Discounts(b, all), Rewards(b, all)}, {factors, Returns(b, all)}, 0,
       [](const Tuple& later, const Tuple& now) {
         return Tuple{later[0] * now[0], later[1] * now[0] + now[1]};
       },
       {.reverse = true});
  return k.finish();
}
TL_PROGRAM(discounted_returns, "the discounted returns of episodes", discounted_returns);
