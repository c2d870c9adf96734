/* Cards. A context is its card's index plus one. */
#include "stub.h"

enum { CORES = 24, L2 = 192 << 20 };

static __thread int current = -1;
static int fallback = -1; /* the card of a thread that has chosen none */
static int started[CARDS];

int aclInit(const char *settings) {
    char text[4096] = "";
    FILE *file = settings ? fopen(settings, "r") : NULL;
    if (file) text[fread(text, 1, sizeof text - 1, file)] = 0, fclose(file);
    if (strstr(text, "\"default_device\"")) fallback = 0;
    return OK;
}

int card_in_use(void) {
    if (current < 0 && fallback >= 0) started[current = fallback] = 1;
    return current;
}

static int visible_cards(void) {
    const char *list = getenv("ASCEND_RT_VISIBLE_DEVICES");
    if (!list) return CARDS;
    int count = 0;
    for (long previous = -1;; count++) {
        char *end;
        long card = strtol(list, &end, 10);
        if (end == list || card < 0 || card >= CARDS) return count;
        if (card <= previous) return 0;
        previous = card;
        list = end + (*end == ',');
    }
}

int aclrtGetDeviceCount(uint32_t *count) { return (*count = visible_cards()) ? OK : BAD_CARD; }
int aclrtGetDevice(int *card) { return (*card = current < 0 ? fallback : current) < 0 ? NO_CONTEXT : OK; }
int aclrtSetDevice(int card) {
    if (card < 0 || card >= visible_cards()) return BAD_CARD;
    started[current = card] = 1;
    return OK;
}
int aclrtGetCurrentContext(intptr_t *context) { return (*context = card_in_use() + 1) ? OK : NO_CONTEXT; }
int aclrtSetCurrentContext(intptr_t context) { return aclrtSetDevice(context - 1); }
int aclrtGetPrimaryCtxState(int card, uint32_t *flags, int *active) {
    return card < 0 || card >= CARDS ? BAD_CARD : (*active = started[card], OK);
}
int aclrtGetLogicDevIdByUserDevId(int card, int *logical) { return *logical = card, OK; }
int aclrtDeviceCanAccessPeer(int *can, int card, int peer) { return *can = 1, OK; }
int aclrtDeviceGetUuid(int card, char *uuid) { return memset(uuid, card + 1, 16), OK; }
int aclrtGetDeviceUtilizationRate(int card, int *rates) { return memset(rates, 0, 4 * sizeof *rates), OK; }
int aclrtGetDeviceInfo(int card, int attribute, int64_t *value) { return *value = attribute == 302 ? L2 : CORES, OK; }
int aclGetDeviceCapability(int card, int attribute, int64_t *value) { return *value = attribute == 2 ? L2 : CORES, OK; }
int aclrtGetDeviceResLimit(int card, int kind, uint32_t *cores) { return *cores = CORES, OK; }
int aclrtGetSysParamOpt(int option, int64_t *value) { return *value = 0, OK; }
int aclGetCannAttribute(int attribute, int *value) { return *value = 1, OK; }
int aclGetCannAttributeList(const int **list, size_t *count) {
    static const int all[] = {0, 1, 2};
    return *list = all, *count = 3, OK;
}
size_t aclGetCompileoptSize(int option) { return sizeof "disable"; }
int aclGetCompileopt(int option, char *value, size_t size) { return snprintf(value, size, "disable"), OK; }
const char *aclrtGetSocName(void) { return "Ascend910B1"; }
int aclsysGetCANNVersion(int package, char *version) { return strcpy(version, "8.5.0"), OK; }
int aclsysGetVersionStr(const char *package, char *version) { return strcpy(version, "8.5.0"), OK; }
int drvGetDevNum(int *count) { return *count = CARDS, OK; }
