/*
 * changes.c
 *		Rows that have changed, and the part of a reach that may depend on them.
 *
 * A run's writes are stored as texts, which outlive releases and dumps. They are a series of:
 *
 *		"add", table				it may have added rows,
 *		"change", table				or updated or deleted some,
 *		"where", name, low, high	and only those whose positions in this dimension lie so;
 *		"stage", table				it has filled or emptied a staging table;
 *		"hidden", ""				it may have written other tables too;
 *		"apart", ""					only as the first: it meets no later run of its own asset.
 */
#include "postgres.h"

#include "reach/changes.h"
#include "store/rows.h"

static List *
tables_of_kinds(const Reach *reach, AccessKind least)
{
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, reach->accesses)
	{
		const Access *access = lfirst(cell);

		if (access->kind >= least && !texts_contain(tables, access->table))
			tables = lappend(tables, access->table);
	}
	return tables;
}

List *
reach_tables_touched(const Reach *reach)
{
	return tables_of_kinds(reach, ACCESS_READ);
}

List *
reach_tables_written(const Reach *reach)
{
	return tables_of_kinds(reach, ACCESS_ADD);
}

List *
reach_tables_emptied(const Reach *reach)
{
	return tables_of_kinds(reach, ACCESS_CLEAR);
}

bool
reach_replaces_all(const Reach *reach)
{
	const List *emptied = reach_tables_emptied(reach);
	ListCell *cell;

	foreach (cell, reach->accesses)
	{
		const Access *access = lfirst(cell);

		if (texts_contain(emptied, access->table) ? access->dimensions != NIL
												  : access->kind != ACCESS_READ)
			return false;
	}
	return emptied != NIL && !reach->hides_writes;
}

List *
extent_writes_to_texts(const Reach *reach, const Extent *extent, const List *staged)
{
	List *texts = reach->hides_writes ? list_make2("hidden", "") : NIL;

	for (int i = 0; i < list_length(extent->accesses); i++)
	{
		const Access *access = list_nth(extent->accesses, i);
		bool stages = texts_contain(staged, access->table);

		if (access->kind == ACCESS_READ)
			continue;
		if (stages)
			texts = list_concat(texts, list_make2("stage", access->table));
		if (stages && access->dimensions == NIL)
			continue;
		texts = list_concat(
			texts, list_make2(access->kind == ACCESS_ADD ? "add" : "change", access->table));
		for (int d = 0; d < list_length(access->dimensions); d++)
			texts = list_concat(
				texts, list_make4("where", ((Dimension *) list_nth(access->dimensions, d))->name,
								  psprintf(INT64_FORMAT, extent->ranges[i][d].low),
								  psprintf(INT64_FORMAT, extent->ranges[i][d].high)));
	}
	return texts;
}

/* With room for so many accesses. */
static Extent *
change_create(int room)
{
	Extent *change = palloc0(sizeof(Extent));

	change->ranges = palloc0(room * sizeof(Range *));
	return change;
}

static void
change_add(Extent *change, AccessKind kind, char *table)
{
	Access *access = palloc(sizeof(Access));

	*access = (Access){kind, table};
	change->ranges[list_length(change->accesses)] = palloc(0);
	change->accesses = lappend((List *) change->accesses, access);
}

/* Limit the access that was added last. The range is given, so the limit is never evaluated. */
static void
change_limit(Extent *change, char *name, Range range)
{
	static RowLimit given = {LIMIT_VALUE};
	Access *access = llast(change->accesses);
	Range **ranges = &change->ranges[list_length(change->accesses) - 1];
	Dimension *dimension = palloc(sizeof(Dimension));

	*dimension = (Dimension){name, &given};
	access->dimensions = lappend(access->dimensions, dimension);
	*ranges = repalloc(*ranges, list_length(access->dimensions) * sizeof(Range));
	(*ranges)[list_length(access->dimensions) - 1] = range;
}

static bool
share_dimension(const Access *a, const Access *b)
{
	for (int i = 0; i < list_length(a->dimensions); i++)
	{
		for (int j = 0; j < list_length(b->dimensions); j++)
		{
			if (strcmp(((Dimension *) list_nth(a->dimensions, i))->name,
					   ((Dimension *) list_nth(b->dimensions, j))->name) == 0)
				return true;
		}
	}
	return false;
}

static void
compare_access(Exposure *exposure, const Access *access, int index)
{
	ListCell *cell;

	exposure->compared = lappend_int(exposure->compared, index);
	foreach (cell, access->dimensions)
		exposure->is_erratic |= !((Dimension *) lfirst(cell))->limit->rises;
}

static bool
changes_table(const Extent *change, const char *table)
{
	ListCell *cell;

	foreach (cell, change->accesses)
	{
		if (strcmp(((Access *) lfirst(cell))->table, table) == 0)
			return true;
	}
	return false;
}

Exposure
exposure_to_writes(const Reach *reach, const List *texts, bool shares_staging,
				   bool only_limited_reads)
{
	Exposure exposure = {change_create(list_length(texts) / 2)};
	List *staged = NIL;
	ListCell *cell;

	for (int i = 0; i + 1 < list_length(texts); i += 2)
	{
		const char *word = list_nth(texts, i);
		char *name = list_nth(texts, i + 1);

		if (strcmp(word, "where") == 0)
		{
			change_limit(exposure.change, name,
						 (Range){strtoi64(list_nth(texts, i + 2), NULL, 10),
								 strtoi64(list_nth(texts, i + 3), NULL, 10)});
			i += 2;
		}
		else if (strcmp(word, "hidden") == 0)
			exposure.is_hidden = true;
		else if (strcmp(word, "stage") == 0 && shares_staging)
			staged = lappend(staged, name);
		else if (strcmp(word, "apart") != 0)
			change_add(exposure.change, strcmp(word, "add") == 0 ? ACCESS_ADD : ACCESS_CHANGE,
					   name);
	}
	foreach (cell, reach->accesses)
	{
		Access *access = lfirst(cell);
		bool is_staged = texts_contain(staged, access->table);

		if (!is_staged && !changes_table(exposure.change, access->table))
			continue;
		exposure.is_touched = true;
		exposure.is_staged |= is_staged;
		exposure.reads_staged_by_time |= is_staged && access->dimensions != NIL;
		if (access->dimensions != NIL ? access->kind == ACCESS_READ || !only_limited_reads
									  : !is_staged && !only_limited_reads)
			compare_access(&exposure, access, foreach_current_index(cell));
	}
	return exposure;
}

Exposure
exposure_to_source(const Reach *reach, char *table, char *column, Range range)
{
	Exposure exposure = {change_create(1)};
	ListCell *cell;

	change_add(exposure.change, ACCESS_CHANGE, table);
	if (column != NULL)
		change_limit(exposure.change, column, range);
	foreach (cell, reach->accesses)
	{
		Access *access = lfirst(cell);
		bool is_limited = share_dimension(access, linitial(exposure.change->accesses));

		if (access->kind == ACCESS_ADD || strcmp(access->table, table) != 0)
			continue;
		exposure.is_touched = true;
		exposure.is_unlimited |= !is_limited;
		compare_access(&exposure, access, foreach_current_index(cell));
	}
	return exposure;
}

Extent
exposure_within(const Exposure *exposure, const Extent *extent)
{
	Extent part = {NIL, extent->slice, palloc(list_length(exposure->compared) * sizeof(Range *))};
	ListCell *cell;

	foreach (cell, exposure->compared)
	{
		part.accesses =
			lappend((List *) part.accesses, list_nth(extent->accesses, lfirst_int(cell)));
		part.ranges[foreach_current_index(cell)] = extent->ranges[lfirst_int(cell)];
	}
	return part;
}
