/*
 * news.c
 *		Which intervals of an asset are made stale by a piece of news.
 *
 * Where SQL shows what is written and read, rows decide. Where it does not, time does: an interval
 * reads its own time, and as much more as its asset declares.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "reach/flow.h"
#include "stale/marks.h"
#include "stale/search.h"
#include "undo/reference.h"

static bool
origin_is(const Row *news, const char *origin)
{
	return strcmp(row_text(news, "origin"), origin) == 0;
}

static Span
span_of_news(const Row *news)
{
	return (Span){row_int64(news, "span_start"), row_int64(news, "span_end")};
}

static List *
spans_from(const List *spans, TimestampTz start)
{
	List *later = NIL;
	ListCell *cell;

	foreach (cell, spans)
		later = spans_add(later, Max(((Span *) lfirst(cell))->start, start),
						  ((Span *) lfirst(cell))->end);
	return later;
}

/* Its later intervals. A table that each run refills must end as the last one left it. */
static List *
after_own_change(Reader *reader, const Row *news, TimestampTz loaded_until)
{
	Span changed = span_of_news(news);
	Exposure exposure;
	List *spans;

	if (reader->asset.depends_on_past)
		return spans_add(NIL, changed.end, DT_NOEND);
	if (reader->asset.is_unordered)
		return NIL;
	exposure = exposure_to_writes(reader->asset.reach, row_texts(news, "writes"), true, false);
	spans = search_by_rows(reader, &exposure, changed.start);
	if (exposure.is_staged && loaded_until > changed.end)
		spans = spans_add(spans, reader_interval(reader, loaded_until - 1).start, loaded_until);
	return spans_from(spans, changed.end);
}

static List *
after_change_of_other(Reader *reader, const Row *news)
{
	Span changed = span_of_news(news);
	bool is_upstream = origin_is(news, "upstream") || origin_is(news, "uri");
	bool is_after = origin_is(news, "after");
	Exposure exposure =
		exposure_to_writes(reader->asset.reach, row_texts(news, "writes"), !origin_is(news, "uri"),
						   is_after && !reader->asset.depends_on_past);
	bool is_hidden = exposure.is_hidden || row_is_null(news, "writes");
	List *spans = search_by_rows(reader, &exposure, changed.start);

	/* Of a staging table or a materialized view, it is not known which rows have changed. */
	if (is_upstream || exposure.is_staged || (exposure.is_touched && reader_declares_reach(reader)))
		spans =
			list_concat(spans, search_by_time(reader, changed,
											  (is_upstream && is_hidden) ||
												  (exposure.reads_staged_by_time && !is_after)));

	/* An asset that runs after the reader is seen only by the reader's later runs. */
	return is_after ? spans_from(spans, changed.end) : spans;
}

static Reference
source_of(const Row *news)
{
	bool is_null;

	return reference_from_datum(row_datum(news, "source", &is_null));
}

static bool
is_of_same_watch(const Row *a, const Row *b)
{
	return !row_is_null(a, "source") && source_of(a).table == source_of(b).table &&
		   source_of(a).column == source_of(b).column && origin_is(a, row_text(b, "origin"));
}

static Span
time_of_rows(const Row *news, Range range)
{
	Oid type = get_atttype(source_of(news).table, source_of(news).column);
	TimestampTz now = GetCurrentTimestamp();

	if (!OidIsValid(type) || line_of(type = getBaseType(type)) == LINE_NONE)
		return (Span){DT_NOBEGIN, DT_NOEND};
	return (Span){time_of_position(range.low, type, false, now),
				  time_of_position(range.high, type, true, now)};
}

/* A timestamp is as often kept in UTC as in the pipeline's zone, and hidden SQL does not say. */
static List *
search_as_utc(Reader *reader, Reference source, Range range)
{
	Oid type = get_atttype(source.table, source.column);
	TimestampTz now = GetCurrentTimestamp();

	if (!OidIsValid(type) || getBaseType(type) != TIMESTAMPOID)
		return NIL;
	return search_by_time(reader,
						  (Span){time_of_position(range.low, TIMESTAMPTZOID, false, now),
								 time_of_position(range.high, TIMESTAMPTZOID, true, now)},
						  false);
}

/* If the SQL does not name the table, another may have taken its place since the change. */
static Exposure
exposure_to_rows(const Reach *reach, const Row *news, Range range)
{
	Reference source = source_of(news);
	const List *names = row_texts(news, "writes");
	Exposure exposure = exposure_to_source(reach, flow_table_name(source.table, NULL),
										   get_attname(source.table, source.column, true), range);

	if (exposure.is_touched || names == NIL)
		return exposure;
	return exposure_to_source(reach, linitial(names),
							  list_length(names) > 1 ? lsecond(names) : NULL, range);
}

static List *
after_source_change(Reader *reader, const Row *news, Range range)
{
	const Reach *reach = reader->asset.reach;
	Reference source = source_of(news);
	Span time = time_of_rows(news, range);
	Exposure exposure = exposure_to_rows(reach, news, range);
	List *spans = search_by_rows(
		reader, &exposure, TIMESTAMP_NOT_FINITE(time.start) ? GetCurrentTimestamp() : time.start);
	bool reads_unseen =
		reach_is_provisional(reach) ||
		(origin_is(news, "named source") && (!exposure.is_touched || reach_hides_writes(reach)));

	if (reads_unseen || (exposure.is_touched && reader_declares_reach(reader)))
	{
		spans = list_concat(spans, search_by_time(reader, time, false));
		spans = list_concat(spans, search_as_utc(reader, source, range));
	}
	return spans;
}

/*
 * The log of a source has a row for each minute, and a search for each would be wasted. So this
 * takes in the rows from "next" on that lie in the same interval as the one before, and moves past
 * them.
 */
static Range
gather_source_news(Reader *reader, const List *all, int *next, Mark *mark)
{
	const Row *first = list_nth(all, *next - 1);
	Range range = {row_int64(first, "low"), row_int64(first, "high")};
	TimestampTz start = time_of_rows(first, range).start;
	TimestampTz until = TIMESTAMP_NOT_FINITE(start)
							? DT_NOBEGIN
							: reader_interval(reader, reader_plausible(start)).end;

	for (; *next < list_length(all); (*next)++)
	{
		const Row *news = list_nth(all, *next);
		Range more = {row_int64(news, "low"), row_int64(news, "high")};

		if (!is_of_same_watch(news, first) ||
			(more.low > range.high && time_of_rows(news, more).end > until))
			break;
		range.high = Max(range.high, more.high);
		mark->since = Min(mark->since, row_int64(news, "changed_at"));
		mark->latest = Max(mark->latest, row_int64(news, "changed_at"));
	}
	return range;
}

static List *
add_marks(List *marks, Mark like, const List *spans)
{
	ListCell *cell;

	foreach (cell, spans)
	{
		like.span = *(Span *) lfirst(cell);
		marks = lappend(marks, memcpy(palloc(sizeof(Mark)), &like, sizeof(Mark)));
	}
	return marks;
}

List *
marks_of_news(Reader *reader, const List *all, TimestampTz loaded_until)
{
	List *marks = NIL;

	for (int next = 0; next < list_length(all);)
	{
		const Row *news = list_nth(all, next++);
		bool is_of_source = !row_is_null(news, "source");
		Mark mark = {.cause = is_of_source ? "source" : "upstream",
					 .since = row_int64(news, "changed_at"),
					 .latest = row_int64(news, "changed_at")};
		List *spans;

		CHECK_FOR_INTERRUPTS();
		if (reader->is_unreadable || (reader->is_broken && !origin_is(news, "itself")))
			spans = spans_add(NIL, DT_NOBEGIN, DT_NOEND);
		else if (is_of_source)
			spans =
				after_source_change(reader, news, gather_source_news(reader, all, &next, &mark));
		else if (origin_is(news, "itself"))
			spans = after_own_change(reader, news, loaded_until);
		else
			spans = after_change_of_other(reader, news);
		marks = add_marks(marks, mark, spans);
	}
	return marks;
}
