/*
 * sources.c
 *		What the guards ask of a script: which rows a run's writes are made from, and the like.
 */
#include "postgres.h"

#include "access/transam.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "guards/guards.h"

Slice
run_after(Slice run)
{
	return slice_of_interval(run.end, run.end + (run.end - run.start));
}

/* Past the sample, runs are imagined: one hour must not replace its day, though no other is run. */
Slice
review_run(const Review *review, int index)
{
	if (index < list_length(review->use->sample))
		return *(Slice *) list_nth(review->use->sample, index);
	return run_after(review_run(review, index - 1));
}

Range
dimension_range(const Access *access, int dimension, Slice run)
{
	return limit_range(((Dimension *) list_nth(access->dimensions, dimension))->limit, &run);
}

/* The index of the dimension of that name, or -1. Either argument may be NULL. */
int
find_dimension(const Access *access, const char *name)
{
	for (int i = 0; access != NULL && name != NULL && i < list_length(access->dimensions); i++)
	{
		if (strcmp(((Dimension *) list_nth(access->dimensions, i))->name, name) == 0)
			return i;
	}
	return -1;
}

/* Is it limited on both sides? */
bool
access_is_closed(const Access *access, Slice run)
{
	for (int i = 0; i < list_length(access->dimensions); i++)
	{
		Range range = dimension_range(access, i, run);

		if (range.low != PG_INT64_MIN && range.high != PG_INT64_MAX)
			return true;
	}
	return false;
}

bool
access_is_same(const Access *access, Slice a, Slice b)
{
	for (int i = 0; i < list_length(access->dimensions); i++)
	{
		Range first = dimension_range(access, i, a);
		Range second = dimension_range(access, i, b);

		if (first.low != second.low || first.high != second.high)
			return false;
	}
	return true;
}

/* The sides on which "wide" goes past "narrow", in a column where that has over "least" values. */
int
access_exceeds(const Access *wide, const Access *narrow, Slice run, int least)
{
	int sides = 0;

	for (int i = 0; wide != NULL && i < list_length(wide->dimensions); i++)
	{
		int j = find_dimension(narrow, ((Dimension *) list_nth(wide->dimensions, i))->name);
		Range inner = j >= 0 ? dimension_range(narrow, j, run) : RANGE_ALL;
		Range outer = dimension_range(wide, i, run);

		if (inner.low <= inner.high - least)
			sides |=
				(outer.low < inner.low ? SIDE_LOW : 0) | (outer.high > inner.high ? SIDE_HIGH : 0);
	}
	return sides;
}

bool
access_meets_itself(Access *access, Slice a, Slice b)
{
	return accesses_meet(access, &a, access, &b);
}

/* Do the values that are written come from this scan? Where rows are summed up, the sums decide. */
bool
scan_feeds(const Flow *flow, const TableScan *scan)
{
	Node *values =
		(Node *) (flow->values != NIL || flow->rows == NULL ? flow->values : flow->rows->columns);

	if (scan->is_scalar)
		return false;
	if (!bms_is_empty(flow->measured))
		return bms_is_member(scan->number, flow->measured);
	return values == NULL || bms_is_member(scan->number, numbers_in(values));
}

/* With how many columns, of "only" or else of any scan, a time of this scan is compared. */
static int
count_time_links(const TableScan *scan, const TableScan *only)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, scan->facts)
	{
		const Fact *fact = lfirst(cell);

		for (int side = 0; side < 2 && fact->strategy != 0; side++)
		{
			Bitmapset *others = numbers_in(fact->sides[1 - side]);

			if (line_of(exprType(fact->sides[side])) >= LINE_DATE &&
				bms_is_member(scan->number, numbers_in(fact->sides[side])) &&
				(only != NULL ? bms_is_member(only->number, others) : !bms_is_empty(others)))
				columns = list_concat_unique(columns, pull_var_clause(fact->sides[1 - side], 0));
		}
	}
	return list_length(columns);
}

/* Is the column by which the scan is limited among the values that are written? */
static bool
writes_its_time(const Flow *flow, const TableScan *scan)
{
	ListCell *cell;

	foreach (cell, pull_var_clause((Node *) flow->values, 0))
	{
		const Var *column = lfirst(cell);

		if (column->varno == scan->number &&
			find_dimension(scan->access, get_attname(scan->relid, column->varattno, true)) >= 0)
			return true;
	}
	return false;
}

/*
 * Does a scan that is limited in time only tell which rows of another table to take? It may find
 * the fiscal period of :date in a calendar, or the days for which rows have arrived. Its limits
 * then say nothing of the rows that are written.
 */
Certainty
scan_is_lookup(const Flow *flow, const TableScan *scan)
{
	Certainty certainty = UNFOUNDED;
	bool is_aside = !scan_feeds(flow, scan);
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		const TableScan *other = lfirst(cell);

		if (other->access->dimensions != NIL || other->is_scalar)
			continue;
		if ((scan->is_scalar && other->facts != NIL) || count_time_links(other, scan) > 1 ||
			((is_aside || other->relid == scan->relid) && count_time_links(other, NULL) > 0))
			return CERTAIN;
		if (is_aside && !scan->is_scalar &&
			(!bms_is_empty(flow->measured) || (OidIsValid(scan->relid) && flow->aggregates)))
			certainty = LIKELY;
	}
	return certainty == LIKELY && writes_its_time(flow, scan) ? UNFOUNDED : certainty;
}

/* The accesses whose limits in time decide what a statement writes, and how sure that is. */
List *
main_sources(const Flow *flow, Slice run, Certainty *certainty)
{
	List *ranks[4] = {NIL};
	ListCell *cell;

	*certainty = CERTAIN;
	foreach (cell, flow->scans)
	{
		const TableScan *scan = lfirst(cell);
		Certainty lookup = scan->access->dimensions != NIL ? scan_is_lookup(flow, scan) : CERTAIN;
		int rank = (scan_feeds(flow, scan) ? 0 : 2) + (access_is_closed(scan->access, run) ? 0 : 1);

		if (lookup != CERTAIN)
			ranks[rank] = lappend(ranks[rank], scan->access);
		if (lookup == LIKELY)
			*certainty = LIKELY;
	}
	return ranks[0] ? ranks[0] : ranks[1] ? ranks[1] : ranks[2] ? ranks[2] : ranks[3];
}

/* As in FROM events_between(:interval_start, :interval_end), with both ends moving. */
static bool
passes_its_interval(const Flow *flow, Slice a, Slice b)
{
	uint32 markers = expression_markers((Node *) flow->arguments);
	ListCell *cell;

	foreach (cell, flow->arguments)
	{
		RowLimit *limit = limit_of(&(Flow){.budget = 1000}, lfirst(cell), NIL);

		if (limit != NULL && limit_range(limit, &a).low == limit_range(limit, &b).low)
			return false;
	}
	return (markers & END_MARKERS) != 0 && (markers & ~END_MARKERS) != 0;
}

/* If so, neither run can write again what the other has written. */
Certainty
sources_are_apart(const Flow *flow, Slice a, Slice b)
{
	Certainty certainty;
	List *sources = main_sources(flow, a, &certainty);
	ListCell *cell;

	foreach (cell, sources)
	{
		if (access_meets_itself(lfirst(cell), a, b))
			return UNFOUNDED;
	}
	return sources != NIL || passes_its_interval(flow, a, b) ? certainty : UNFOUNDED;
}

/* Do its limits show all that the markers pick? They miss LIKE :date || '%', and :hour = 23. */
bool
scan_is_understood(const TableScan *scan, Slice run)
{
	uint32 shown = 0;
	ListCell *cell;

	foreach (cell, scan->access->dimensions)
	{
		Range range = dimension_range(scan->access, foreach_current_index(cell), run);

		if (range.low != PG_INT64_MIN || range.high != PG_INT64_MAX)
			shown |= ((Dimension *) lfirst(cell))->limit->markers;
	}
	foreach (cell, scan->facts)
	{
		const Fact *fact = lfirst(cell);
		uint32 markers = fact->arms == NIL ? expression_markers(fact->clause) : 0;

		if (markers != 0 && (!contain_var_clause(fact->clause) ||
							 (bms_is_member(scan->number, numbers_in(fact->clause)) &&
							  (fact->strategy == 0 || (markers & ~shown) != 0))))
			return false;
	}
	return true;
}

/* How far an objection can rest on the limits of a statement's scans. */
Certainty
limits_are_whole(const Flow *flow, Slice run)
{
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		if (!scan_is_understood(lfirst(cell), run))
			return LIKELY;
	}
	return CERTAIN;
}

/* NULL if not known. The key may be an expression, or belong to the table of a WITH query. */
Node *
value_of_key(const Flow *flow, int key)
{
	return key > 0 && key <= list_length(flow->values) ? list_nth(flow->values, key - 1) : NULL;
}

/* The statement that puts back what this one removes: itself, a later INSERT, or NULL. */
Flow *
refill_of(const Review *review, const Flow *flow, const char *table)
{
	bool is_later = false;
	ListCell *cell;

	foreach (cell, table != NULL ? review->flows : NIL)
	{
		Flow *other = lfirst(cell);
		const char *filled = other->inserted != NULL ? other->inserted->table : other->table;

		is_later |= other == flow;
		if (is_later && filled != NULL && strcmp(filled, table) == 0 &&
			(other->statement->kind != STATEMENT_PLAIN || other->inserted != NULL ||
			 (other->matched != NULL && other->updated == NULL) ||
			 IsA(other->statement->raw->stmt, InsertStmt)))
			return other;
	}
	return NULL;
}

/* The sides on which any of the facts bounds the scan. An OR does only where all its arms do. */
int
sides_bounded_by(SidesOfFact sides_of, const List *facts, const TableScan *scan)
{
	int sides = 0;
	ListCell *cell;

	foreach (cell, facts)
	{
		const Fact *fact = lfirst(cell);
		int own = sides_of(fact, scan);

		for (int i = 0; i < list_length(fact->arms); i++)
			own &= sides_bounded_by(sides_of, list_nth(fact->arms, i), scan);
		sides |= own;
	}
	return sides;
}

bool
access_is_of(const Access *access, const char *table)
{
	return access->table != NULL && strcmp(access->table, table) == 0;
}

/* ACCESS_CHANGE includes ACCESS_CLEAR. */
bool
flow_has_access(const Flow *flow, const char *table, AccessKind kind)
{
	ListCell *cell;

	foreach (cell, flow->accesses)
	{
		const Access *access = lfirst(cell);

		if ((access->kind == kind || Min(access->kind, ACCESS_CHANGE) == kind) &&
			access_is_of(access, table))
			return true;
	}
	return false;
}

/* Does a statement, after the one given if any, touch the table in that way? */
bool
script_has_access(const Review *review, const Flow *after, const char *table, AccessKind kind)
{
	for (int i = list_length(review->flows) - 1; i >= 0 && list_nth(review->flows, i) != after; i--)
	{
		if (flow_has_access(list_nth(review->flows, i), table, kind))
			return true;
	}
	return false;
}

/* Does it write a temporary table that the script has made? */
bool
flow_is_temporary(const Flow *flow)
{
	const RangeVar *target = flow->statement->relation;
	const MadeTable *made =
		target != NULL && flow->made != NULL ? flow_made_table(flow, target->relname) : NULL;

	return made != NULL && made->is_temporary;
}

/* A snapshot takes the same rows again and again, but writes a marker's value with them. */
bool
is_stamped(const Flow *flow)
{
	return expression_markers((Node *) flow->values) != 0;
}

/* Does it add rows to a table in which the script neither looks for them nor removes any? */
bool
flow_appends(const Review *review, const Flow *flow)
{
	return flow->inserted != NULL && flow->matched == NULL &&
		   !script_has_access(review, NULL, flow->table, ACCESS_CHANGE) &&
		   !script_has_access(review, NULL, flow->table, ACCESS_READ);
}

bool
has_time_marker(const Statement *statement, TokenRange range)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = range.first; i < range.end; i++)
	{
		const Marker *marker = token_at(tokens, i)->kind == TOKEN_PARAM
								   ? markers_get(statement->text->set, token_at(tokens, i)->number)
								   : NULL;

		if ((marker != NULL && marker_is_time(marker)) || token_is_word(tokens, i, PARAM_FUNCTION))
			return true;
	}
	return false;
}

/* May markers be read where they cannot be seen: in a DO block, or through a setting? */
bool
script_hides_markers(const Review *review)
{
	const Tokens *tokens = review->text->tokens;

	for (int i = 0; i < tokens->count; i++)
	{
		if (token_is_word(tokens, i, "set_config"))
			return true;
		for (const char *at = tokens->items[i].kind == TOKEN_STRING ? tokens->items[i].value : "";
			 *at != '\0'; at++)
		{
			if (pg_strncasecmp(at, PARAM_FUNCTION, strlen(PARAM_FUNCTION)) == 0)
				return true;
		}
	}
	return false;
}

static bool
shifts(Node *node, void *unused)
{
	const char *name = node == NULL          ? ""
					   : IsA(node, OpExpr)   ? get_opname(((OpExpr *) node)->opno)
					   : IsA(node, FuncExpr) ? get_func_name(((FuncExpr *) node)->funcid)
											 : "";

	return (node != NULL && IsA(node, FuncExpr) &&
			((FuncExpr *) node)->funcid >= FirstNormalObjectId) ||
		   strstr(" + - || date_trunc date_bin ", psprintf(" %s ", name)) != NULL ||
		   expression_tree_walker(node, shifts, NULL);
}

/* May it name another time than its marker does, rather than the same one in another form? */
bool
expression_shifts(Node *node)
{
	return shifts(node, NULL);
}

static bool
find_offset(Node *node, void *offset)
{
	if (node != NULL && IsA(node, Param))
		*(int *) offset = Max(*(int *) offset, ((Param *) node)->location);
	return expression_tree_walker(node, find_offset, offset);
}

/* Where the last of its markers stands in text->sql, or -1. */
int
expression_offset(Node *node)
{
	int offset = -1;

	find_offset(node, &offset);
	return offset;
}

/* The same for a limit and its parts. */
int
marker_offset(const RowLimit *limit)
{
	int offset = expression_offset(limit->expr);
	ListCell *cell;

	foreach (cell, limit->parts)
	{
		int inner = marker_offset(lfirst(cell));

		offset = Max(offset, inner);
	}
	return offset;
}

const char *
marker_at(const Review *review, int offset)
{
	const MarkerUse *use = offset >= 0 ? markers_use_at(review->text, offset) : NULL;

	return use != NULL ? markers_spelling(review->text, use) : PARAM_FUNCTION "()";
}
