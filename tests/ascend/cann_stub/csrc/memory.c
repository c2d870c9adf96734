/* Memory. Pages cost nothing until they are written. */
#include <pthread.h>
#include <sys/mman.h>

#include "stub.h"

static const size_t CARD_BYTES = (size_t)32 << 30;

enum { PINNED = CARDS };
typedef struct Block { char *start; size_t size; int owner; struct Block *next; } Block;
static Block *blocks;
static size_t used[CARDS + 1];
static pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;

static int allocate(void **pointer, size_t size, int owner) {
    if (owner < 0) return NO_CONTEXT;
    pthread_mutex_lock(&memory_lock);
    char *start = size > CARD_BYTES - used[owner] ? MAP_FAILED
        : mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start != MAP_FAILED) {
        Block *block = malloc(sizeof *block);
        *block = (Block){*pointer = start, size, owner, blocks};
        blocks = block;
        used[owner] += size;
    }
    pthread_mutex_unlock(&memory_lock);
    return start == MAP_FAILED ? NO_MEMORY : OK;
}

static Block **link_to(const char *address) {
    Block **link = &blocks;
    while (*link && (address < (*link)->start || address > (*link)->start + (*link)->size)) link = &(*link)->next;
    return link;
}

int aclrtFree(void *pointer) {
    pthread_mutex_lock(&memory_lock);
    Block **link = link_to(pointer), *block = *link;
    if (block) {
        *link = block->next;
        used[block->owner] -= block->size;
        munmap(block->start, block->size + 1);
        free(block);
    }
    pthread_mutex_unlock(&memory_lock);
    return OK;
}

int aclrtPointerGetAttributes(const void *pointer, int *location) {
    enum { ON_HOST, ON_CARD, UNKNOWN };
    pthread_mutex_lock(&memory_lock);
    Block *block = *link_to(pointer);
    location[1] = !block ? UNKNOWN : block->owner == PINNED ? ON_HOST : ON_CARD;
    location[0] = location[1] == ON_CARD ? block->owner : 0;
    pthread_mutex_unlock(&memory_lock);
    return OK;
}

int aclrtMalloc(void **pointer, size_t size) { return allocate(pointer, size, card_in_use()); }
int aclrtMallocAlign32(void **pointer, size_t size) { return allocate(pointer, size, card_in_use()); }
int aclrtMallocHost(void **pointer, size_t size) { return allocate(pointer, size, PINNED); }
int aclrtMallocHostWithCfg(void **pointer, size_t size) { return allocate(pointer, size, PINNED); }
int aclrtFreeHost(void *pointer) { return aclrtFree(pointer); }
int aclrtGetMemInfo(int kind, size_t *available, size_t *total) {
    int card = card_in_use();
    return card < 0 ? NO_CONTEXT : (*total = CARD_BYTES, *available = CARD_BYTES - used[card], OK);
}
int aclrtGetMemUsageInfo(int card, void *info, size_t room, size_t *count) { return *count = 0, OK; }
int aclrtMemcpy(void *to, size_t room, const void *from, size_t size) { return memmove(to, from, size), OK; }
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size) {
    if (graph_in_capture) return call_python("memmove", (Word[]){{(intptr_t)to}, {(intptr_t)from}, {size}});
    return memmove(to, from, size), OK;
}
int aclrtMemcpyAsyncWithCondition(void *to, size_t room, const void *from, size_t size) {
    return aclrtMemcpyAsync(to, room, from, size);
}
int aclrtMemcpyBatch(void **to, size_t *room, void **from, size_t *sizes, size_t count) {
    for (size_t i = 0; i < count; i++) memmove(to[i], from[i], sizes[i]);
    return OK;
}
int aclrtMemcpyBatchAsync(void **to, size_t *room, void **from, size_t *sizes, size_t count) {
    return aclrtMemcpyBatch(to, room, from, sizes, count);
}
int aclrtMemset(void *to, size_t room, int byte, size_t size) { return memset(to, byte, size), OK; }
int aclrtMemsetAsync(void *to, size_t room, int byte, size_t size) { return memset(to, byte, size), OK; }
int aclrtReserveMemAddress(void) { return UNSUPPORTED; } /* expandable segments */
int aclrtIpcMemGetExportKey(void) { return UNSUPPORTED; } /* tensors shared between processes */
