/* Moves tensors between the model's layout, [outer, channels, plane], and oneDNN's, [outer, channels / block,
 * plane, block]. A block of 1 is the model's layout, and a block of all channels is channels-last. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t outer, channels, plane, block;
    size_t size; /* of an element: 1 or 4 */
} QcLayout;

/* Called, from several threads, for each span of elements as it is completed and still in the cache. */
typedef struct {
    void (*call)(void *context, size_t first, size_t count);
    void *context;
} QcSpanHook;

size_t qc_layout_bytes(QcLayout layout); /* with the last block padded */
/* Bytes are XORed with `flip` on the way: 0x80 turns int8 into uint8 moved up by 128, and back. */
void qc_layout_pack(QcLayout layout, const void *plain, void *blocked, uint8_t flip);
/* A span lies within one plane. */
void qc_layout_unpack(QcLayout layout, const void *blocked, void *plain, uint8_t flip, QcSpanHook hook);
