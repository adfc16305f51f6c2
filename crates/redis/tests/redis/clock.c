// Preloaded into redis-server, this adds the seconds in the file `clock` to the time of day.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
    char text[24] = {0};
    int result = syscall(SYS_gettimeofday, time, zone), file = open("clock", O_RDONLY);
    if (file >= 0) {
        if (read(file, text, sizeof text - 1) > 0) time->tv_sec += atol(text);
        close(file);
    }
    return result;
}
