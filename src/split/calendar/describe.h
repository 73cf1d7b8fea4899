/*
 * describe.h
 *		Dates, times, steps and ranges as text, whatever the DateStyle and IntervalStyle.
 */
#ifndef BACKFILL_DESCRIBE_H
#define BACKFILL_DESCRIBE_H

#include "utils/date.h"

#include "split/calendar/span.h"
#include "split/calendar/zone.h"

extern char *describe_date(DateADT date);
extern char *describe_timestamp(Timestamp time, bool is_utc);
extern char *describe_step(const Interval *step);
extern char *describe_ranges(const SpanSet *ranges, Zone *zone);

#endif
