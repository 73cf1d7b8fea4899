/*
 * warnings.c
 *		SQL that is probably not what was meant, but may be.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "guards/guards.h"
#include "guards/warnings.h"
#include "statement/target.h"

/* Further ones would only bury the first. */
#define MAX_WARNINGS 20

Oid
warnings_root_table(Oid table)
{
	List *ancestors = get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL;

	return ancestors != NIL ? llast_oid(ancestors) : table;
}

static char *
warn_of_no_time_marker(const Review *review)
{
	ListCell *statement;
	ListCell *part;

	foreach (statement, review->statements)
	{
		foreach (part, ((ReviewedStatement *) lfirst(statement))->parts)
		{
			if (((Part *) lfirst(part))->builtins != 0)
				return NULL;
		}
	}
	if (!review->use->first.slice.has_interval || review_has_hidden_markers(review))
		return NULL;
	return "the SQL has no time marker, so every run does the same work; pick each run's rows "
		   "with :date, or with :interval_start and :interval_end";
}

static const Query *
plain_query(const ReviewedStatement *reviewed)
{
	return ((AnalyzedStep *) linitial(reviewed->analysis->steps))->query;
}

typedef struct TableSearch
{
	Oid target;
	const Query *writer; /* a query whose own entries for the target do not count */
	List *views;         /* those that have been opened */
} TableSearch;

static bool reads_table(Node *node, void *arg);

static bool
view_reads_table(Oid view, TableSearch *search)
{
	Relation relation = relation_open(view, AccessShareLock);
	Query *definition = copyObject(get_view_query(relation));

	relation_close(relation, NoLock);
	search->views = lappend_oid(search->views, view);
	return reads_table((Node *) definition, search);
}

static bool
entry_reads_table(const RangeTblEntry *entry, TableSearch *search)
{
	const Query *writer = search->writer;

	if (entry->rtekind != RTE_RELATION || !entry->inFromCl ||
		(writer != NULL && entry == rt_fetch(writer->resultRelation, writer->rtable)))
		return false;
	if (entry->relid == search->target || entry->relid == warnings_root_table(search->target) ||
		warnings_root_table(entry->relid) == search->target)
		return true;
	return entry->relkind == RELKIND_VIEW && !list_member_oid(search->views, entry->relid) &&
		   view_reads_table(entry->relid, search);
}

static bool
reads_table(Node *node, void *arg)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return entry_reads_table((RangeTblEntry *) node, arg);
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, reads_table, arg, QTW_EXAMINE_RTES_BEFORE);
	return expression_tree_walker(node, reads_table, arg);
}

static bool
keeps_to_interval(const Review *review, const Comparison *comparison)
{
	return review->use->first.slice.has_interval &&
		   (comparison->comparator == COMPARE_EQUAL || comparison->partner != NULL) &&
		   IsA(comparison->subject, ColumnRef) && !comparison->term->shape.shifted &&
		   !comparison->term->shape.opaque &&
		   !grain_is_shared(comparison->term->shape.grain, review->use);
}

/* Only where the target is the one table read is it plain whose rows the markers bound. */
static bool
reads_only_own_interval(const Review *review, const ReviewedStatement *reviewed)
{
	const List *read = reviewed->footprint.read;
	const List *comparisons = review_source(reviewed)->comparisons;
	ListCell *cell;

	if (list_length(read) != 1 ||
		strcmp(strVal(linitial(read)), review_target(reviewed)->relname) != 0)
		return false;
	for (int i = reviewed->statement->range.first; i < reviewed->statement->range.end; i++)
	{
		if (token_is_any_word(review->text->tokens, i, "or case filter over"))
			return false;
	}
	foreach (cell, comparisons)
	{
		if (!keeps_to_interval(review, lfirst(cell)))
			return false;
	}
	return comparisons != NIL;
}

static char *
warn_of_reading_target(const Review *review, const ReviewedStatement *reviewed)
{
	TableSearch search = {.target = reviewed->target};
	const Query *source = reviewed->analysis->source;

	if (review_is(reviewed, T_InsertStmt) || review_is(reviewed, T_UpdateStmt))
		source = search.writer = plain_query(reviewed);
	else if (reviewed->statement->kind == STATEMENT_PLAIN)
		return NULL;
	if (review->use->parallelism <= 1 || review->use->runs <= 1 ||
		!reads_table((Node *) unconstify(Query *, source), &search) ||
		reads_only_own_interval(review, reviewed))
		return NULL;
	return psprintf(
		"the source reads the target \"%s\" while parallelism is above 1, so a run may "
		"not see what earlier intervals write; if it must, pass depends_on_past => true",
		review_target(reviewed)->relname);
}

static char *
warn_of_midnight(const Review *review, const ReviewedStatement *reviewed)
{
	ListCell *cell;

	foreach (cell, review_source(reviewed)->comparisons)
	{
		const Comparison *each = lfirst(cell);

		if (each->comparator == COMPARE_EQUAL && IsA(each->subject, ColumnRef) &&
			(each->type == TIME_TYPE_TIMESTAMP || each->type == TIME_TYPE_WHOLE_SECONDS) &&
			IsA(each->term->expression, ParamRef) && each->term->shape.grain == GRAIN_DAY)
			return psprintf(
				"\"%s\" is a timestamp, so = %s picks only the rows at midnight; for the "
				"whole interval write " HALF_OPEN_BOUNDS,
				expression_name(each->subject), term_spelling(review->text, each->term));
	}
	return NULL;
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
warn_of_permuted_columns(const ReviewedStatement *reviewed)
{
	const Statement *statement = reviewed->statement;
	bool replace = statement->kind != STATEMENT_PLAIN && statement->kind != STATEMENT_MERGE;
	Positions positions = {0};
	ListCell *read;
	ListCell *filled;

	if (review_is(reviewed, T_InsertStmt))
		positions = positions_of_insert(plain_query(reviewed));
	if (replace && !statement->by_name)
		positions = positions_of_replace(reviewed->analysis);
	forboth (read, positions.read, filled, positions.filled)
	{
		if (lfirst(filled) != NULL && is_filled_from_elsewhere(&positions, lfirst(read)))
			return psprintf(
				"the insert goes by position, so the source's column \"%s\" fills the "
				"column \"%s\" of \"%s\"; %s",
				(char *) lfirst(read), (char *) lfirst(filled), review_target(reviewed)->relname,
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
warn_of_cascade(const ReviewedStatement *reviewed)
{
	StatementKind kind = reviewed->statement->kind;
	List *tables;
	ListCell *cell;

	if ((kind != STATEMENT_REPLACE_USING && kind != STATEMENT_REPLACE_WHERE) ||
		!OidIsValid(reviewed->target))
		return NULL;
	LockRelationOid(reviewed->target, AccessShareLock);

	/* This asks without waiting for a lock on any partition. */
	if (!target_describe(reviewed->target, NULL)->cascades)
		return NULL;
	tables = find_all_inheritors(reviewed->target, AccessShareLock, NULL);
	foreach (cell, tables)
	{
		const char *follower = get_rel_name(find_follower(lfirst_oid(cell)));

		if (follower != NULL)
			return psprintf("REPLACE deletes rows of \"%s\", which cascades to \"%s\" even if they "
							"are inserted again; MERGE updates rows in place",
							review_target(reviewed)->relname, follower);
	}
	return NULL;
}

static List *
add_warning(List *warnings, char *warning)
{
	ListCell *cell;

	if (warning == NULL || list_length(warnings) >= MAX_WARNINGS)
		return warnings;
	foreach (cell, warnings)
	{
		if (strcmp(lfirst(cell), warning) == 0)
			return warnings;
	}
	return lappend(warnings, warning);
}

static List *
add_from_analysis(List *warnings, const Review *review, const ReviewedStatement *reviewed)
{
	List *scans = review->use->runs > 1 ? warn_of_full_scans(reviewed) : NIL;
	ListCell *cell;

	foreach (cell, scans)
		warnings = add_warning(warnings, lfirst(cell));
	warnings = add_warning(warnings, warn_of_reading_target(review, reviewed));
	warnings = add_warning(warnings, warn_of_midnight(review, reviewed));
	return add_warning(warnings, warn_of_permuted_columns(reviewed));
}

List *
warnings_collect(const Review *review)
{
	List *warnings = add_warning(NIL, warn_of_no_time_marker(review));
	ListCell *cell;

	foreach (cell, review->statements)
	{
		const ReviewedStatement *reviewed = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (reviewed->analysis != NULL)
			warnings = add_from_analysis(warnings, review, reviewed);
		warnings = add_warning(warnings, warn_of_narrowed_source(reviewed));
		warnings = add_warning(warnings, warn_of_cascade(reviewed));
	}
	return warnings;
}
