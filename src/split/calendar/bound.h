/*
 * bound.h
 *		The ends of a range, as users give them.
 */
#ifndef BACKFILL_BOUND_H
#define BACKFILL_BOUND_H

#include "split/calendar/span.h"
#include "split/calendar/zone.h"

typedef struct Bound
{
	TimestampTz at;
	Timestamp local; /* as it was meant, even if the clock skipped it; steps count from here */
} Bound;

extern Bound bound_at(TimestampTz at, Zone *zone);
extern Bound bound_parse_start(const char *text, Zone *zone);
extern Span span_parse(const char *start_at, const char *end_at, Zone *zone, Bound *start);
extern bool span_is_empty(const char *start_at, const char *end_at, Zone *zone);

#endif
