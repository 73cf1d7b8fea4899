/*
 * overlay.c
 *		Laying marks and renewals over each other.
 *
 * Time is cut at every start and end. In each piece, a renewal cancels the marks up to its round,
 * and those that are left become one: with the cause of the earliest, and the round of the latest.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "stale/marks.h"

typedef struct Pieces
{
	TimestampTz *edges;
	int edge_count;
	int64 *renewed; /* for each piece, the highest round of a renewal, or -1 */
	Mark *marks;
} Pieces;

static int
compare_times(const void *a, const void *b)
{
	return timestamp_cmp_internal(*(const TimestampTz *) a, *(const TimestampTz *) b);
}

static Pieces
cut_into_pieces(const List *marks)
{
	int count = 2 * list_length(marks);
	Pieces pieces = {palloc(count * sizeof(TimestampTz)), 0, palloc(count * sizeof(int64)),
					 palloc0(count * sizeof(Mark))};

	for (int i = 0; i < count; i++)
	{
		const Mark *mark = list_nth(marks, i / 2);

		pieces.edges[i] = i % 2 == 0 ? mark->span.start : mark->span.end;
		pieces.renewed[i] = -1;
	}
	qsort(pieces.edges, count, sizeof(TimestampTz), compare_times);
	pieces.edge_count = (int) qunique(pieces.edges, count, sizeof(TimestampTz), compare_times);
	return pieces;
}

static void
merge_into(Mark *piece, const Mark *mark)
{
	if (piece->cause == NULL)
		*piece = *mark;
	if (mark->since < piece->since)
	{
		piece->cause = mark->cause;
		piece->since = mark->since;
	}
	piece->latest = Max(piece->latest, mark->latest);
	piece->round = Max(piece->round, mark->round);
}

static void
lay(Pieces *pieces, const Mark *mark)
{
	const TimestampTz *first = bsearch(&mark->span.start, pieces->edges, pieces->edge_count,
									   sizeof(TimestampTz), compare_times);

	CHECK_FOR_INTERRUPTS();
	for (ptrdiff_t i = first - pieces->edges; pieces->edges[i] < mark->span.end; i++)
	{
		if (mark->cause == NULL)
			pieces->renewed[i] = Max(pieces->renewed[i], mark->round);
		else if (mark->round > pieces->renewed[i])
			merge_into(&pieces->marks[i], mark);
	}
}

static bool
continues(const Mark *before, const Mark *after)
{
	return before->span.end == after->span.start && strcmp(before->cause, after->cause) == 0 &&
		   before->since == after->since && before->latest == after->latest &&
		   before->round == after->round;
}

List *
marks_overlay(const List *marks)
{
	Pieces pieces = cut_into_pieces(marks);
	List *result = NIL;
	ListCell *cell;

	foreach (cell, marks)
	{
		if (((Mark *) lfirst(cell))->cause == NULL)
			lay(&pieces, lfirst(cell));
	}
	foreach (cell, marks)
	{
		if (((Mark *) lfirst(cell))->cause != NULL)
			lay(&pieces, lfirst(cell));
	}
	for (int i = 0; i + 1 < pieces.edge_count; i++)
	{
		Mark *piece = &pieces.marks[i];

		piece->span = (Span){pieces.edges[i], pieces.edges[i + 1]};
		if (piece->cause != NULL && result != NIL && continues(llast(result), piece))
			((Mark *) llast(result))->span.end = piece->span.end;
		else if (piece->cause != NULL)
			result = lappend(result, piece);
	}
	return result;
}
