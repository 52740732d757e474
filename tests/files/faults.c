// Preloaded into `fit`. The call that $FAULT_AT counts to fails for lack of space, or with $FAULT_KILLS is
// the program's last. With $FAULT_PAUSES each call takes a while, and with $FAULT_PLAIN there are no hard
// links.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int fails(void) {
  static int calls;
  if (getenv("FAULT_PAUSES")) usleep(getpid() * 7919u * ++calls % 5000);
  if (!getenv("FAULT_AT") || ++calls != atoi(getenv("FAULT_AT"))) return 0;
  write(STDERR_FILENO, "fault!", 6);
  if (getenv("FAULT_KILLS")) raise(SIGKILL);
  errno = ENOSPC;
  return 1;
}

static int unsupported(void) {
  if (!getenv("FAULT_PLAIN")) return 0;
  errno = EOPNOTSUPP;
  return 1;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int rename(const char* from, const char* to) { return fails() ? -1 : REAL(rename)(from, to); }
int fsync(int file) { return fails() ? -1 : 0; }
int remove(const char* path) { return getenv("FAULT_KILLS") && fails() ? -1 : REAL(remove)(path); }
int link(const char* from, const char* to) { return unsupported() || fails() ? -1 : REAL(link)(from, to); }

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return unsupported() || fails() ? -1 : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

int open(const char* path, int flags, ...) {
  const int unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  va_list more;
  va_start(more, flags);
  const int mode = unnamed || (flags & O_CREAT) ? va_arg(more, int) : 0;
  va_end(more);
  return unnamed && unsupported() ? -1 : REAL(open)(path, flags, mode);
}
