// Preloaded into cudascout, to simulate what a test cannot arrange without root.
//
// FAULT_INDEX=N with FAULT_KIND=kill   SIGKILL before the Nth change to the file system.
// FAULT_INDEX=N with FAULT_KIND=full   From the Nth change on, whatever needs space fails.
// FAULT_NETWORK_FILE_SYSTEM=1          Hard links and directory exchanges are not supported.
// FAULT_HIDES_COMPILERS=1              The system has no g++ and no clang++.

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CALL_ORIGINAL(name, ...) \
    reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

static const char *get_setting(const char *name) {
    return strcmp(program_invocation_short_name, "cudascout") == 0 ? getenv(name) : nullptr;
}

// Counts one change, and returns whether it must fail.
static bool record_change(bool needs_space) {
    static int change_count = 0;
    const char *index = get_setting("FAULT_INDEX");
    if (!index || ++change_count < atoi(index)) return false;
    if (strcmp(getenv("FAULT_KIND"), "kill") == 0) raise(SIGKILL);
    if (needs_space) errno = ENOSPC;
    return needs_space;
}

static bool is_unsupported(int error) {
    if (!get_setting("FAULT_NETWORK_FILE_SYSTEM")) return false;
    errno = error;
    return true;
}

extern "C" {
int rename(const char *from, const char *to) {
    record_change(false);
    return CALL_ORIGINAL(rename, from, to);
}

int renameat2(int from_directory, const char *from, int to_directory, const char *to, unsigned flags) {
    if (is_unsupported(EINVAL)) return -1;
    record_change(false);
    return CALL_ORIGINAL(renameat2, from_directory, from, to_directory, to, flags);
}

int mkdir(const char *path, mode_t mode) noexcept {
    return access(path, F_OK) != 0 && record_change(true) ? -1 : CALL_ORIGINAL(mkdir, path, mode);
}

int linkat(int from_directory, const char *from, int to_directory, const char *to, int flags) noexcept {
    if (is_unsupported(EPERM) || record_change(true)) return -1;
    return CALL_ORIGINAL(linkat, from_directory, from, to_directory, to, flags);
}

int symlink(const char *target, const char *path) noexcept {
    return record_change(true) ? -1 : CALL_ORIGINAL(symlink, target, path);
}

int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    int mode = va_arg(arguments, int);
    va_end(arguments);
    if (flags & O_CREAT && access(path, F_OK) != 0 && record_change(true)) return -1;
    return CALL_ORIGINAL(open64, path, flags, mode);
}

ssize_t write(int descriptor, const void *bytes, size_t size) {
    struct stat status;
    bool is_file = descriptor > 2 && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    return is_file && record_change(true) ? -1 : CALL_ORIGINAL(write, descriptor, bytes, size);
}

int statx(int directory, const char *path, int flags, unsigned mask, struct statx *result) noexcept {
    // If its first call fails, Rust's library tests for statx with a null `path`, which glibc
    // declares as non-null.
    const char *volatile nullable_path = path;
    bool is_hidden = get_setting("FAULT_HIDES_COMPILERS") && nullable_path && strstr(path, "g++");
    if (is_hidden && (!strncmp(path, "/usr/", 5) || !strncmp(path, "/opt/rh/", 8))) {
        errno = ENOENT;
        return -1;
    }
    return CALL_ORIGINAL(statx, directory, path, flags, mask, result);
}
}
