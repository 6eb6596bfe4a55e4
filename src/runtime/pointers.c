/* Pointer queries. The driver knows only segments and pages, so its answers are corrected to
 * describe the block, and an address that the program does not hold looks as unknown as any other.
 */
#include "runtime/block.h"
#include "runtime/handlers.h"
#include "runtime/ipc.h"
#include "runtime/scope.h"

typedef enum {
    FOREIGN,
    NOT_HELD,
    HELD
} ownership;

static ownership look_up(CUdeviceptr addr, cua_block_view *view)
{
    cua_place place;
    if (!cua_block_locate(addr, &place))
        return cua_ipc_view_import(addr, view) ? HELD : FOREIGN;
    if (place.block) {
        const cua_block_state *state = cua_block_state_of(place.block);
        *view = (cua_block_view){.addr = place.block->addr,
                                 .bytes = place.block->requested_bytes,
                                 .buffer_id = state->buffer_id,
                                 .context = place.context->handle,
                                 .paged = place.extent.paged,
                                 .sync_memops = state->sync_memops};
    }
    cua_context_unlock(place.context);
    return place.block ? HELD : NOT_HELD;
}

/* Stores our answer and returns true, or leaves the attribute to the driver. */
static bool answer(const cua_block_view *view, CUpointer_attribute attribute, void *value)
{
    if (!value)
        return false;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = view->addr;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = view->bytes;
        return true;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = view->buffer_id;
        return true;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = view->context;
        return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: /* pages cannot be retained, so nor exported */
        if (view->paged)
            *(unsigned long long *)value = 0;
        return view->paged;
    default:
        return false;
    }
}

/* The driver has just stored a boolean, whose width it does not document. Its first byte decides.
 */
static void correct_flag(const cua_block_view *view, CUpointer_attribute attribute, void *value)
{
    if (value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        *(unsigned char *)value = view->sync_memops;
    if (value && attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE && view->paged)
        *(unsigned char *)value = 1;
}

CUresult cua_on_MemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr addr)
{
    cua_block_view view;
    ownership owned = look_up(addr, &view);
    CUresult result =
        cua_libcuda.MemGetAddressRange_v2(base, bytes, owned == NOT_HELD ? CUA_NO_SUCH_ADDR : addr);
    if (owned == HELD && result == CUDA_SUCCESS) {
        answer(&view, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, base);
        answer(&view, CU_POINTER_ATTRIBUTE_RANGE_SIZE, bytes);
    }
    return result;
}

CUresult cua_on_PointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr addr)
{
    cua_block_view view;
    ownership owned = look_up(addr, &view);
    if (owned == HELD && answer(&view, attribute, value))
        return CUDA_SUCCESS;
    CUresult result = cua_libcuda.PointerGetAttribute(value, attribute,
                                                      owned == NOT_HELD ? CUA_NO_SUCH_ADDR : addr);
    if (owned == HELD && result == CUDA_SUCCESS)
        correct_flag(&view, attribute, value);
    return result;
}

CUresult cua_on_PointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                     CUdeviceptr addr)
{
    cua_block_view view;
    ownership owned = look_up(addr, &view);
    CUresult result = cua_libcuda.PointerGetAttributes(count, attributes, values,
                                                       owned == NOT_HELD ? CUA_NO_SUCH_ADDR : addr);
    for (unsigned i = 0; owned == HELD && result == CUDA_SUCCESS && i < count; i++)
        if (!answer(&view, attributes[i], values[i]))
            correct_flag(&view, attributes[i], values[i]);
    return result;
}

/* VMM memory refuses the attribute, but a context can have it for all its memory (CUDA 12.1). */
static CUresult sync_memops_in_context(CUcontext handle)
{
    enum {
        CONTEXT_SYNC_MEMOPS = 0x80
    };
    cua_scope scope;
    unsigned flags;
    CUresult result = cua_scope_open(&scope, handle);
    if (result != CUDA_SUCCESS)
        return result;
    result = cua_libcuda.CtxGetFlags(&flags);
    if (result == CUDA_SUCCESS)
        result = cua_libcuda.CtxSetFlags(flags | CONTEXT_SYNC_MEMOPS);
    cua_scope_close(&scope);
    return result;
}

CUresult cua_on_PointerSetAttribute(const void *value, CUpointer_attribute attribute,
                                    CUdeviceptr addr)
{
    cua_block_view view;
    ownership owned = look_up(addr, &view);
    if (owned != HELD || !value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return cua_libcuda.PointerSetAttribute(value, attribute,
                                               owned == NOT_HELD ? CUA_NO_SUCH_ADDR : addr);

    /* Neighbours in the segment may need it too, so beneath the block it is never turned off. */
    bool on = *(const unsigned char *)value;
    CUresult result = !on          ? CUDA_SUCCESS
                      : view.paged ? sync_memops_in_context(view.context)
                                   : cua_libcuda.PointerSetAttribute(value, attribute, addr);
    cua_place place;
    if (result == CUDA_SUCCESS && cua_block_locate(addr, &place)) {
        if (place.block)
            cua_block_state_of(place.block)->sync_memops = on;
        cua_context_unlock(place.context);
    }
    return result;
}
