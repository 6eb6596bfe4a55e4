/* Hands out our hooks to whoever looks the driver's functions up. The real look-up always runs
 * first, and only a successful answer whose ABI we know is replaced. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "base/library.h"
#include "driver/libcuda.h"
#include "hooks.h"
#include "runtime/company.h"

typedef struct {
    const char *symbol, *name;
    int version;
    cuuint64_t flags;
    void *hook;
    size_t real_offset; /* in cua_libcuda */
} hook_entry;

static const hook_entry hooks[] = {
#define X(symbol, name, version, flags, parameters, arguments) \
    {"cu" #symbol, "cu" #name,        version,                 \
     flags,        cua_hook_##symbol, offsetof(cua_libcuda_functions, symbol)},
    CUA_HOOKS(X)
#undef X
};

static void *real_function(const hook_entry *entry)
{
    return *(void *const *)((const char *)&cua_libcuda + entry->real_offset);
}

/* Whether `answer` is the very function that the entry describes. A newer driver may answer a newer
 * version with another ABI, so version numbers alone cannot tell. */
static bool describes(const hook_entry *entry, const void *answer)
{
    if (answer == real_function(entry))
        return true;
    void *known = NULL;
    CUresult result =
        CUA_LIBCUDA_HAS(GetProcAddress_v2)
            ? cua_libcuda.GetProcAddress_v2(entry->name, &known, entry->version, entry->flags, NULL)
            : cua_libcuda.GetProcAddress(entry->name, &known, entry->version, entry->flags);
    return result == CUDA_SUCCESS && known == answer;
}

static CUresult substitute(CUresult result, const char *name, void **found, int version,
                           cuuint64_t flags)
{
    if (result != CUDA_SUCCESS || !name || !found || !*found)
        return result;
    for (size_t i = CUA_COUNT(hooks); i-- > 0;) {
        const hook_entry *entry = &hooks[i];
        if (strcmp(entry->name, name) == 0 && entry->version <= version &&
            (entry->flags == CUA_LEGACY || entry->flags == flags) &&
            real_function(entry) != (void *)cua_libcuda_missing && describes(entry, *found)) {
            *found = entry->hook;
            cua_company_changed();
            break;
        }
    }
    return result;
}

#define X(symbol, base_name, since, stream_flags, parameters, arguments)              \
    CUresult cua_hook_##symbol parameters                                             \
    {                                                                                 \
        if (!cua_libcuda_bind())                                                      \
            return CUDA_ERROR_NOT_INITIALIZED;                                        \
        return substitute(cua_libcuda.symbol arguments, name, found, version, flags); \
    }
CUA_LOOKUP_HOOKS(X)
#undef X

static const hook_entry *entry_for(const char *symbol)
{
    for (size_t i = 0; i < CUA_COUNT(hooks); i++)
        if (strcmp(hooks[i].symbol, symbol) == 0)
            return &hooks[i];
    return NULL;
}

/* RTLD_NEXT counts from the return address, which a tail call would make the caller's. */
static void *find_after_us(const char *symbol)
{
    void *volatile found = cua_library_dlsym()(RTLD_NEXT, symbol);
    return found;
}

/* The real dlsym is the last dl call made here, which leaves dlerror as the caller expects it. */
static void *hooked_dlsym(void *handle, const char *symbol)
{
    const hook_entry *entry = entry_for(symbol);
    int saved_errno = errno;
    bool bound = cua_libcuda_bind();
    errno = saved_errno;

    if (handle == RTLD_DEFAULT || handle == RTLD_NEXT)
        return find_after_us(symbol);
    void *found = cua_library_dlsym()(handle, symbol);
    if (found == entry->hook && !bound) /* the main program's handle searches us too */
        return find_after_us(symbol);
    if (!bound || found != real_function(entry))
        return found;
    cua_company_changed();
    return entry->hook;
}

/* Whether the global scope rightly offers this hook: a probe for CUDA must not find a function that
 * only cualloc has. */
static bool backed_by_driver(const hook_entry *entry)
{
    int saved_errno = errno;
    bool backed = cua_libcuda_bind() && real_function(entry) != (void *)cua_libcuda_missing;
    errno = saved_errno;
    return backed;
}

/* Called by the stub in dlsym.S, which jumps to the result with dlsym's own arguments. glibc works
 * out RTLD_NEXT and RTLD_DEFAULT from the return address, which a jump keeps. Sanitizers come
 * through here before their own state exists. */
cua_dlsym_fn *cua_choose_dlsym(void *handle, const char *symbol);

__attribute__((used, no_sanitize("address", "thread", "undefined"))) cua_dlsym_fn *
cua_choose_dlsym(void *handle, const char *symbol)
{
    const hook_entry *entry =
        symbol && symbol[0] == 'c' && symbol[1] == 'u' ? entry_for(symbol) : NULL;
    if (!entry || ((handle == RTLD_DEFAULT || handle == RTLD_NEXT) && backed_by_driver(entry)))
        return cua_library_dlsym();
    return hooked_dlsym;
}
