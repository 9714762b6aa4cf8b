/* A stand-in for NVML. STAND_IN_GPUS lists the GPUs' bus numbers in hex; "-" is one that is not
   permitted. The GPU on bus 10 is "GPU-10", and "MIG-10" is an instance on it. "MIG-10-3"
   is its GPU instance 3, and STAND_IN_MIG=3 makes that the only instance that NVML lists. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, NO_DRIVER = 9 };
enum { TIMEOUT = 10 };
typedef struct {
    char legacy[16];
    unsigned domain, bus, device, id, subsystem;
    char bus_id[32];
} Pci;

/* Handles are above 4 GB, as real ones are, so that a truncated pointer is noticed. */
static const uintptr_t GPU = 1ul << 40, MIG = 1ul << 41, EVENTS = 1ul << 42;
static unsigned buses[16], count, started;

int nvmlInit_v2(void) {
    if (!getenv("STAND_IN_GPUS")) return NO_DRIVER;
    char *list = strdup(getenv("STAND_IN_GPUS"));
    count = 0;
    for (char *word = strtok(list, ","); word; word = strtok(NULL, ","))
        buses[count++] = strtoul(word, NULL, 16);
    free(list);
    started = 1;
    return OK;
}

int nvmlShutdown(void) {
    started = 0;
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *out) {
    *out = count;
    return started ? OK : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *out) {
    *out = GPU | buses[index];
    return buses[index] ? OK : NO_PERMISSION;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *out) {
    unsigned bus = strtoul(uuid + 4, NULL, 16);
    const char *instance = strchr(uuid + 4, '-');
    *out = (uuid[0] == 'M' ? MIG : GPU) | bus | (instance ? atoi(instance + 1) << 8 : 0);
    for (unsigned index = 0; index < count; index++)
        if (buses[index] == bus) return OK;
    return NOT_FOUND;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(uintptr_t instance, uintptr_t *out) {
    *out = GPU | (instance & 0xff);
    return instance & MIG ? OK : INVALID;
}

int nvmlDeviceGetMaxMigDeviceCount(uintptr_t gpu, unsigned *out) {
    *out = 7;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t gpu, unsigned index, uintptr_t *out) {
    *out = MIG | index << 8 | (gpu & 0xff);
    return getenv("STAND_IN_MIG") && atoi(getenv("STAND_IN_MIG")) == index ? OK : NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(uintptr_t instance, unsigned *out) {
    *out = instance >> 8 & 0xff;
    return instance & MIG ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetComputeInstanceId(uintptr_t instance, unsigned *out) {
    *out = 0;
    return instance & MIG ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetPciInfo_v3(uintptr_t gpu, Pci *out) {
    snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", (unsigned)(gpu & 0xff));
    return gpu & GPU ? OK : INVALID;
}

int nvmlDeviceGetUUID(uintptr_t gpu, char *out, unsigned size) {
    snprintf(out, size, "GPU-%02x", (unsigned)(gpu & 0xff));
    return OK;
}

int nvmlDeviceGetName(uintptr_t gpu, char *out, unsigned size) {
    snprintf(out, size, "Stand-in");
    return OK;
}

int nvmlDeviceGetMinorNumber(uintptr_t gpu, unsigned *out) { return NOT_SUPPORTED; }

/* Health. Faults are lines of "BUS KIND NUMBER" in the file that STAND_IN_FAULTS names, which may
   grow at any time. tests/support/sick_gpus.py writes them. */

typedef struct {
    uintptr_t gpu;
    unsigned long long type, xid;
    unsigned gpu_instance, compute_instance;
} Event;

static long first_event[256]; /* by bus: 0, or 1 + the lines that there were at registering */
static long events_read;

/* Reads the line with this index. Returns 0 if there is none. */
static int line_at(long index, unsigned *bus, char kind[16], unsigned long long *number) {
    const char *path = getenv("STAND_IN_FAULTS");
    FILE *file = path ? fopen(path, "r") : NULL;
    int found = file != NULL;
    while (found && index-- >= 0) found = fscanf(file, "%x %15s %llu", bus, kind, number) == 3;
    if (file) fclose(file);
    return found;
}

/* The number on the GPU's last line of this kind, or 0. */
static unsigned long long latest(uintptr_t gpu, const char *wanted) {
    unsigned bus;
    char kind[16];
    unsigned long long number, result = 0;
    for (long index = 0; line_at(index, &bus, kind, &number); index++)
        if (bus == (gpu & 0xff) && !strcmp(kind, wanted)) result = number;
    return result;
}

static int status(uintptr_t gpu) {
    if (!(gpu & GPU)) return INVALID;
    if (latest(gpu, "crash")) abort();
    while (latest(gpu, "hang")) usleep(10000);
    return latest(gpu, "status");
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, uintptr_t *out) {
    unsigned bus = strtoul(strchr(address, ':') + 1, NULL, 16);
    *out = GPU | bus;
    for (unsigned index = 0; index < count; index++)
        if (buses[index] == bus) return status(*out);
    return NOT_FOUND;
}

int nvmlDeviceGetIndex(uintptr_t gpu, unsigned *out) {
    for (*out = 0; buses[*out] != (gpu & 0xff);) ++*out;
    return status(gpu);
}

int nvmlDeviceGetTotalEccErrors(uintptr_t gpu, int type, int counter, unsigned long long *out) {
    *out = latest(gpu, type == 1 && counter == 0 ? "ecc" : "other-ecc");
    return status(gpu);
}

int nvmlDeviceGetRemappedRows(uintptr_t gpu, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = *pending = latest(gpu, "remapped");
    *failed = latest(gpu, "remap-failed");
    return status(gpu);
}

int nvmlDeviceGetCurrentClocksEventReasons(uintptr_t gpu, unsigned long long *out) {
    *out = latest(gpu, "clocks");
    return status(gpu);
}

typedef struct {
    unsigned field, scope;
    long long timestamp, latency;
    int type, status;
    unsigned long long value;
} FieldValue;

int nvmlDeviceGetFieldValues(uintptr_t gpu, int count, FieldValue *values) {
    for (FieldValue *value = values; value < values + count; value++) {
        char kind[16];
        snprintf(kind, sizeof kind, "field-%u", value->field);
        value->value = latest(gpu, kind);
        value->status = OK;
        value->type = value->field == 230 ? 1 : 3; /* 32 or 64 bits */
        if (value->type == 1) value->value |= 0xdeadull << 32; /* the rest of the union */
    }
    return status(gpu);
}

int nvmlEventSetCreate(uintptr_t *out) {
    *out = EVENTS;
    return OK;
}

int nvmlDeviceRegisterEvents(uintptr_t gpu, unsigned long long types, uintptr_t set) {
    if (types != 8 || set != EVENTS) return INVALID;
    unsigned bus;
    char kind[16];
    unsigned long long number;
    long lines = 0;
    while (line_at(lines, &bus, kind, &number)) lines++;
    first_event[gpu & 0xff] = 1 + lines;
    /* Tells the test that the baseline is taken. */
    FILE *file = getenv("STAND_IN_FAULTS") ? fopen(getenv("STAND_IN_FAULTS"), "a") : NULL;
    if (file) {
        fprintf(file, "%02x registered %d\n", (unsigned)(gpu & 0xff), getpid());
        fclose(file);
    }
    return latest(gpu, "no-events") ? NOT_SUPPORTED : OK;
}

static int next_event(Event *out) {
    unsigned bus;
    char kind[16];
    while (line_at(events_read, &bus, kind, &out->xid)) {
        events_read++;
        out->gpu = GPU | bus;
        out->type = 8;
        out->gpu_instance = out->compute_instance = -1;
        if (sscanf(kind, "xid-in-%u", &out->gpu_instance) == 1) out->compute_instance = 0;
        if (!strncmp(kind, "xid", 3) && first_event[bus] && events_read >= first_event[bus]) return OK;
    }
    return TIMEOUT;
}

int nvmlEventSetWait_v2(uintptr_t set, Event *out, unsigned milliseconds) {
    if (set != EVENTS) return INVALID;
    while (next_event(out) != OK) {
        if (!milliseconds--) return TIMEOUT;
        usleep(1000);
    }
    return OK;
}
