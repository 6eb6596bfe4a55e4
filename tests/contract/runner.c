/* Runs the contract cases, each in a fresh process, on whichever libcuda.so.1 the loader finds. */
#include <fcntl.h>
#include <ftw.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

enum {
    MAX_JOBS = 64,
    CASE_LIMIT_S = 60,
    EXIT_USAGE = 2
};

static const char usage[] =
    "usage: contract [--preload LIBRARY] [--way WAY] [--jobs N] [--no-wait] [--list] [CASE...]\n"
    "       contract --device\n"
    "  --preload  libcualloc.so; without it only the native ways run\n"
    "  --no-wait  make the simulator's context-wide waits do nothing, to show what then fails\n";

typedef struct {
    pid_t pid;
    int transcript;
    time_t deadline;
    const way *how;
    const contract_case *entry;
} job;

typedef struct {
    const char *preload;
    const way *only_way;
    char **names;
    size_t name_count, job_limit;
    bool list, simulated;

    job jobs[MAX_JOBS];
    size_t job_count;
    unsigned passed, skipped, failed;
} runner;

static time_t seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

static void set_environment(const runner *run, const way *how, const contract_case *entry)
{
    static char conf[256];
    const char *added = entry->conf ? entry->conf : "";
    snprintf(conf, sizeof conf, "CUALLOC_CONF=%s%s%s", how->conf, *how->conf && *added ? "," : "",
             added);
    putenv(conf);
    if (how->traits & PRELOAD)
        setenv("LD_PRELOAD", run->preload, true);
    if (how->sim_driver)
        setenv("CUALLOC_SIM_DRIVER", how->sim_driver, true);
    if (entry->env)
        putenv((char *)entry->env);
}

static void start_job(runner *run, const way *how, const contract_case *entry)
{
    int transcript = memfd_create("transcript", MFD_CLOEXEC);
    CHECK(transcript >= 0 && fcntl(transcript, F_SETFL, O_APPEND) == 0);
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        CHECK(dup2(transcript, STDERR_FILENO) == STDERR_FILENO);
        set_environment(run, how, entry);
        exec_case(how, entry->name);
    }
    run->jobs[run->job_count++] = (job){pid, transcript, seconds_now() + CASE_LIMIT_S, how, entry};
}

static void print_transcript(int transcript)
{
    FILE *file = fdopen(dup(transcript), "r");
    CHECK(file);
    rewind(file);
    for (char line[1024]; fgets(line, sizeof line, file);)
        printf("       %s", line);
    fclose(file);
}

static void print_result(const char *result, const way *how, const contract_case *entry)
{
    printf("%-6s %-11s %s%s\n", result, how->name, entry->name,
           entry->needs & CUALLOC_ONLY ? " (cualloc's own)" : "");
}

static job *await_a_job(runner *run, int *status)
{
    for (;; pause_ms(1)) {
        for (job *next = run->jobs; next < run->jobs + run->job_count; next++) {
            if (waitpid(next->pid, status, WNOHANG) == next->pid)
                return next;
            if (seconds_now() > next->deadline)
                kill(next->pid, SIGKILL);
        }
    }
}

static void finish_a_job(runner *run)
{
    int status = 0;
    job *done = await_a_job(run, &status);

    bool skipped = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED;
    run->passed += status == 0;
    run->skipped += skipped;
    run->failed += status != 0 && !skipped;
    print_result(status == 0 ? "ok" : skipped ? "skip" : "FAIL", done->how, done->entry);
    if (status != 0)
        print_transcript(done->transcript);
    if (WIFSIGNALED(status))
        printf("       %s\n", WTERMSIG(status) == SIGKILL ? "Hung" : strsignal(WTERMSIG(status)));
    close(done->transcript);
    *done = run->jobs[--run->job_count];
}

static bool is_chosen(const runner *run, const way *how, const contract_case *entry)
{
    unsigned traits =
        how->traits | (run->simulated ? SIMULATOR : 0) | (how->traits & PAGES ? 0 : NO_PAGES);
    if ((entry->needs & HELPER) || (entry->needs & WAY_TRAITS & ~traits))
        return false;
    if ((run->only_way && how != run->only_way) || (how->sim_driver && !run->simulated) ||
        ((how->traits & PRELOAD) && !run->preload))
        return false;
    bool named = run->name_count == 0;
    for (size_t i = 0; i < run->name_count; i++)
        named |= strcmp(run->names[i], entry->name) == 0;
    return named;
}

/* Each simulated process has devices of its own, but a real GPU is shared. */
static void run_cases(runner *run, bool whole_device)
{
    size_t limit = whole_device && !run->simulated ? 1 : run->job_limit;
    for (const way *how = ways; how < ways + way_count; how++) {
        for (const contract_case *entry = first_case(); entry; entry = entry->next) {
            if (!is_chosen(run, how, entry) || whole_device != !!(entry->needs & WHOLE_DEVICE))
                continue;
            if (run->list) {
                print_result("case", how, entry);
                continue;
            }
            if (run->job_count == limit)
                finish_a_job(run);
            start_job(run, how, entry);
        }
    }
    while (run->job_count)
        finish_a_job(run);
}

static _Noreturn void refuse(const char *what, const char *text)
{
    fprintf(stderr, "contract: %s: %s\n%s", what, text, usage);
    exit(EXIT_USAGE);
}

static void parse_arguments(runner *run, int argc, char **argv)
{
    static const struct option options[] = {
        {"preload", required_argument, NULL, 'p'}, {"way", required_argument, NULL, 'w'},
        {"jobs", required_argument, NULL, 'j'},    {"no-wait", no_argument, NULL, 'n'},
        {"list", no_argument, NULL, 'l'},          {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'p')
            run->preload = realpath(optarg, NULL);
        else if (option == 'w')
            run->only_way = find_way(optarg);
        else if (option == 'j')
            run->job_limit = cua_min(cua_max(strtoul(optarg, NULL, 10), 1), MAX_JOBS);
        else if (option == 'n')
            setenv(NO_WAIT_VARIABLE, "1", true);
        else if (option == 'l')
            run->list = true;
        else
            refuse("bad option", argv[optind - 1]);
        if ((option == 'p' && !run->preload) || (option == 'w' && !run->only_way))
            refuse(option == 'p' ? "no such library" : "no such way", optarg);
    }
    run->names = argv + optind;
    run->name_count = (size_t)(argc - optind);
    for (size_t i = 0; i < run->name_count; i++)
        if (!find_case(run->names[i]))
            refuse("no such case", run->names[i]);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void describe_device(void)
{
    char name[256];
    int count = 0, version = 0;
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    OK(cuDeviceGetName(name, sizeof name, 0));
    OK(cuDriverGetVersion(&version));
    printf("%d x %s, %s for CUDA %d.%d\n", count, name,
           CUALLOC_SIM(present) ? "simulated driver" : "driver", version / 1000,
           version % 1000 / 10);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--device") == 0) {
        describe_device();
        return EXIT_SUCCESS;
    }
    if (argc == 4 && strcmp(argv[1], CHILD_FLAG) == 0) {
        const way *how = find_way(argv[2]);
        const contract_case *entry = find_case(argv[3]);
        CHECK(how && entry);
        run_case(how, entry);
        return EXIT_SUCCESS;
    }

    static runner run = {.job_limit = 1};
    run.simulated = CUALLOC_SIM(present) != NULL;
    parse_arguments(&run, argc, argv);
    setlinebuf(stdout);

    char dumps[] = "/tmp/cualloc-contract-XXXXXX";
    CHECK(mkdtemp(dumps));
    setenv("CUALLOC_DIR", dumps, true);
    setenv("CUALLOC_SIM_DEVICES", "2", false);
    run_cases(&run, false);
    run_cases(&run, true);
    nftw(dumps, remove_entry, 1, FTW_DEPTH | FTW_PHYS);

    if (run.list)
        return EXIT_SUCCESS;
    printf("%u passed, %u failed, %u skipped, on %s\n", run.passed, run.failed, run.skipped,
           run.simulated ? "the simulator" : "a GPU");
    return run.failed || !run.passed ? EXIT_FAILURE : EXIT_SUCCESS;
}
