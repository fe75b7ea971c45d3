// Preloaded into blockd, it makes each read of the disk take 20 ms: asleep while there is a file
// named "blocking" in the current folder, and on the CPU while there is one named "computing".

#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>

enum { delay_ns = 20 * 1000 * 1000 };

static long long cpu_time_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int exists(const char* path) {
  struct stat status;
  return stat(path, &status) == 0;
}

ssize_t pread(int fd, void* buffer, size_t size, off_t offset) {
  if (exists("blocking")) nanosleep(&(struct timespec){.tv_nsec = delay_ns}, NULL);
  if (exists("computing")) {
    const long long end = cpu_time_ns() + delay_ns;
    while (cpu_time_ns() < end) {
    }
  }
  return preadv(fd, &(struct iovec){buffer, size}, 1, offset);
}
