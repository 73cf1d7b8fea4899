/*
 * in_time.c
 *		An extent's ranges as times: for an upstream whose SQL is not known, and for people.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"

#include "reach/limits.h"
#include "store/rows.h"

/* A number is taken for a time only if that is so near to the run's own. */
#define PLAUSIBLE (USECS_PER_DAY * 366 * 10)

static TimestampTz
from_local(Timestamp local)
{
	return DatumGetTimestampTz(
		DirectFunctionCall1(timestamp_timestamptz, TimestampGetDatum(local)));
}

/* The time that a number such as 20250308, or one of seconds since 1970, stands for. */
static TimestampTz
time_of_number(int64 number, bool round_up, TimestampTz near, TimestampTz otherwise)
{
	int64 day =
		number >= 10000101 && number < 100000000
			? date2j((int) (number / 10000), (int) (number / 100 % 100), (int) (number % 100))
			: 0;
	TimestampTz time = (day - POSTGRES_EPOCH_JDATE + (round_up ? 1 : 0)) * USECS_PER_DAY;

	if (llabs(time - near) < PLAUSIBLE)
		return from_local(time);
	for (int64 unit = USECS_PER_SEC; unit >= 1 && number > 0; unit /= 1000)
	{
		if (number > PG_INT64_MAX / 2 / unit)
			continue;
		time = (number + (round_up ? 1 : 0)) * unit + SetEpochTimestamp();
		if (llabs(time - near) < PLAUSIBLE)
			return time;
	}
	return otherwise;
}

/* When the values at a position begin, or with "at_end" when they are over; else an open end. */
TimestampTz
time_of_position(int64 position, Oid type, bool at_end, TimestampTz near)
{
	TimestampTz open = at_end ? DT_NOEND : DT_NOBEGIN;
	int64 past = position + (at_end && position != PG_INT64_MAX ? 1 : 0);

	if (position == PG_INT64_MIN || position == PG_INT64_MAX)
		return open;
	switch (line_of(type))
	{
		case LINE_INSTANT:
			return past;
		case LINE_LOCAL:
			return llabs(past - near) < 10 * PLAUSIBLE ? from_local(past) : open;
		case LINE_DATE:
			return llabs(past - near / USECS_PER_DAY) < 10 * PLAUSIBLE / USECS_PER_DAY
					   ? from_local(past * USECS_PER_DAY)
					   : open;
		case LINE_INTEGER:
			return time_of_number(position, at_end, near, open);
		case LINE_FRACTION:
			return time_of_number(position / FRACTION_UNIT, at_end, near, open);
		default:
			return time_of_number(position / TEXT_DAY_UNIT, at_end, near, open);
	}
}

/* Ranges that are no times, as of (year, month, day), are the run's own if no neighbour's meet. */
static Slice
time_of_read(const Extent *extent, int index)
{
	Access *read = list_nth(extent->accesses, index);
	const Slice *own = &extent->slice;
	Slice span = slice_of_interval(DT_NOBEGIN, DT_NOEND);
	Slice before = slice_of_interval(own->start - 1, own->start);
	Slice after = slice_of_interval(own->end, own->end + 1);
	ListCell *cell;

	foreach (cell, read->dimensions)
	{
		Range range = extent->ranges[index][foreach_current_index(cell)];
		Oid type = ((Dimension *) lfirst(cell))->limit->type;

		span.start = Max(span.start, time_of_position(range.low, type, false, own->start));
		span.end = Min(span.end, time_of_position(range.high, type, true, own->start));
	}
	if (span.start == DT_NOBEGIN && span.end == DT_NOEND &&
		!accesses_meet(read, own, read, &before) && !accesses_meet(read, own, read, &after))
		return *own;
	return span;
}

Slice
extent_time_read(const Extent *extent, const List *tables)
{
	const List *written = reach_tables_written(&(Reach){(List *) extent->accesses});
	Slice span = extent->slice;
	ListCell *cell;

	foreach (cell, span.has_interval ? extent->accesses : NIL)
	{
		const Access *access = lfirst(cell);
		Slice time;

		if (access->kind != ACCESS_READ ||
			(tables != NIL ? !texts_contain(tables, access->table)
						   : access->dimensions == NIL || texts_contain(written, access->table)))
			continue;
		time = time_of_read(extent, foreach_current_index(cell));
		span = slice_of_interval(Min(span.start, time.start), Max(span.end, time.end));
	}
	return span;
}

static const char *
position_in_words(int64 position, Oid type)
{
	Oid output;
	bool is_varlena;

	if (line_of(type) == LINE_FRACTION)
		return psprintf("%.15g", (double) position / FRACTION_UNIT);
	if (line_of(type) == LINE_TEXT)
		return psprintf(INT64_FORMAT "...", position / TEXT_DAY_UNIT);
	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, value_at(position, type));
}

static void
add_range(StringInfo words, const Dimension *dimension, Range range)
{
	const char *name = dimension->name;
	Oid type = dimension->limit->type;

	if (range.low == range.high)
		appendStringInfo(words, "%s is %s", name, position_in_words(range.low, type));
	else
		appendStringInfo(
			words, "%s is from %s to %s", name,
			range.low == PG_INT64_MIN ? "the first" : position_in_words(range.low, type),
			range.high == PG_INT64_MAX ? "the last" : position_in_words(range.high, type));
}

List *
extent_describe(const Extent *extent)
{
	static const char *const verbs[] = {"read", "add", "change or remove", "change or remove"};
	List *lines = NIL;

	for (int i = 0; i < list_length(extent->accesses); i++)
	{
		const Access *access = list_nth(extent->accesses, i);
		StringInfoData line;
		ListCell *cell;

		initStringInfo(&line);
		appendStringInfo(&line, "may %s %s of %s", verbs[access->kind],
						 access->dimensions == NIL ? "any rows" : "rows", access->table);
		foreach (cell, access->dimensions)
		{
			appendStringInfoString(&line, foreach_current_index(cell) == 0 ? " where " : " and ");
			add_range(&line, lfirst(cell), extent->ranges[i][foreach_current_index(cell)]);
		}
		if (!texts_contain(lines, line.data))
			lines = lappend(lines, line.data);
	}
	return lines;
}
