#include "shapes.h"
#include <cstdio>
#include <cstdlib>

using namespace geo;

static volatile long own = 11;

__attribute__((noinline)) static long spread(int count, long seed) {
    long values[count];
    for (int index = 0; index < count; index++)
        values[index] = scale(seed, index);
    return values[seed % count] + complain("spread", count) + values[0]; // stop: array
}

__attribute__((noinline)) long run(const Path &path, long rounds, long sign) {
    long sum = own;
    for (long round = 0; round < rounds; round++) {
        sum += scale(round, 3);
        sum += guarded(round, path);
    }
    return sum + path.walk(sign, 9);
}

int main(int count, char **arguments) {
    // The name fills the string's own buffer, whose unused bytes would differ from run to run.
    Path path("a closed square");
    path.points = {{0, 0}, {4, 0}, {4, 5}, {0, 5}};
    long sum = run(path, std::atol(arguments[1]), std::atol(arguments[2]));
    auto finish = [&](int extra) __attribute__((noinline)) { return sum + spread(count + extra, 5); };
    std::printf("%ld\n", finish(1));
}
