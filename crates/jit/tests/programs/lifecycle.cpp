// why: constructors, destructors and exit handlers run in the native order, and are compiled late
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>

struct Noisy {
  std::string name;
  __attribute__((noinline)) Noisy(const char *name) : name(name) { std::printf("+%s\n", name); }
  __attribute__((noinline)) ~Noisy() { std::printf("-%s\n", name.c_str()); }
};

Noisy usual("usual");
Noisy early __attribute__((init_priority(200)))("early");
thread_local Noisy local("thread");

__attribute__((constructor(101))) static void first(int argc) { std::printf("first %d\n", argc); }
__attribute__((destructor(101))) static void last() { std::cout << "last\n"; }
__attribute__((destructor(300))) static void nearly_last() { std::cout << "nearly last\n"; }

__attribute__((noinline)) static void dive(int depth) {
  Noisy frame("frame");
  if (depth == 0) throw std::out_of_range("bottom");
  dive(depth - 1);
}

__attribute__((noinline)) static void leave() {
  static Noisy late("late");
  std::exit(local.name.size());
}

int main() {
  std::atexit([] { std::cout << "handler " << std::stod("2.5") << "\n"; });
  try {
    dive(2);
  } catch (const std::logic_error &error) {
    std::cout << error.what() << "\n";
  }
  try {
    return std::stoi("thrown inside the library");
  } catch (const std::invalid_argument &) {
    leave();
  }
}
