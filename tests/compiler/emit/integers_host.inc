// Runs the kernels of integers.py on the host, on each "width a b" line of standard input.
#include <cstdio>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

#include KERNELS

int main() {
  int width = 0;
  for (long long a = 0, b = 0; std::scanf("%d %lld %lld", &width, &a, &b) == 3;) {
    if (width == 1) width1(a, b);
    if (width == 8) width8(a, b);
    if (width == 16) width16(a, b);
    if (width == 32) width32(a, b);
    if (width == 64) width64(a, b);
  }
}
