// why: a program that pins a library function to an old version gets that version, also through a pointer
#include <stdio.h>
#include <stdlib.h>

__asm__(".symver realpath, realpath@GLIBC_2.2.5");
char *(*volatile resolve)(const char *, char *) = realpath;

int main(void) { printf("%d %d\n", realpath("/", NULL) == NULL, resolve("/", NULL) == NULL); }
