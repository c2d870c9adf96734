/* The way to the kernels and collectives, which are written in Python, and the report of those that are not written. */
#include <Python.h>
#include <pthread.h>

#include "stub.h"

static __thread char last_error[2000];

const char *aclGetRecentErrMsg(void) { return last_error; }

/* Python may catch the error, so the name also goes to a log, by which skipping.py skips the test. */
int not_computed(const char *name) {
    const char *path = getenv("CANN_STUB_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) fprintf(log, "%s\n", name), fclose(log);
    snprintf(last_error, sizeof last_error, "the CANN stub does not compute %s", name);
    return FAILED;
}

int aclopCompileAndExecute(const char *op) { return not_computed(op); }
int aclopCompileAndExecuteV2(const char *op) { return not_computed(op); }

typedef struct { const char *name; const Word *arguments; char *error; int status, is_computed; } Call;

static void *run(void *pointer) {
    Call *call = pointer;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("cann_stub.kernels");
    PyObject *error = module ? PyObject_CallMethod(module, "call", "sLL", call->name, call->arguments, graph_in_capture) : NULL;
    if (!error) PyErr_Print();
    else if (error == Py_None) call->status = OK;
    else if (error == Py_NotImplemented) call->is_computed = 0;
    else snprintf(call->error, sizeof last_error, "%s", PyUnicode_AsUTF8(error));
    Py_XDECREF(error);
    Py_XDECREF(module);
    PyGILState_Release(state);
    return NULL;
}

/* A new thread has none of the caller's modes: no autocast, tracer, profiler or dynamo sees the stub's own ops. */
int call_python(const char *name, const Word *arguments) {
    Call call = {name, arguments, last_error, .status = FAILED, .is_computed = 1};
    PyThreadState *caller = PyGILState_Check() ? PyEval_SaveThread() : NULL;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, &call) == 0) pthread_join(thread, NULL);
    if (caller) PyEval_RestoreThread(caller);
    return call.is_computed ? call.status : not_computed(name);
}
