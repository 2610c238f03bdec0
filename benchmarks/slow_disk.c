/* Preloaded into a broker, this makes each of its syncs take DELAY_US longer. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    usleep(DELAY_US);
    return syscall(SYS_fsync, fd);
}

int fdatasync(int fd) {
    usleep(DELAY_US);
    return syscall(SYS_fdatasync, fd);
}
