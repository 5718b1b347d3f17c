// Carries a launch to an emulated process and back, through one shared file. `cc` builds it twice: into
// that process, after the kernel's source, and with GUEST naming the result, into the host's library.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PADDED(bytes) (((bytes) + 63) / 64 * 64)

// What starts the file. The buffers follow it.
typedef struct {
    uint64_t first, end, fault[4], bytes[BUFFERS + 1];
    uint32_t count[3], words[WORDS];
} Header;

#ifndef GUEST

int main(void) {
    Header* header = mmap(0, lseek(0, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, 0, 0);
    struct { void* start; u64 bytes; } buffers[BUFFERS + 1];
    char* next = (char*)header + PADDED(sizeof *header);
    for (int at = 0; at < BUFFERS; next += PADDED(header->bytes[at]), at++) buffers[at].start = next;
    Launch launch = {(void*)buffers, header->words, {0}, ~0ull};
    memcpy(launch.count, header->count, sizeof launch.count);
    u8* scratch = aligned_alloc(64, PADDED(SCRATCH + 1));
    cubecl_run(&launch, header->first, header->end, (Fault*)header->fault, scratch);
}

#else

#include <spawn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>

__asm__(".section .rodata\nguest: .incbin \"" GUEST "\"\nguest_end:\n.text");
__attribute__((visibility("hidden"))) extern const char guest[], guest_end[];

typedef struct {
    const struct { char* start; uint64_t bytes; }* buffers;
    const uint32_t* words;
    uint32_t count[3];
} Launch;

static void require(int holds, const char* what) {
    if (!holds) fprintf(stderr, "the bridge to QEMU cannot %s\n", what), abort();
}

void cubecl_run(const Launch* launch, uint64_t first, uint64_t end, void* fault) {
    uint64_t bytes = PADDED(sizeof(Header));
    for (int at = 0; at < BUFFERS; at++) bytes += PADDED(launch->buffers[at].bytes);
    int data = syscall(SYS_memfd_create, "data", 1), code = syscall(SYS_memfd_create, "code", 1);
    require(write(code, guest, guest_end - guest) == guest_end - guest, "write the program");
    require(!ftruncate(data, bytes), "make the file");
    Header* header = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, data, 0);
    header->first = first, header->end = end;
    memcpy(header->fault, fault, sizeof header->fault);
    memcpy(header->count, launch->count, sizeof header->count);
    memcpy(header->words, launch->words, sizeof header->words);
    char *const start = (char*)header + PADDED(sizeof *header), *next = start;
    for (int at = 0; at < BUFFERS; next += PADDED(header->bytes[at]), at++)
        memcpy(next, launch->buffers[at].start, header->bytes[at] = launch->buffers[at].bytes);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, data, 0);
    posix_spawn_file_actions_adddup2(&files, code, 1);
    char* command[] = {"qemu-aarch64", "-cpu", "neoverse-n1", "/proc/self/fd/1", 0};
    int child, status = 1;
    require(!posix_spawnp(&child, command[0], &files, 0, command, 0), "start qemu-aarch64");
    require(waitpid(child, &status, 0) == child && status == 0, "finish the kernel");

    memcpy(fault, header->fault, sizeof header->fault);
    next = start;
    // A buffer that is only read may lie in memory that cannot be written.
    for (int at = 0; at < BUFFERS; next += PADDED(header->bytes[at]), at++)
        if (memcmp(launch->buffers[at].start, next, header->bytes[at]))
            memcpy(launch->buffers[at].start, next, header->bytes[at]);
    posix_spawn_file_actions_destroy(&files);
    munmap(header, bytes), close(data), close(code);
}

#endif
