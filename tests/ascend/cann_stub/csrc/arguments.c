/* The objects in which the plugin hands over a kernel's arguments. calls.py reads them. */
#include "stub.h"

enum { TENSOR, SCALAR, ARRAY, LIST };
enum { FLOAT = 0, INT64 = 9, COMPLEX128 = 17, BOOL = 12, MAX_DIMS = 64 };

/* Only a tensor points to memory that it does not own. Its `count` is its number of dimensions. */
typedef struct { int64_t kind, type, count, offset; void *data; int64_t sizes[MAX_DIMS], strides[MAX_DIMS]; } Argument;

static Argument *create(int kind, int type, uint64_t count, const void *data, size_t bytes) {
    Argument *argument = malloc(sizeof *argument + bytes);
    *argument = (Argument){kind, type, count, .data = argument + 1};
    if (bytes) memcpy(argument->data, data, bytes);
    return argument;
}

static int destroy(Argument *argument) {
    if (argument && argument->kind == LIST)
        for (int64_t i = 0; i < argument->count; i++) destroy(((Argument **)argument->data)[i]);
    free(argument);
    return OK;
}

Argument *aclCreateTensor(const int64_t *sizes, uint64_t dims, int type, const int64_t *strides, int64_t offset,
                          int format, const int64_t *storage_sizes, uint64_t storage_dims, void *data) {
    Argument *tensor = create(TENSOR, type, dims, NULL, 0);
    tensor->data = data;
    tensor->offset = offset;
    for (uint64_t d = 0; d < dims; d++) tensor->sizes[d] = sizes[d], tensor->strides[d] = strides[d];
    return tensor;
}

Argument *aclCreateScalar(void *value, int type) {
    return create(SCALAR, type, 1, value, type == COMPLEX128 ? 16 : type == BOOL ? 1 : type == FLOAT ? 4 : 8);
}
Argument *aclCreateIntArray(int64_t *items, uint64_t count) { return create(ARRAY, INT64, count, items, count * 8); }
Argument *aclCreateFloatArray(float *items, uint64_t count) { return create(ARRAY, FLOAT, count, items, count * 4); }
Argument *aclCreateBoolArray(char *items, uint64_t count) { return create(ARRAY, BOOL, count, items, count); }
Argument *aclCreateTensorList(Argument **items, uint64_t count) { return create(LIST, 0, count, items, count * 8); }
Argument *aclCreateScalarList(Argument **items, uint64_t count) { return create(LIST, 0, count, items, count * 8); }

int aclDestroyTensor(Argument *argument) { return destroy(argument); }
int aclDestroyScalar(Argument *argument) { return destroy(argument); }
int aclDestroyIntArray(Argument *argument) { return destroy(argument); }
int aclDestroyFloatArray(Argument *argument) { return destroy(argument); }
int aclDestroyBoolArray(Argument *argument) { return destroy(argument); }
int aclDestroyTensorList(Argument *argument) { return destroy(argument); }
int aclDestroyScalarList(Argument *argument) { return destroy(argument); }

/* The shape of an output that only the kernel could know. The plugin frees it. */
int aclGetViewShape(const Argument *tensor, int64_t **sizes, uint64_t *dims) {
    *sizes = memcpy(malloc(sizeof tensor->sizes), tensor->sizes, sizeof tensor->sizes);
    *dims = tensor->count;
    return OK;
}
