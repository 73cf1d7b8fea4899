/*
 * search.h
 *		Finding the intervals of a schedule that read some rows, without trying them all.
 *
 * Results are lists of Span *, in no order. An open side is DT_NOBEGIN or DT_NOEND.
 */
#ifndef BACKFILL_SEARCH_H
#define BACKFILL_SEARCH_H

#include "reach/changes.h"
#include "stale/reader.h"

/* Those whose extent meets the change. It is quickest if they lie "near" that instant. */
extern List *search_by_rows(Reader *reader, const Exposure *exposure, TimestampTz near);

/*
 * Those that read a span of time: their own, and as far as the reader declares. With
 * "in_any_table", also as far as its SQL reads of any table that it limits by time.
 */
extern List *search_by_time(Reader *reader, Span changed, bool in_any_table);

extern List *spans_add(List *spans, TimestampTz start, TimestampTz end);

#endif
