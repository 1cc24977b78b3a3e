// For the tests of debugging: a function that is only called through a pointer.
#include <stdio.h>
#include <stdlib.h>

static long triple(long value) {
    printf("%ld\n", value);
    return 3 * value;
}

long (*volatile chosen)(long) = triple;

int main(int count, char **arguments) {
    long sum = 0, rounds = atol(arguments[1]);
    for (long round = 0; round < rounds; round++)
        sum += chosen(round); // stop: call
    return sum < 0;
}
