#include "capture/stack.h"

#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/macros.h"
#include "base/units.h"
#include "capture/places.h"
#include "capture/python.h"
#include "capture/table.h"
#include "capture/trail.h"
#include "capture/unwind.h"

enum {
    MAX_DEPTH = 256,
    HIDDEN_FRAMES = 16,    /* room for cualloc's, the runtime's, the driver's and CUPTI's */
    FRAMEWORK_FRAMES = 64, /* between a tensor's allocation and the operation that wanted it */
    MAX_NATIVE_FRAMES = MAX_DEPTH + HIDDEN_FRAMES + FRAMEWORK_FRAMES,
    THREAD_NAME_BYTES = 16,
};

static cua_unwinder *_Atomic chosen_unwinder;
static CUA_THREAD_LOCAL const char *runtime_call;
static CUA_THREAD_LOCAL uint64_t receiver = UINT64_MAX;

/* PyTorch runs a backward pass on threads of its own while the caller waits, and another thread's
 * frames cannot be read without the GIL. But the caller's last act is to allocate the first
 * gradient, so its stack is kept here until it next allocates. */
static _Atomic cua_stack_id backward_caller;
static CUA_THREAD_LOCAL cua_stack_id own_backward_call;

static void note_python_stack(cua_stack_id stack, bool starts_backward)
{
    if (starts_backward) {
        backward_caller = own_backward_call = stack;
    } else if (own_backward_call) {
        atomic_compare_exchange_strong(&backward_caller, &own_backward_call, CUA_STACK_NONE);
        own_backward_call = CUA_STACK_NONE;
    }
}

/* `words` has room for one more. */
static cua_stack_id intern(cua_stack_shape shape, const void **words, bool *added)
{
    if (runtime_call) {
        const cua_frame *call = cua_places_intern(CUA_FRAME_LABEL, runtime_call, "", 0);
        words[shape.native_count + shape.place_count] = call;
        shape.has_call = call != NULL;
    }
    return cua_table_intern(shape, words, added);
}

/* Inlined, since each frame of ours is one more to unwind. */
__attribute__((always_inline)) static inline uint16_t unwind(const void **words, unsigned depth)
{
    /* Threads may race to choose, with the same result. Waiting for another instead could deadlock,
     * since a library's constructor allocates with the loader's lock held. */
    cua_unwinder *unwinder = chosen_unwinder;
    if (CUA_UNLIKELY(!unwinder))
        chosen_unwinder = unwinder = cua_unwinder_choose();
    int count = unwinder((void **)words, (int)depth + HIDDEN_FRAMES);
    return count > 0 ? (uint16_t)count : 0;
}

static const cua_frame *thread_label(void)
{
    static CUA_THREAD_LOCAL const cua_frame *label;
    if (!label) {
        char name[THREAD_NAME_BYTES] = "", text[sizeof "thread " + THREAD_NAME_BYTES];
        prctl(PR_GET_NAME, name);
        (void)snprintf(text, sizeof text, "thread %s", name);
        label = cua_places_intern(CUA_FRAME_LABEL, text, "", 0);
    }
    return label;
}

static cua_stack_id capture_frameless(unsigned depth, const void **words)
{
    cua_stack_shape shape = {.depth = (uint16_t)depth,
                             .backward_caller = (uint16_t)backward_caller};
    shape.native_count = unwind(words, depth + FRAMEWORK_FRAMES);
    words[shape.native_count] = thread_label();
    shape.place_count = words[shape.native_count] != NULL;
    return intern(shape, words, &(bool){false});
}

static bool on_backward_thread(void)
{
    static const char start[] = "thread pt_autograd";
    const cua_frame *label = thread_label();
    return label && !strncmp(label->function, start, strlen(start));
}

static bool has_user_place(const void *const *places, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (!((const cua_frame *)places[i])->library)
            return true;
    return false;
}

__attribute__((noinline)) static cua_stack_id capture_under_python(unsigned depth, bool with_native)
{
    const void *words[MAX_NATIVE_FRAMES + MAX_DEPTH + 2], **places = words + MAX_NATIVE_FRAMES;
    cua_python_notes notes = {0};
    cua_stack_shape shape = {.depth = (uint16_t)depth};
    shape.place_count = (uint16_t)cua_python_walk(places, depth, &notes);
    bool by_user = shape.place_count && !((const cua_frame *)places[0])->library;
    receiver = notes.receiver || by_user ? notes.receiver : UINT64_MAX;
    if (!shape.place_count)
        return capture_frameless(depth, words);
    bool in_backward = on_backward_thread();
    if (in_backward && !has_user_place(places, shape.place_count))
        shape.backward_caller = (uint16_t)backward_caller;
    if (with_native) {
        unsigned count = unwind(words, depth);
        while (shape.native_count < count && !cua_python_is_interpreter(words[shape.native_count]))
            shape.native_count++;
        memmove(places - shape.native_count, words, shape.native_count * sizeof *words);
    }
    cua_stack_id stack = intern(shape, places - shape.native_count, &(bool){false});
    if (!in_backward) /* a pass that checkpointing begins there belongs to the outer one */
        note_python_stack(stack, notes.starts_backward);
    return stack;
}

static uintptr_t trail_kind(unsigned depth, unsigned reach)
{
    return depth << 16 | reach;
}

__attribute__((noinline)) static cua_stack_id capture_native(const cua_trailhead *head,
                                                             unsigned depth, unsigned reach)
{
    const void *words[MAX_NATIVE_FRAMES + 1];
    unsigned count = unwind(words, reach), own = 0;
    while (own < count && words[own] != head->return_address)
        own++;
    own = own < count ? own : 0;
    cua_stack_shape shape = {.depth = (uint16_t)depth, .native_count = (uint16_t)(count - own)};
    bool added = false;
    cua_stack_id stack = intern(shape, words + own, &added);
    if (!added)
        return stack;
    if (!runtime_call)
        cua_trail_learn(head, trail_kind(depth, reach), cua_table_get(stack));
    /* An interpreter that was opened late, or privately, shows itself in a stack. */
    const cua_module *python = cua_table_module(stack, "libpython");
    if (python)
        cua_python_seek(python->path);
    return stack;
}

__attribute__((always_inline)) static inline cua_stack_id capture(unsigned depth, bool is_tensor)
{
    depth = (unsigned)cua_min(depth, MAX_DEPTH);
    if (CUA_UNLIKELY(cua_python_now == CUA_PYTHON_UNSOUGHT))
        cua_python_seek(NULL);
    if (cua_python_now == CUA_PYTHON_READY)
        return capture_under_python(depth, !is_tensor);
    unsigned reach = depth + (is_tensor ? FRAMEWORK_FRAMES : 0);
    cua_trailhead head = CUA_TRAILHEAD();
    cua_stack_id known =
        runtime_call ? CUA_STACK_NONE : cua_trail_follow(&head, trail_kind(depth, reach));
    return CUA_LIKELY(known) ? known : capture_native(&head, depth, reach);
}

__attribute__((noinline)) cua_stack_id cua_stack_capture(unsigned depth)
{
    return capture(depth, false);
}

__attribute__((noinline)) cua_stack_id cua_stack_capture_tensor(unsigned depth)
{
    return capture(depth, true);
}

void cua_stack_set_call(const char *name)
{
    runtime_call = name;
}

uint64_t cua_stack_receiver(void)
{
    return receiver;
}

cua_stack_id cua_stack_label(const char *label)
{
    const void *place = cua_places_intern(CUA_FRAME_LABEL, label, "", 0);
    bool added;
    return place ? cua_table_intern((cua_stack_shape){.place_count = 1}, &place, &added)
                 : CUA_STACK_OVERFLOW;
}

bool cua_stack_passes_through(cua_stack_id stack, const char *prefix)
{
    return cua_table_module(stack, prefix) != NULL;
}
