/* Linked with a real CUDA runtime by test_handoff.py. That runtime cannot start on the simulator,
 * but by then it has looked up its driver functions, and their addresses are in its data. For each
 * memory call this prints the library that a look-up leads to, and whether the runtime holds that
 * address. */
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int cudaMalloc(void **pointer, size_t bytes);

typedef struct {
    uintptr_t runtime_code, wanted;
} search;

static bool contains(const struct dl_phdr_info *module, uintptr_t address)
{
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            address - module->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return true;
    }
    return false;
}

static int runtime_holds(struct dl_phdr_info *module, size_t size, void *argument)
{
    (void)size;
    const search *asked = argument;
    for (int i = 0; contains(module, asked->runtime_code) && i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        const void *data = (const void *)(module->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W &&
            memmem(data, segment->p_memsz, &asked->wanted, sizeof asked->wanted))
            return true;
    }
    return false;
}

int main(void)
{
    static const char *const names[] = {"cuMemAlloc", "cuMemAllocPitch", "cuMemFree",
                                        "cuMemGetInfo"};
    enum {
        ABI_VERSION = 3020
    };
    void *pointer;
    printf("cudaMalloc %d\n", cudaMalloc(&pointer, 1));

    int (*look_up)(const char *, void **, int, uint64_t) =
        (int (*)(const char *, void **, int, uint64_t))dlsym(dlopen("libcuda.so.1", RTLD_NOW),
                                                             "cuGetProcAddress");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        void *function;
        Dl_info owner;
        if (look_up(names[i], &function, ABI_VERSION, 0) || !dladdr(function, &owner))
            return 1;
        search asked = {(uintptr_t)cudaMalloc, (uintptr_t)function};
        printf("%s %s %s\n", names[i], basename(owner.dli_fname),
               dl_iterate_phdr(runtime_holds, &asked) ? "held" : "absent");
    }
    return 0;
}
