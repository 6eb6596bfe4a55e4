/* Prints what a program that never uses CUDA can see of its own process.
 *
 * usage: nocuda_bystander [LIBRARY]   a copy of libnocuda_chain.so, to open locally */
#include <cuda.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>

#pragma weak cuMemAlloc_v2

static int entries_of(const char *folder)
{
    int count = 0;
    DIR *entries = opendir(folder);
    while (entries && readdir(entries))
        count++;
    if (entries)
        closedir(entries);
    return count;
}

static int handled_signals(void)
{
    int count = 0;
    struct sigaction action;
    for (int number = 1; number < NSIG; number++)
        count += sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL;
    return count;
}

static void probe(const char *label, void *handle, const char *symbol)
{
    errno = EDOM;
    int found = dlsym(handle, symbol) != NULL, kept = errno == EDOM;
    printf("%s %s: found %d, error %d, errno kept %d\n", label, symbol, found, !!dlerror(), kept);
}

int main(int argc, char **argv)
{
    printf("errno %d\n", errno);
    printf("dlerror %d\n", dlerror() != NULL);

    static const char *const symbols[] = {"puts", "cuMemAlloc_v2", "cuGetProcAddress", "cuserid",
                                          ""};
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        probe("default", RTLD_DEFAULT, symbols[i]);
        probe("next", RTLD_NEXT, symbols[i]);
        probe("program", dlopen(NULL, RTLD_LAZY), symbols[i]);
    }

    CUdeviceptr block = 0;
    printf("allocated %d\n", cuMemAlloc_v2 && cuMemAlloc_v2(&block, 1) == CUDA_SUCCESS);

    int (*chain_length)(void) = dlsym(RTLD_DEFAULT, "chain_length");
    printf("chain %d\n", chain_length ? chain_length() : 0);
    if (argc > 1) {
        int (*finds_itself)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "chain_finds_itself");
        printf("finds itself %d\n", finds_itself());
    }

    printf("driver loaded %d\n", dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != NULL);
    printf("unwinder loaded %d\n", dlopen("libunwind.so.8", RTLD_LAZY | RTLD_NOLOAD) != NULL);
    printf("descriptors %d\n", entries_of("/proc/self/fd"));
    printf("threads %d\n", entries_of("/proc/self/task"));
    printf("handled signals %d\n", handled_signals());
    return 0;
}
