/*
 * span.c
 *		Sets of half-open spans, and their conversion to and from the server's range types.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "split/calendar/span.h"
#include "split/calendar/zone.h"

static TypeCacheEntry *
tstzrange_type(void)
{
	return lookup_type_cache(TSTZRANGEOID, TYPECACHE_RANGE_INFO);
}

RangeType *
span_to_range(Span span)
{
	RangeBound lower = {.val = TimestampTzGetDatum(span.start), .inclusive = true, .lower = true};
	RangeBound upper = {.val = TimestampTzGetDatum(span.end)};

	return compat_make_range(tstzrange_type(), &lower, &upper);
}

/* Adds a span that neither starts nor ends before the last one does. */
void
span_set_append(SpanSet *set, Span span)
{
	if (set->count > 0 && span.start <= set->spans[set->count - 1].end)
	{
		set->spans[set->count - 1].end = span.end;
		return;
	}
	if (set->count == set->capacity)
	{
		set->capacity = Max(4, set->capacity * 2);
		set->spans = set->spans == NULL ? palloc(set->capacity * sizeof(Span))
										: repalloc(set->spans, set->capacity * sizeof(Span));
	}
	set->spans[set->count++] = span;
}

/* Time comes in microseconds, so every range is exactly some half-open one. */
static TimestampTz
half_open_bound(const RangeBound *bound)
{
	TimestampTz at = bound->infinite ? DT_NOEND : DatumGetTimestampTz(bound->val);

	if (TIMESTAMP_NOT_FINITE(at))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the range is infinite"),
				errdetail("Every member of ranges needs a finite start and end."));
	check_calendar_limits(at);
	return bound->inclusive == bound->lower ? at : at + 1;
}

SpanSet
span_set_from_multirange(const MultirangeType *ranges)
{
	TypeCacheEntry *type = tstzrange_type();
	SpanSet set = {0};

	for (uint32 i = 0; i < ranges->rangeCount; i++)
	{
		RangeBound lower;
		RangeBound upper;
		Span span;

		multirange_get_bounds(type, ranges, i, &lower, &upper);
		span.start = half_open_bound(&lower);
		span.end = half_open_bound(&upper);
		if (span.start < span.end)
			span_set_append(&set, span);
	}
	return set;
}

MultirangeType *
span_set_to_multirange(const SpanSet *set)
{
	RangeType **ranges = palloc(set->count * sizeof(RangeType *));

	for (int i = 0; i < set->count; i++)
		ranges[i] = span_to_range(set->spans[i]);
	return make_multirange(TSTZMULTIRANGEOID, tstzrange_type(), set->count, ranges);
}
