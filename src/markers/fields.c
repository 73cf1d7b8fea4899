/*
 * fields.c
 *		The markers whose values come from a run's keys, or from its row of for_each.
 *
 * :in_batch is the same SQL in every run. Whether a batch is open at an end is a parameter too,
 * which the planner folds away, so that it is left with plain conditions on the key.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "markers/fields.h"
#include "markers/marker_names.h"
#include "split/exact_text.h"
#include "split/keys.h"

static List *
add_field(List *fields, const char *name, FieldKind kind, int column, Oid type)
{
	Marker *marker = palloc(sizeof(Marker));

	*marker = (Marker){
		.name = name, .builtin = BUILTIN_NONE, .field = kind, .column = column, .type = type};
	return lappend(fields, marker);
}

List *
fields_named(const Splitting *splitting)
{
	List *fields = NIL;
	ListCell *cell;

	if (splitting->table != NULL)
		fields = add_field(fields, "in_batch", FIELD_IN_BATCH, 0, BOOLOID);
	foreach (cell, splitting->columns)
	{
		const SplitColumn *column = lfirst(cell);
		Oid type = split_column_type(column);

		if (splitting->table == NULL)
			fields =
				add_field(fields, column->name, FIELD_VALUE, foreach_current_index(cell), type);
		else if (list_length(splitting->columns) == 1)
			fields = add_field(add_field(fields, "key_start", FIELD_KEY_START, 0, type), "key_end",
							   FIELD_KEY_END, 0, type);
	}
	return fields;
}

List *
fields_hidden(const Splitting *splitting)
{
	List *fields = NIL;
	ListCell *cell;

	if (splitting->table == NULL)
		return NIL;
	fields = add_field(fields, "in_batch", FIELD_OPEN_START, 0, BOOLOID);
	fields = add_field(fields, "in_batch", FIELD_OPEN_END, 0, BOOLOID);
	fields = add_field(fields, "in_batch", FIELD_IN_RUN, 0, BOOLOID);
	foreach (cell, splitting->columns)
	{
		int column = foreach_current_index(cell);
		Oid type = split_column_type(lfirst(cell));

		fields = add_field(fields, "in_batch", FIELD_AFTER, column, type);
		fields = add_field(fields, "in_batch", FIELD_UNTIL, column, type);
		fields = add_field(fields, "in_batch", FIELD_SAME, column, BOOLOID);
	}
	return fields;
}

static const char *
text_at(const List *texts, int column)
{
	return column < list_length(texts) ? list_nth(texts, column) : NULL;
}

static const char *
text_of_bool(bool value)
{
	return value ? "true" : "false";
}

const char *
field_text(const Marker *marker, const Piece *piece)
{
	const char *after = text_at(piece->after, marker->column);
	const char *until = text_at(piece->until, marker->column);

	switch (marker->field)
	{
		case FIELD_VALUE:
			return text_at(piece->values, marker->column);
		case FIELD_KEY_START:
			/* A batch is cut at a key only if there is a greater one, so this cannot overflow. */
			if (type_is_integer(marker->type) && after != NULL)
				return psprintf(INT64_FORMAT, pg_strtoint64(after) + 1);
			return text_at(piece->first, 0);
		case FIELD_KEY_END:
			return until != NULL ? until : text_at(piece->last, 0);
		case FIELD_AFTER:
			return after;
		case FIELD_UNTIL:
			return until;
		case FIELD_OPEN_START:
			return text_of_bool(after == NULL);
		case FIELD_OPEN_END:
			return text_of_bool(until == NULL);
		case FIELD_IN_RUN:
			return text_of_bool(true);
		case FIELD_SAME:
			return text_of_bool(after != NULL && until != NULL && strcmp(after, until) == 0);
		default:
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
					errmsg("marker \":in_batch\" is a condition, and has no value"),
					errhint("For a key of one column, use key_start and key_end."));
	}
}

typedef struct Condition
{
	MarkerSet *set;
	const List *columns;
	const char *qualifier;
	StringInfoData sql;
} Condition;

static int
number_of(const Condition *condition, FieldKind kind, int column)
{
	const MarkerNames *names = markers_names(condition->set);
	const Marker *marker = &names->markers[names->count];

	while (marker->field != kind || marker->column != column)
		marker++;
	return markers_number(condition->set, marker, false);
}

/* Add "(a, b) > ($1, $2)" for the key's columns [first, end). */
static void
add_comparison(Condition *condition, int first, int end, const char *comparison, FieldKind bound)
{
	StringInfo sql = &condition->sql;

	for (int i = first; i < end; i++)
		appendStringInfo(sql, "%s%s", i == first ? "(" : ", ",
						 keys_column_sql(condition->qualifier, list_nth(condition->columns, i)));
	appendStringInfo(sql, ") %s ", comparison);
	for (int i = first; i < end; i++)
		appendStringInfo(sql, "%s$%d%s", i == first ? "(" : ", ", number_of(condition, bound, i),
						 keys_collate_clause(list_nth(condition->columns, i)));
	appendStringInfoChar(sql, ')');
}

/* The planner cannot estimate a range of rows or prune by it, so its first column follows. */
static void
add_bound(Condition *condition, int first, bool is_start)
{
	int end = list_length(condition->columns);
	FieldKind bound = is_start ? FIELD_AFTER : FIELD_UNTIL;

	appendStringInfo(&condition->sql, "($%d OR ",
					 number_of(condition, is_start ? FIELD_OPEN_START : FIELD_OPEN_END, 0));
	add_comparison(condition, first, end, is_start ? ">" : "<=", bound);
	if (end - first > 1)
	{
		appendStringInfoString(&condition->sql, " AND ");
		add_comparison(condition, first, first + 1, is_start ? ">=" : "<=", bound);
	}
	appendStringInfoChar(&condition->sql, ')');
}

/* Add "a = $1 AND (b, c) > ($2, $3)". At an open end it is null. */
static void
add_edge(Condition *condition, int first, const char *comparison, FieldKind bound)
{
	add_comparison(condition, first, first + 1, "=", bound);
	appendStringInfoString(&condition->sql, " AND ");
	add_comparison(condition, first + 1, list_length(condition->columns), comparison, bound);
}

/*
 * The planner takes a range from (1, 900) to (2, 5) for all rows with 1 or 2, and may then read the
 * whole table. So the range is said again in three parts, which it can estimate and scan for apart.
 * That leaves out no row, and is kept from the analysis of what a run reaches.
 */
static void
add_parts(Condition *condition, int first)
{
	StringInfo sql = &condition->sql;

	appendStringInfo(sql, "(NOT $%d OR ", number_of(condition, FIELD_IN_RUN, 0));
	add_edge(condition, first, ">", FIELD_AFTER);
	appendStringInfo(sql, " OR ($%d OR ", number_of(condition, FIELD_OPEN_START, 0));
	add_comparison(condition, first, first + 1, ">", FIELD_AFTER);
	appendStringInfo(sql, ") AND ($%d OR ", number_of(condition, FIELD_OPEN_END, 0));
	add_comparison(condition, first, first + 1, "<", FIELD_UNTIL);
	appendStringInfoString(sql, ") OR ");
	add_edge(condition, first, "<=", FIELD_UNTIL);
	appendStringInfoChar(sql, ')');
}

/*
 * A scan for (a, b) <= (1, 9) goes on to the end of a = 1, which may be most of the table. So where
 * both bounds begin with the same value, that becomes an equality and the rest the range.
 */
static void
add_range(Condition *condition, int first)
{
	bool has_more = first + 1 < list_length(condition->columns);

	if (has_more)
	{
		appendStringInfo(&condition->sql, "CASE WHEN $%d THEN ",
						 number_of(condition, FIELD_SAME, first));
		add_comparison(condition, first, first + 1, "=", FIELD_AFTER);
		appendStringInfoString(&condition->sql, " AND ");
		add_range(condition, first + 1);
		appendStringInfoString(&condition->sql, " ELSE ");
	}
	add_bound(condition, first, true);
	appendStringInfoString(&condition->sql, " AND ");
	add_bound(condition, first, false);
	if (has_more)
	{
		appendStringInfoString(&condition->sql, " AND ");
		add_parts(condition, first);
		appendStringInfoString(&condition->sql, " END");
	}
}

/* A key is compared in the collation that its batches were drawn in, whatever the column's is. */
char *
field_sql(MarkerSet *set, const Marker *marker, const char *qualifier, int *number)
{
	Condition condition = {set, markers_splitting(set)->columns, qualifier};

	if (marker->field != FIELD_IN_BATCH)
	{
		*number = markers_number(set, marker, false);
		return psprintf("($%d%s)", *number, keys_collate_clause(linitial(condition.columns)));
	}
	*number = number_of(&condition, FIELD_UNTIL, 0);
	initStringInfo(&condition.sql);
	add_range(&condition, 0);
	return psprintf("(%s)", condition.sql.data);
}
