// A program in two units for the tests of debugging. They stop at the lines that are marked.
#include <string>
#include <vector>

namespace geo {
struct Point {
    long x, y;
};

class Path {
public:
    explicit Path(const char *name);
    long walk(long from, int steps) const;
    std::vector<Point> points;

private:
    std::string name;
};

inline long distance(Point a, Point b) {
    long across = a.x > b.x ? a.x - b.x : b.x - a.x;
    long down = a.y > b.y ? a.y - b.y : b.y - a.y; // stop: compiler's inlining
    return across + down;
}

long scale(long value, long factor);
long guarded(long value, const Path &path);
long complain(const char *what, long value);
} // namespace geo
