/* The device's printf, whose format and arguments are in the device's memory. */
#include <stdio.h>

#include "machine.h"

enum { MOST_TEXT = 4096, MOST_SPECIFIER = 48 };

typedef struct {
    Thread *thread;
    u64 next;
    u32 site, count;
} Arguments;

static const char *text_at(const Arguments *arguments, u64 address, char *text) {
    if (!address) return "(null)";
    u32 length = 0;
    while (length < MOST_TEXT - 1 &&
           (text[length] = load(arguments->thread, address + length, 1, GENERIC, arguments->site)))
        length++;
    text[length] = 0;
    return text;
}

static u64 take(Arguments *arguments, u32 size) {
    u64 address = (arguments->next + size - 1) & -(u64)size;
    arguments->next = address + size, arguments->count++;
    return load(arguments->thread, address, size, GENERIC, arguments->site);
}

/* Print the conversion that `format` starts with, and return what follows it. */
static const char *print_conversion(const char *format, Arguments *arguments) {
    char specifier[MOST_SPECIFIER + 16] = "%", text[MOST_TEXT];
    u32 length = 1;
    bool is_long = false;
    for (format++; *format && strchr("-+ #0123456789.*hlzjt", *format); format++) {
        if (length > MOST_SPECIFIER - 16) continue;
        if (*format == '*') length += sprintf(specifier + length, "%d", (int)take(arguments, 4));
        else if (strchr("lzjt", *format)) is_long = true;
        else specifier[length++] = *format;
    }
    char kind = *format;
    if (!kind) return format;
    bool is_integer = strchr("diouxX", kind);
    sprintf(specifier + length, "%s%c", is_integer && is_long ? "ll" : "", kind);
    if (strchr("aAeEfFgG", kind)) {
        u64 bits = take(arguments, 8);
        printf(specifier, (union { u64 bits; double value; }){bits}.value);
    } else if (kind == 's') printf(specifier, text_at(arguments, take(arguments, 8), text));
    else if (kind == 'p' || (is_integer && is_long)) printf(specifier, take(arguments, 8));
    else if (is_integer || kind == 'c') printf(specifier, (u32)take(arguments, 4));
    else putchar(kind);
    return format + 1;
}

EXPORT u32 ptx_printf(Thread *t, u64 format_address, u64 arguments_address, u32 site) {
    Arguments arguments = {t, arguments_address, site};
    char text[MOST_TEXT];
    for (const char *format = text_at(&arguments, format_address, text); *format;)
        if (*format == '%') format = print_conversion(format, &arguments);
        else putchar(*format++);
    fflush(stdout);
    return arguments.count;
}
