// why: an exit handler that a destructor adds runs after all destructors
#include <stdio.h>
#include <stdlib.h>

static void handler(void) { puts("handler"); }
__attribute__((destructor)) static void last(void) { puts("last"); }
__attribute__((destructor)) static void first(void) { puts("first"), atexit(handler); }

int main(void) { puts("main"); }
