/*
 * warnings.c
 *		SQL that is probably not what was meant, but may be.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "guards/guards.h"
#include "statement/target.h"

static char *
warn_of_no_time_marker(const Review *review)
{
	ListCell *cell;

	foreach (cell, review->flows)
	{
		const Statement *statement = ((Flow *) lfirst(cell))->statement;

		if (has_time_marker(statement, statement->range))
			return NULL;
	}
	if (!review->use->first.slice.has_interval || script_hides_markers(review))
		return NULL;
	return "the SQL has no time marker, so every run does the same work; pick each run's rows "
		   "with :date, or with :interval_start and :interval_end, or go by key with over";
}

/* An upstream may yet make the table, and the workers then analyse the statement themselves. */
static char *
warn_of_no_analysis(const Review *review, const Flow *flow)
{
	if (flow->is_analyzed || flow->table == NULL || flow_is_temporary(flow) ||
		review->use->runs == 1 || review->use->after_upstream || review->use->depends_on_past ||
		guard_is_allowed(review, "unordered"))
		return NULL;
	return psprintf("the statement that writes %s can be analysed only in the run, so runs that "
					"touch the same rows may not take turns; if they can, pass "
					"depends_on_past => true, and if not, allow => '{unordered}'",
					flow->table);
}

static char *
warn_of_midnight(const Review *review, const Flow *flow)
{
	uint32 dates =
		1 << BUILTIN_DATE | 1 << BUILTIN_ISO_DATE | 1 << BUILTIN_START_DATE | 1 << BUILTIN_END_DATE;
	ListCell *cell;

	foreach (cell, flow->scans)
	{
		const TableScan *scan = lfirst(cell);

		for (int i = 0; i < 2 * list_length(scan->facts) && OidIsValid(scan->relid); i++)
		{
			const Fact *fact = list_nth(scan->facts, i / 2);
			const Var *column = (const Var *) fact->sides[i % 2];
			Node *value = fact->sides[1 - i % 2];

			if (fact->is_equality && IsA(column, Var) && column->varno == scan->number &&
				line_of(getBaseType(column->vartype)) >= LINE_LOCAL &&
				expression_markers(value) != 0 && (expression_markers(value) & ~dates) == 0 &&
				!expression_shifts(value))
				return psprintf("\"%s\" is a timestamp, so = %s picks only the rows at midnight; "
								"for the whole interval write " HALF_OPEN_BOUNDS,
								get_attname(scan->relid, column->varattno, false),
								marker_at(review, expression_offset(value)));
		}
	}
	return NULL;
}

/* Is it a total by time alone? Then no filter can leave out some rows of the target. */
static bool
is_grand_total(const Flow *flow)
{
	Bitmapset *used = NULL;
	ListCell *cell;

	foreach (cell, pull_var_clause((Node *) flow->values, 0))
	{
		if (line_of(lfirst_node(Var, cell)->vartype) < LINE_DATE)
			used = bms_add_member(used, lfirst_node(Var, cell)->varno);
	}
	foreach (cell, flow->scans)
	{
		if (bms_is_member(((TableScan *) lfirst(cell))->number, used))
			return false;
	}
	return flow->aggregates;
}

/* A constant from params that the source's facts have and the removal's lack; or NULL. */
static const char *
find_narrowing(const Flow *source, const List *removal_facts, Node *keys)
{
	List *known = NIL;
	ListCell *cell;

	foreach (cell, removal_facts)
		known = list_concat(known, ((Fact *) lfirst(cell))->params);
	foreach (cell, keys != NULL ? source->keys : NIL)
		known = lappend(known, makeString(get_attname(
								   source->relid, (AttrNumber) Max(lfirst_int(cell), 1), false)));
	foreach (cell, source->source_facts)
	{
		const Fact *fact = lfirst(cell);
		List *missing = list_difference(fact->params, known);
		List *columns = pull_var_clause(fact->clause, 0);

		/* A filter on a key leaves the rows with other keys alone. */
		if (missing != NIL && expression_markers(fact->clause) == 0 &&
			list_length(list_difference(columns, pull_var_clause(keys, 0))) == list_length(columns))
			return strVal(linitial(missing));
	}
	return NULL;
}

static char *
warn_of_narrowed_source(const Review *review, const Flow *flow)
{
	const Flow *source = refill_of(review, flow, flow->table);
	bool by_keys = statement_replaces_matches(flow->statement) && flow->matched != NULL &&
				   flow->removals == NIL;
	const char *name = NULL;
	List *keys = NIL;
	ListCell *cell;

	/* With a unique key, each source row replaces only itself. */
	foreach (cell, by_keys ? unique_keys_of(flow->relid) : NIL)
		by_keys &= lfirst(cell) == NULL || list_difference_int(lfirst(cell), flow->keys) != NIL;
	foreach (cell, by_keys ? flow->keys : NIL)
		keys = lappend(keys, value_of_key(flow, lfirst_int(cell)));
	if (by_keys)
		name = find_narrowing(flow, NIL, (Node *) keys);
	foreach (cell, source != NULL ? flow->removals : NIL)
		name = name != NULL ? name
							: find_narrowing(source, ((Removal *) lfirst(cell))->scan->facts, NULL);
	if (name == NULL || !OidIsValid(source->relid) || is_grand_total(source))
		return NULL;
	return psprintf(":%s narrows the source but not what is deleted from \"%s\", so the rows that "
					"it leaves out are lost; %s",
					name, get_rel_name(source->relid),
					!by_keys                       ? "put it in both conditions"
					: flow->statement->keys != NIL ? "add its column to the keys of USING"
												   : "compare its column in ON too");
}

/* The names of the columns that are read and of those that they fill, in step, as char *. */
typedef struct Positions
{
	List *read;
	List *filled;
} Positions;

static Positions
positions_of_insert(const Query *insert)
{
	Positions positions = {0};
	ListCell *cell;

	foreach (cell, insert->targetList)
	{
		const TargetEntry *item = lfirst(cell);
		const Var *column = (Var *) strip_implicit_coercions((Node *) item->expr);
		const RangeTblEntry *from =
			IsA(column, Var) ? rt_fetch(column->varno, insert->rtable) : NULL;

		if (from == NULL || from->rtekind != RTE_SUBQUERY)
			continue;
		positions.read =
			lappend(positions.read, strVal(list_nth(from->eref->colnames, column->varattno - 1)));
		positions.filled = lappend(positions.filled, item->resname);
	}
	return positions;
}

static Positions
positions_of_replace(const AnalyzedStatement *analysis)
{
	Positions positions = {.filled = analysis->filled_columns};
	ListCell *cell;

	foreach (cell, analysis->source->targetList)
		positions.read = lappend(positions.read, lfirst_node(TargetEntry, cell)->resname);
	return positions;
}

/* Is a column of that name filled from one of another name? */
static bool
is_filled_from_elsewhere(const Positions *positions, const char *name)
{
	ListCell *read;
	ListCell *filled;

	forboth (read, positions->read, filled, positions->filled)
	{
		if (lfirst(filled) != NULL && strcmp(lfirst(filled), name) == 0)
			return strcmp(lfirst(read), name) != 0;
	}
	return false;
}

static char *
warn_of_permuted_columns(const Flow *flow, const AnalyzedStatement *analysis)
{
	const Statement *statement = flow->statement;
	bool replace = statement->kind != STATEMENT_PLAIN && statement->kind != STATEMENT_MERGE;
	Positions positions = {0};
	ListCell *read;
	ListCell *filled;

	if (statement->kind == STATEMENT_PLAIN && IsA(statement->raw->stmt, InsertStmt))
		positions = positions_of_insert(((AnalyzedStep *) linitial(analysis->steps))->query);
	if (replace && !statement->by_name)
		positions = positions_of_replace(analysis);
	forboth (read, positions.read, filled, positions.filled)
	{
		if (lfirst(filled) != NULL && is_filled_from_elsewhere(&positions, lfirst(read)))
			return psprintf(
				"the insert goes by position, so the source's column \"%s\" fills the "
				"column \"%s\" of \"%s\"; %s",
				(char *) lfirst(read), (char *) lfirst(filled),
				(replace ? statement->relation : target_of_command(statement->raw->stmt))->relname,
				replace ? "write BY NAME to go by name" : "put the columns in the same order");
	}
	return NULL;
}

/* A table whose rows follow those that are deleted from this one, or InvalidOid. */
static Oid
find_follower(Oid table)
{
	Relation relation = relation_open(table, NoLock);
	const TriggerDesc *triggers = relation->trigdesc;
	Oid follower = InvalidOid;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers && !OidIsValid(follower); i++)
	{
		Oid function = triggers->triggers[i].tgfoid;

		if (function == F_RI_FKEY_CASCADE_DEL || function == F_RI_FKEY_SETNULL_DEL ||
			function == F_RI_FKEY_SETDEFAULT_DEL)
			follower = triggers->triggers[i].tgconstrrelid;
	}
	relation_close(relation, NoLock);
	return follower;
}

static char *
warn_of_cascade(const Flow *flow)
{
	StatementKind kind = flow->statement->kind;
	List *tables;
	ListCell *cell;

	if (kind == STATEMENT_PLAIN || kind == STATEMENT_MERGE || !OidIsValid(flow->relid))
		return NULL;
	LockRelationOid(flow->relid, AccessShareLock);

	/* This asks without waiting for a lock on any partition. */
	if (!target_describe(flow->relid, NULL)->cascades)
		return NULL;
	tables = find_all_inheritors(flow->relid, AccessShareLock, NULL);
	foreach (cell, tables)
	{
		const char *follower = get_rel_name(find_follower(lfirst_oid(cell)));

		if (follower != NULL)
			return psprintf("REPLACE deletes rows of \"%s\", which cascades to \"%s\" even if they "
							"are inserted again; MERGE updates rows in place",
							flow->statement->relation->relname, follower);
	}
	return NULL;
}

void
warnings_collect(Review *review)
{
	char *timeless = warn_of_no_time_marker(review);
	ListCell *cell;

	foreach (cell, review->flows)
	{
		const Flow *flow = lfirst(cell);
		const AnalyzedStatement *analysis = list_nth(review->analyses, foreach_current_index(cell));
		char *doubts[] = {flow_appends(review, flow) ? timeless : NULL,
						  warn_of_no_analysis(review, flow),
						  warn_of_midnight(review, flow),
						  analysis != NULL ? warn_of_permuted_columns(flow, analysis) : NULL,
						  warn_of_narrowed_source(review, flow),
						  warn_of_cascade(flow),
						  warn_of_newest_first(review, flow)};
		ListCell *scan;

		CHECK_FOR_INTERRUPTS();
		timeless = doubts[0] != NULL ? NULL : timeless;
		for (int i = 0; i < (int) lengthof(doubts); i++)
			review->doubts = messages_add(review->doubts, doubts[i]);
		foreach (scan, analysis != NULL && review->use->runs > 1
						   ? warn_of_full_scans(flow, analysis)
						   : NIL)
			review->warnings = messages_add(review->warnings, lfirst(scan));
	}

	/* Doing the same work again leaves wrong rows only if it appends. */
	review->warnings = messages_add(review->warnings, timeless);
}
