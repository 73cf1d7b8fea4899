/*
 * label.c
 *		A run's interval, keys or values, in words.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "clip.h"
#include "split/calendar/describe.h"
#include "split/label.h"

/* In characters. */
#define LONGEST_VALUE 100

char *
label_of_interval(Span interval, Zone *zone)
{
	int64 day = floor_div(zone_local(zone, interval.start), USECS_PER_DAY);

	if (zone_starts_day(zone, interval.start) && zone_starts_day(zone, interval.end) &&
		day == floor_div(zone_local(zone, interval.end - 1), USECS_PER_DAY))
		return describe_date((DateADT) day);
	return describe_ranges(&(SpanSet){.spans = &interval, .count = 1}, zone);
}

static void
add_value(StringInfo label, const char *value)
{
	const char *text = value == NULL ? "NULL" : value[0] == '\0' ? "''" : value;
	int length = clip_characters(text, (int) strlen(text), LONGEST_VALUE);

	appendBinaryStringInfo(label, text, length);
	if (text[length] != '\0')
		appendStringInfoString(label, "...");
}

/* One text as it is, and several as a row. */
static void
add_row(StringInfo label, const char *before, const List *texts)
{
	ListCell *cell;

	if (texts == NIL)
		return;
	appendStringInfo(label, "%s%s", before, list_length(texts) > 1 ? "(" : "");
	foreach (cell, texts)
	{
		appendStringInfoString(label, foreach_current_index(cell) > 0 ? ", " : "");
		add_value(label, lfirst(cell));
	}
	appendStringInfoString(label, list_length(texts) > 1 ? ")" : "");
}

static char *
words_of_key(const List *key)
{
	StringInfoData words;

	initStringInfo(&words);
	add_row(&words, "", key);
	return words.data;
}

char *
label_of_piece(const Splitting *splitting, const Piece *piece)
{
	StringInfoData label;
	List *names = NIL;
	ListCell *name;
	ListCell *value;

	if (piece->label != NULL)
		return pstrdup(piece->label);
	initStringInfo(&label);
	foreach (name, splitting->columns)
		names = lappend(names, unconstify(char *, ((SplitColumn *) lfirst(name))->name));
	forboth (name, names, value, piece->values)
	{
		appendStringInfo(&label, "%s%s = ", label.len > 0 ? ", " : "", (char *) lfirst(name));
		add_value(&label, lfirst(value));
	}
	if (splitting->table == NULL)
		return label.data;

	add_row(&label, piece->first || piece->after || piece->until ? "" : "every ", names);
	if (piece->first == NIL)
	{
		add_row(&label, " after ", piece->after);
		add_row(&label, " up to ", piece->until);
		return label.data;
	}
	add_row(&label, " ", piece->first);
	if (strcmp(words_of_key(piece->first), words_of_key(piece->last)) != 0)
		add_row(&label, " to ", piece->last);
	return label.data;
}
