/*
 * span.h
 *		Half-open spans of time, and sets of them.
 */
#ifndef BACKFILL_SPAN_H
#define BACKFILL_SPAN_H

#include "datatype/timestamp.h"
#include "utils/multirangetypes.h"

/* [start, end), never empty. */
typedef struct Span
{
	TimestampTz start;
	TimestampTz end;
} Span;

/* Spans in order, no two of which overlap or touch.  All zeroes is the empty set. */
typedef struct SpanSet
{
	Span *spans;
	int count;
	int capacity;
} SpanSet;

extern RangeType *span_to_range(Span span);
extern void span_set_append(SpanSet *set, Span span);
extern SpanSet span_set_from_multirange(const MultirangeType *ranges);
extern MultirangeType *span_set_to_multirange(const SpanSet *set);

#endif
