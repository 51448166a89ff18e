/* The functions that a GPU's driver gives device code. Each runs for one lane at a time. */
#include <stdio.h>

#include "emulator/run/memory.h"

enum { LONGEST_STRING = 1 << 20, TAIL_LAUNCH_STREAM = 3 };
enum { OUT_OF_MEMORY = 2 }; /* cudaError_t */

typedef struct call {
    kb_crew *crew;
    const kb_emu_op *op;
    size_t lane;
} call;

static void read_argument(const call *s, size_t index, void *out, size_t size)
{
    const kb_call_site *site = s->op->detail;
    if (index >= site->arguments.count) return;
    const kb_argument *given = &site->arguments.items[index];
    kb_move_local(s->crew, s->lane, s->crew->frame->local_offset + given->offset, out,
                  kb_least(size, given->size), false);
}

static uint64_t argument(const call *s, size_t index)
{
    uint64_t value = 0;
    read_argument(s, index, &value, sizeof value);
    return value;
}

static void transfer(const call *s, uint64_t address, void *bytes, size_t size, unsigned kind)
{
    kb_move_bytes(s->crew, &(kb_use){s->op, s->lane, address, size, kind}, bytes);
}

/* Returns a string of the device's, cut at `most` bytes. It lasts until `text` is used again. */
static const char *string_at(const call *s, kb_text *text, uint64_t address, size_t most)
{
    if (!text->arena) *text = kb_text_new(&s->crew->worker->arena);
    text->size = 0, *text->data = 0;
    for (char letter; text->size < most; kb_text_add(text, &letter, 1)) {
        transfer(s, address++, &letter, 1, KB_READS);
        if (!letter) break;
    }
    return text->data;
}

/* ---- printf. Its arguments lie in a buffer, each aligned to its size. */

typedef struct printing {
    const call *call;
    uint64_t next;
    int count;
} printing;

static uint64_t take(printing *p, size_t size)
{
    uint64_t value = 0;
    p->next = kb_round_up(p->next, size) + size;
    p->count++;
    transfer(p->call, p->next - size, &value, size, KB_READS);
    return value;
}

/* Reads a width or a precision. */
static int amount_at(printing *p, const char **at)
{
    int amount = 0;
    if (**at == '*') return ++*at, (int)take(p, 4) % LONGEST_STRING;
    for (; kb_is_digit(**at); ++*at) amount = (amount * 10 + **at - '0') % LONGEST_STRING;
    return amount;
}

/* Prints the conversion at `start`, and returns its end. One that is unknown is printed as text. */
static const char *print_conversion(printing *p, kb_text *out, const char *start)
{
    size_t flags = strspn(start + 1, "-+ #0");
    const char *at = start + 1 + flags;
    int width = amount_at(p, &at), precision = *at == '.' ? (at++, amount_at(p, &at)) : -1;
    size_t length = strspn(at, "hlzjtL");
    char format[32], letter = at[length];
    bool is_long = length && *at != 'h', is_integer = letter && strchr("diouxX", letter);
    snprintf(format, sizeof format, "%%%.*s*.*%s%c", (int)kb_least(flags, 8), start + 1,
             !is_integer ? ""
             : is_long   ? "ll"
             : length    ? "h"
                         : "",
             letter);
    if (is_integer && is_long) {
        kb_text_printf(out, format, width, precision, (long long)take(p, 8));
    } else if (is_integer || letter == 'c') {
        kb_text_printf(out, format, width, precision, (int)take(p, 4));
    } else if (letter && strchr("eEfFgGaA", letter)) {
        uint64_t bits = take(p, 8);
        double number;
        kb_text_printf(out, format, width, precision,
                       *(double *)memcpy(&number, &bits, sizeof bits));
    } else if (letter == 's' || letter == 'p') {
        uint64_t address = take(p, 8);
        const void *value = letter == 'p' ? (const void *)address
                            : address
                                ? string_at(p->call, &p->call->crew->worker->texts[1], address,
                                            precision < 0 ? LONGEST_STRING : (size_t)precision)
                                : "(null)";
        kb_text_printf(out, format, width, precision, value);
    } else {
        kb_text_add(out, start, letter == '%' ? 1 : (size_t)(at - start) + length + (letter != 0));
    }
    return at + length + (letter != 0);
}

static uint64_t print(const call *s)
{
    kb_text *texts = s->crew->worker->texts, *out = &texts[2];
    printing p = {s, argument(s, 1)};
    if (!argument(s, 0)) return (uint64_t)-1;
    string_at(s, out, 0, 0);
    for (const char *at = string_at(s, texts, argument(s, 0), LONGEST_STRING); *at;) {
        size_t plain = strcspn(at, "%");
        kb_text_add(out, at, plain);
        at = at[plain] ? print_conversion(&p, out, at + plain) : at + plain;
    }
    fwrite(out->data, 1, out->size, stdout);
    s->crew->worker->has_printed = true;
    return (uint64_t)p.count;
}

static uint64_t fail_assertion(const call *s)
{
    kb_emu_worker *w = s->crew->worker;
    const char *condition = string_at(s, &w->texts[0], argument(s, 0), LONGEST_STRING),
               *file = string_at(s, &w->texts[1], argument(s, 1), LONGEST_STRING);
    kb_fail(w, kb_error_with_detail(KB_EMU_ASSERTED,
                                    kb_errorf(KB_ERR_DEVICE, "%s:%u: assertion `%s` failed in %s",
                                              file, (unsigned)argument(s, 2), condition,
                                              kb_lane_phrase(s->crew, s->lane).text)));
}

/* ---- The heap. */

static uint64_t allocate(const call *s, uint64_t size)
{
    const kb_emu_launch *launch = s->crew->worker->grid->launch;
    uint64_t address = (uintptr_t)launch->host->allocate(launch->context, size);
    kb_forget_allocation(s->crew->worker, address);
    return address;
}

static uint64_t heap_malloc(const call *s) { return allocate(s, argument(s, 0)); }

static uint64_t heap_free(const call *s)
{
    const kb_emu_launch *launch = s->crew->worker->grid->launch;
    uint64_t address = argument(s, 0);
    kb_forget_allocation(s->crew->worker, address);
    if (address && !launch->host->release(launch->context, (void *)address))
        kb_lane_fails(s->crew, s->op, s->lane, KB_ERR_CHECK, "invalid free",
                      "frees 0x%llx, which malloc did not return or is already freed",
                      (unsigned long long)address);
    return 0;
}

/* ---- The device's runtime API. All its work is done at once, so streams and events are dummies.
 */

static uint64_t succeed(const call *s) { return (void)s, 0; }

static uint64_t give(const call *s, uint64_t value, size_t size)
{
    transfer(s, argument(s, 0), &value, size, KB_WRITES);
    return 0;
}

static uint64_t give_handle(const call *s) { return give(s, 1 << 20, 8); }

static uint64_t give_zero(const call *s) { return give(s, 0, 4); }

static uint64_t give_one(const call *s) { return give(s, 1, 4); }

static uint64_t runtime_malloc(const call *s)
{
    uint64_t address = allocate(s, argument(s, 1));
    return address ? give(s, address, 8) : OUT_OF_MEMORY;
}

/* No call here fails without failing the launch, except for lack of memory. */
static uint64_t describe_error(const call *s)
{
    static const char texts[][16] = {"no error", "out of memory"};
    uint64_t address = allocate(s, sizeof *texts);
    if (address) transfer(s, address, (void *)texts[argument(s, 0) != 0], sizeof *texts, KB_WRITES);
    return address;
}

static uint64_t fill(const call *s, bool copies)
{
    char bytes[256];
    memset(bytes, (int)argument(s, 1), sizeof bytes);
    for (uint64_t done = 0, size = argument(s, 2), part; done < size; done += part) {
        part = kb_least(size - done, sizeof bytes);
        if (copies) transfer(s, argument(s, 1) + done, bytes, part, KB_READS);
        transfer(s, argument(s, 0) + done, bytes, part, KB_WRITES);
    }
    return 0;
}

static uint64_t runtime_copy(const call *s) { return fill(s, true); }

static uint64_t runtime_set(const call *s) { return fill(s, false); }

static uint64_t prepare_launch(const call *s)
{
    kb_guest_shape shape = {.shared_bytes = argument(s, 3)};
    read_argument(s, 1, &shape.grid, sizeof shape.grid);
    read_argument(s, 2, &shape.block, sizeof shape.block);
    return kb_child_prepare(s->crew, argument(s, 0), shape);
}

static uint64_t start_launch(const call *s)
{
    kb_child_start(s->crew, argument(s, 0), argument(s, 1) == TAIL_LAUNCH_STREAM);
    return 0;
}

static const struct {
    const char *names;
    uint64_t (*function)(const call *s);
} FUNCTIONS[] = {
    {"vprintf", print},
    {"__assertfail", fail_assertion},
    {"malloc", heap_malloc},
    {"free __cudaCDP2Free", heap_free},
    {"__cudaCDP2Malloc", runtime_malloc},
    {"__cudaCDP2GetParameterBufferV2", prepare_launch},
    {"__cudaCDP2LaunchDeviceV2*", start_launch},
    {"__cudaCDP2MemcpyAsync*", runtime_copy},
    {"__cudaCDP2MemsetAsync*", runtime_set},
    {"__cudaCDP2StreamCreateWithFlags __cudaCDP2EventCreateWithFlags", give_handle},
    {"__cudaCDP2GetDevice", give_zero},
    {"__cudaCDP2GetDeviceCount", give_one},
    {"__cudaCDP2GetErrorString", describe_error},
    {"__cudaCDP2GetLastError __cudaCDP2PeekAtLastError __cudaCDP2StreamDestroy "
     "__cudaCDP2StreamWaitEvent* __cudaCDP2EventRecord* __cudaCDP2EventDestroy",
     succeed},
};

int kb_system_function(const char *name)
{
    for (size_t i = 0; i < KB_COUNT(FUNCTIONS); i++)
        if (kb_name_in(name, FUNCTIONS[i].names)) return (int)i;
    return -1;
}

const kb_emu_op *kb_step_system_call(kb_crew *c, const kb_emu_op *op)
{
    const kb_call_site *site = op->detail;
    KB_EACH_LANE (lane, c->lanes) {
        uint64_t value = FUNCTIONS[op->in.mode].function(&(call){c, op, lane});
        KB_EACH (result, site->results)
            kb_move_local(c, lane, c->frame->local_offset + result->offset, &value,
                          kb_least(result->size, sizeof value), true);
    }
    return op + 1;
}
