/* An LD_PRELOAD library that logs the files that a solver uses. It needs no privileges.
 *
 * FABNESO_TRACE_LOG is the log, in the run directory. An entry is a kind, a path and a NUL byte;
 * solver/tracing/events.py lists the kinds. A symlink from the run directory into
 * FABNESO_TRACE_SHARED is replaced by a private copy before it is opened for writing.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SEEN_COUNT 2048
#define LOAD_NEXT(name) static int (*next)(); if (!next) next = dlsym(RTLD_NEXT, #name)
#define HOOK(type, name, parameters) \
  type hook_##name parameters __asm__(#name); type hook_##name parameters

static char log_path[PATH_MAX], shared_root[PATH_MAX], rank[16];
static size_t root_length;
static int is_initialized, is_launcher, has_mpi;
static uint64_t seen_hashes[SEEN_COUNT];

static const char *const SYSTEM_PREFIXES[] = {
    "/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/lib/", "/lib64/", "/usr/lib", "/usr/share/",
    "/usr/include/", "/var/lib/", "/var/cache/", "/var/run/", "/var/spool/", NULL};
static const char *const LAUNCHERS[] = {
    "mpirun", "mpiexec", "srun", "aprun", "orte", "prte", "hydra_", NULL};

static int has_prefix(const char *text, const char *const *prefixes) {
  for (; *prefixes; prefixes++)
    if (!strncmp(text, *prefixes, strlen(*prefixes))) return 1;
  return 0;
}

static int open_directly(const char *path, int flags, int mode) {
  return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

static int is_in_run_directory(const char *path) {
  return !strncmp(path, log_path, root_length) && (!path[root_length] || path[root_length] == '/');
}

static int read_descriptor_path(int descriptor, char *path) {
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  ssize_t length = readlink(link, path, PATH_MAX - 1);
  path[length > 0 ? length : 0] = 0;
  return path[0] == '/';
}

static int build_absolute_path(int directory, const char *path, char *absolute) {
  size_t length = 0;
  if (!root_length || !path || !*path) return 0;
  if (*path != '/') {
    if (directory == AT_FDCWD ? !getcwd(absolute, PATH_MAX)
                              : !read_descriptor_path(directory, absolute)) return 0;
    length = strlen(absolute);
    absolute[length++] = '/';
  }
  if (length + strlen(path) >= PATH_MAX) return 0;
  strcpy(absolute + length, path);
  return 1;
}

static void append_entry(char kind, const char *label, const char *path) {
  char entry[PATH_MAX + 32];
  int length = snprintf(entry, sizeof entry, "%c%s%s", kind, label, path) + 1;
  uint64_t hash = 14695981039346656037ULL;
  for (int i = 0; i < length; i++) hash = (hash ^ (unsigned char)entry[i]) * 1099511628211ULL;
  if (seen_hashes[hash % SEEN_COUNT] == hash) return;
  seen_hashes[hash % SEEN_COUNT] = hash;
  /* The log is opened for each entry, because a program may close any descriptor. */
  int descriptor = open_directly(log_path, O_WRONLY | O_APPEND, 0);
  if (descriptor < 0) return;
  syscall(SYS_write, descriptor, entry, length);
  syscall(SYS_close, descriptor);
}

static void log_absolute_path(char kind, const char *path) {
  int is_inside = is_in_run_directory(path);
  if (is_launcher || (!is_inside && (kind == 'e' || has_prefix(path, SYSTEM_PREFIXES)))) return;
  append_entry(kind, "", path);
  if (kind == 'w' && is_inside && *rank && !has_mpi) append_entry('k', rank, path);
}

static void log_path_at(char kind, int directory, const char *path) {
  char absolute[PATH_MAX];
  int saved_errno = errno;
  if (build_absolute_path(directory, path, absolute)) log_absolute_path(kind, absolute);
  errno = saved_errno;
}

static int log_library(struct dl_phdr_info *library, size_t size, void *unused) {
  if (strstr(library->dlpi_name, "/libmpi") && !is_launcher) {
    has_mpi = 1;
    append_entry('p', "", "");
  }
  /* All ranks load the same libraries, and there may be thousands of ranks. */
  if (atoi(rank) == 0 && strchr(library->dlpi_name, '/')) log_path_at('r', AT_FDCWD, library->dlpi_name);
  return 0;
}

__attribute__((destructor)) static void log_libraries(void) {
  if (root_length) dl_iterate_phdr(log_library, NULL);
}

__attribute__((constructor)) static void initialize_tracing(void) {
  if (is_initialized) return;
  is_initialized = 1;
  const char *log = getenv("FABNESO_TRACE_LOG"), *shared = getenv("FABNESO_TRACE_SHARED"), *value;
  if (!log || *log != '/' || strlen(log) >= PATH_MAX || !shared) return;
  strcpy(log_path, log);
  snprintf(shared_root, sizeof shared_root, "%s/", shared);
  root_length = strrchr(log, '/') - log;
  if ((value = getenv("PMI_RANK")) || (value = getenv("PMIX_RANK")) ||
      (value = getenv("OMPI_COMM_WORLD_RANK")) || (value = getenv("SLURM_PROCID")))
    snprintf(rank, sizeof rank, "%d", atoi(value));
  is_launcher = has_prefix(program_invocation_short_name, LAUNCHERS);
  char program[PATH_MAX] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) > 0 && !is_launcher)
    append_entry('r', "", program);
  log_libraries();
}

static void copy_shared_file(const char *path, int flags) {
  char target[PATH_MAX], temporary[PATH_MAX + 16];
  if (!is_in_run_directory(path) || readlink(path, target, 1) < 0) return;
  int source = open_directly(path, O_RDONLY | O_NONBLOCK, 0);
  if (source < 0) return;
  if (read_descriptor_path(source, target) && !is_in_run_directory(target) &&
      !strncmp(target, shared_root, strlen(shared_root))) {
    flock(source, LOCK_EX);
    /* Another process may have made the copy while this one waited for the lock. */
    if (readlink(path, target, 1) >= 0) {
      snprintf(temporary, sizeof temporary, "%s.%d~", path, getpid());
      int copy = open_directly(temporary, O_WRONLY | O_CREAT | O_TRUNC, 0666);
      ssize_t count = copy < 0 ? -1 : !(flags & O_TRUNC);
      while (count > 0) count = sendfile(copy, source, NULL, 1 << 30);
      if (copy >= 0) close(copy);
      if (count || syscall(SYS_renameat2, AT_FDCWD, temporary, AT_FDCWD, path, 0)) unlink(temporary);
    }
  }
  close(source);
}

static int prepare_open(int directory, const char *path, int flags, char *absolute) {
  int saved_errno = errno;
  initialize_tracing();
  int is_traced = build_absolute_path(directory, path, absolute);
  if (is_traced && (flags & O_ACCMODE) != O_RDONLY) copy_shared_file(absolute, flags);
  errno = saved_errno;
  return is_traced;
}

static void log_open(const char *path, int flags, int descriptor) {
  char resolved[PATH_MAX], kind = 'r';
  int saved_errno = errno;
  if (descriptor < 0 || flags & O_PATH) kind = 'e';
  else if (flags & O_DIRECTORY) kind = 'l';
  else if (flags & (O_TRUNC | O_EXCL)) kind = 'w';
  else if ((flags & O_ACCMODE) != O_RDONLY) kind = 'a';
  log_absolute_path(kind, path);
  if (kind != 'e' && !has_prefix(path, SYSTEM_PREFIXES) &&
      read_descriptor_path(descriptor, resolved)) log_absolute_path(kind, resolved);
  errno = saved_errno;
}

#define TRACE_OPEN(name, directory, ...) \
  LOAD_NEXT(name); \
  char absolute[PATH_MAX]; \
  int is_traced = prepare_open(directory, path, flags, absolute); \
  int descriptor = next(__VA_ARGS__); \
  if (is_traced) log_open(absolute, flags, descriptor); \
  return descriptor
#define READ_MODE \
  va_list arguments; \
  va_start(arguments, flags); \
  int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, int) : 0; \
  va_end(arguments)
#define OPEN(name) HOOK(int, name, (const char *path, int flags, ...)) { \
  READ_MODE; TRACE_OPEN(name, AT_FDCWD, path, flags, mode); }
#define OPEN_AT(name) HOOK(int, name, (int directory, const char *path, int flags, ...)) { \
  READ_MODE; TRACE_OPEN(name, directory, directory, path, flags, mode); }
#define CREATE(name) HOOK(int, name, (const char *path, int mode)) { \
  int flags = O_WRONLY | O_TRUNC; TRACE_OPEN(name, AT_FDCWD, path, mode); }
OPEN(open) OPEN(open64) OPEN(__open_2) OPEN(__open64_2)
OPEN_AT(openat) OPEN_AT(openat64) OPEN_AT(__openat_2) OPEN_AT(__openat64_2)
CREATE(creat) CREATE(creat64)

static int parse_mode(const char *mode) {
  if (*mode == 'w') return O_WRONLY | O_TRUNC;
  return *mode == 'a' || strchr(mode, '+') ? O_RDWR : O_RDONLY;
}

#define OPEN_STREAM(name, parameters, ...) HOOK(FILE *, name, parameters) { \
  static FILE *(*next)(); \
  if (!next) next = dlsym(RTLD_NEXT, #name); \
  char absolute[PATH_MAX]; \
  int is_traced = prepare_open(AT_FDCWD, path, parse_mode(mode), absolute); \
  FILE *stream = next(__VA_ARGS__); \
  if (is_traced) log_open(absolute, parse_mode(mode), stream ? fileno(stream) : -1); \
  return stream; }
OPEN_STREAM(fopen, (const char *path, const char *mode), path, mode)
OPEN_STREAM(fopen64, (const char *path, const char *mode), path, mode)
OPEN_STREAM(freopen, (const char *path, const char *mode, FILE *old), path, mode, old)
OPEN_STREAM(freopen64, (const char *path, const char *mode, FILE *old), path, mode, old)

HOOK(void *, opendir, (const char *path)) {
  static void *(*next)(const char *);
  if (!next) next = dlsym(RTLD_NEXT, "opendir");
  log_path_at('l', AT_FDCWD, path);
  return next(path);
}

#define PROBE(name, directory, parameters, ...) HOOK(int, name, parameters) { \
  LOAD_NEXT(name); log_path_at('e', directory, path); return next(__VA_ARGS__); }
#define STAT(name) PROBE(name, AT_FDCWD, (const char *path, void *status), path, status)
#define VERSIONED_STAT(name) \
  PROBE(name, AT_FDCWD, (int version, const char *path, void *status), version, path, status)
#define STAT_AT(name) \
  PROBE(name, at, (int at, const char *path, void *status, int flags), at, path, status, flags)
STAT(stat) STAT(stat64) STAT(lstat) STAT(lstat64) STAT_AT(fstatat) STAT_AT(fstatat64)
VERSIONED_STAT(__xstat) VERSIONED_STAT(__xstat64) VERSIONED_STAT(__lxstat)
PROBE(access, AT_FDCWD, (const char *path, int mode), path, mode)
PROBE(faccessat, at, (int at, const char *path, int mode, int flags), at, path, mode, flags)

/* A file that gets a second name may be read under that name. Nektar++ renames old outputs. */
static int log_alias(int result, int at, const char *source, int to, const char *target) {
  if (result) return result;
  if (!strstr(target, ".bak")) log_path_at('r', at, source);
  log_path_at('w', to, target);
  return result;
}

#define ALIAS(name) HOOK(int, name, (const char *source, const char *target)) { \
  LOAD_NEXT(name); return log_alias(next(source, target), AT_FDCWD, source, AT_FDCWD, target); }
#define ALIAS_AT(name) \
  HOOK(int, name, (int at, const char *source, int to, const char *target, int flags)) { \
    LOAD_NEXT(name); return log_alias(next(at, source, to, target, flags), at, source, to, target); }
ALIAS(rename) ALIAS(link) ALIAS_AT(renameat) ALIAS_AT(renameat2) ALIAS_AT(linkat)

static int is_static_program(int descriptor) {
  ElfW(Ehdr) header;
  ElfW(Phdr) segment;
  if (pread(descriptor, &header, sizeof header, 0) != sizeof header) return 0;
  if (memcmp(header.e_ident, ELFMAG, SELFMAG)) return 0;
  for (int i = 0; i < header.e_phnum; i++)
    if (pread(descriptor, &segment, sizeof segment, header.e_phoff + i * sizeof segment) > 0 &&
        segment.p_type == PT_INTERP) return 0;
  return 1;
}

/* Log a program that is about to start, and whether it will run without this library. */
static int log_program(const char *path, char *const *environment) {
  int descriptor = open_directly(path, O_RDONLY | O_NONBLOCK, 0), variable_count = 0;
  if (descriptor < 0) return 0;
  for (; environment && *environment; environment++)
    variable_count += !strncmp(*environment, "FABNESO_TRACE_LOG=", 18) ||
                      (!strncmp(*environment, "LD_PRELOAD=", 11) && strstr(*environment, "trace_"));
  if (variable_count < 2 || is_static_program(descriptor)) append_entry('u', "", "");
  syscall(SYS_close, descriptor);
  const char *name = strrchr(path, '/');
  if (!has_prefix(name ? name + 1 : path, LAUNCHERS)) log_path_at('r', AT_FDCWD, path);
  return 1;
}

static void log_command(const char *name, int is_searched, char *const *environment) {
  const char *directories = getenv("PATH");
  char path[PATH_MAX];
  int saved_errno = errno;
  if (!root_length) return;
  if (!is_searched || strchr(name, '/')) log_program(name, environment);
  else for (directories = directories ? directories : "/bin:/usr/bin"; *directories;) {
    int length = strcspn(directories, ":");
    snprintf(path, sizeof path, "%.*s/%s", length, directories, name);
    if (log_program(path, environment)) break;
    directories += length + (directories[length] == ':');
  }
  errno = saved_errno;
}

#define EXECUTE(name, is_searched) HOOK(int, name, (const char *path, char **arguments)) { \
  LOAD_NEXT(name); log_command(path, is_searched, environ); return next(path, arguments); }
#define EXECUTE_WITH(name, is_searched) \
  HOOK(int, name, (const char *path, char **arguments, char **environment)) { \
    LOAD_NEXT(name); log_command(path, is_searched, environment); \
    return next(path, arguments, environment); }
#define SPAWN(name, is_searched) HOOK(int, name, (void *process, const char *path, void *actions, \
                                      void *attributes, char **arguments, char **environment)) { \
  LOAD_NEXT(name); log_command(path, is_searched, environment); \
  return next(process, path, actions, attributes, arguments, environment); }
EXECUTE(execv, 0) EXECUTE(execvp, 1) EXECUTE_WITH(execve, 0) EXECUTE_WITH(execvpe, 1)
SPAWN(posix_spawn, 0) SPAWN(posix_spawnp, 1)
