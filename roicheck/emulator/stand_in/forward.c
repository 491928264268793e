/* The stand-in for libcuda.so.1 and the CUDA runtime. Each function hands its arguments to
 * `dispatch` in calls.py, in the interpreter that has loaded this library.
 *
 * All their parameters are passed as integers, so one signature serves. NAMES lists the functions.
 */
#include <stdint.h>

typedef uint64_t word;

enum { CUDA_ERROR_UNKNOWN = 999 };

/* These are in Python's stable ABI, so building needs none of its headers. */
int Py_IsInitialized(void), PyGILState_Ensure(void);
void PyGILState_Release(int), PyErr_Print(void), Py_DecRef(void *);
void PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
void *PyImport_ImportModule(const char *);
void *PyObject_CallMethod(void *, const char *, const char *, ...);
word PyLong_AsUnsignedLongLong(void *);

static word forward(const char *name, const word *arguments) {
    static void *module;
    if (!Py_IsInitialized()) return 0;
    int lock = PyGILState_Ensure();
    void *type, *value, *trace, *result = 0;
    PyErr_Fetch(&type, &value, &trace); /* a destructor may call while an exception is on its way */
    if (!module) module = PyImport_ImportModule("roicheck.emulator.stand_in.calls");
    if (module) result = PyObject_CallMethod(module, "dispatch", "sK", name, (word)arguments);
    word status = result ? PyLong_AsUnsignedLongLong(result) : CUDA_ERROR_UNKNOWN;
    if (result) Py_DecRef(result);
    else PyErr_Print();
    PyErr_Restore(type, value, trace);
    PyGILState_Release(lock);
    return status;
}

#define FUNCTION(name)                                                                     \
    __attribute__((visibility("default"))) word name(word a, word b, word c, word d, word e, \
                                                     word f, word g, word h, word i, word j, \
                                                     word k) {                             \
        return forward(#name, (word[]){a, b, c, d, e, f, g, h, i, j, k});                  \
    }

NAMES
