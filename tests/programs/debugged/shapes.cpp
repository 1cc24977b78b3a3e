#include "shapes.h"
#include <cstdio>
#include <stdexcept>

static volatile long own = 22;

namespace geo {
Path::Path(const char *name) : name(name) {}

__attribute__((noinline)) long complain(const char *what, long value) {
    if (value % 2 == 0 && value > 100)
        throw std::runtime_error(what);
    return std::printf("%s %ld\n", what, value) + own;
}

long Path::walk(long from, int steps) const {
    long total = from;
    for (int step = 1; step < steps; step++) {
        Point here = points[step % points.size()];
        total += distance(points[0], here); // stop: hot
        if (from < 0) {
            long excess = total * 3;
            try {
                total += complain("backwards", excess); // stop: cold
            } catch (const std::exception &error) {
                total += complain(error.what(), 1); // stop: handler
            }
        }
    }
    return total;
}

long scale(long value, long factor) {
    long product = value * factor;
    return product + own; // stop: hotcold's inlining
}

long guarded(long value, const Path &path) {
    if (__builtin_expect(value % 16 != 0, 1))
        return value + 1;
    long walked = path.walk(value, 4); // stop: past the guard
    return walked + path.walk(walked, 2);
}
} // namespace geo
