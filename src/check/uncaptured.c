/*
 * uncaptured.c
 *		What keep_undo and backfill_diff would miss of a script's writes.
 *
 * The refusals are those that a run makes (statement/unseen.c), and the warnings are those of
 * side_effects.c. Both go by rewritten queries, in which views, rules and defaults have been
 * applied. Of a statement that cannot be analysed before it runs, we use what can be known.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "check/side_effects.h"
#include "check/uncaptured.h"
#include "statement/obstacles.h"
#include "statement/target.h"
#include "subtransaction.h"

typedef struct NameSearch
{
	Review *review;
	const List *temporary;
} NameSearch;

static void
warn_of_obstacles(Review *review, Oid relid)
{
	const char *rule =
		obstacle_rule(relid, TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE);

	if (rule != NULL && get_rel_relkind(relid) != RELKIND_VIEW)
		review->warnings = messages_add(
			review->warnings, psprintf("backfill_undo may need rule \"%s\" on %s to be disabled",
									   rule, flow_table_name(relid, NULL)));
	if (obstacle_row_security(relid))
		review->warnings = messages_add(
			review->warnings,
			psprintf("the changes to %s can be neither shown nor undone while row-level security "
					 "applies to this role",
					 flow_table_name(relid, NULL)));
}

static void
check_family(Review *review, const TableWrite *write)
{
	List *family = write->has_children ? find_all_inheritors(write->relid, NoLock, NULL)
									   : list_make1_oid(write->relid);
	ListCell *cell;

	warn_of_obstacles(review, write->relid);
	foreach (cell, family)
		unseen_check_child(lfirst_oid(cell));
	side_effects_of_write(review, write, family);
}

static void
check_rewritten(Review *review, Query *query)
{
	ListCell *cell;

	foreach (cell, table_writes_of(query))
		check_family(review, lfirst(cell));
	side_effects_of_calls(review, (Node *) query);
}

static void
check_step(Review *review, const AnalyzedStep *step, const List *temporary)
{
	ListCell *cell;

	foreach (cell, pg_rewrite_query(copyObject(step->query)))
	{
		unseen_check_query(lfirst(cell),
						   step->plans != NIL ? list_nth(step->plans, foreach_current_index(cell))
											  : NULL,
						   temporary);
		check_rewritten(review, lfirst(cell));
	}
}

static void
rewrite(void *arg)
{
	List **queries = arg;

	*queries = pg_rewrite_query(copyObjectImpl(linitial(*queries)));
}

/* A flow analyses a query within a utility command, and one that reads the script's tables. */
static void
check_queries_of(Review *review, const Flow *flow)
{
	ListCell *original;
	ListCell *cell;

	foreach (original, flow->queries)
	{
		List *queries = list_make1(lfirst(original));

		/* An error is left to the run, as that of the analysis was. */
		if (subtransaction_probe(rewrite, &queries, SUBTRANSACTION_KEEP) != NULL)
			continue;
		foreach (cell, queries)
			check_rewritten(review, lfirst(cell));
	}
}

/* Of a write that is known only by its table and its kind, so that any column may be involved. */
static void
check_named(const NameSearch *search, const RangeVar *name, Oid relid, int events)
{
	Relation table;

	if (!OidIsValid(relid) || list_member(search->temporary, makeString(name->relname)))
		return;
	check_family(search->review, &(TableWrite){relid, name->inh, events});
	table = TRIGGER_FOR_INSERT(events) ? try_relation_open(relid, AccessShareLock) : NULL;
	if (table == NULL)
		return;
	for (int i = 0; i < RelationGetDescr(table)->natts; i++)
	{
		if (!TupleDescAttr(RelationGetDescr(table), i)->attisdropped)
			side_effects_of_calls(search->review, build_column_default(table, i + 1));
	}
	relation_close(table, NoLock);
}

static int
events_of_raw(const Node *raw)
{
	if (IsA(raw, DeleteStmt))
		return TRIGGER_TYPE_DELETE;
	if (IsA(raw, UpdateStmt))
		return TRIGGER_TYPE_UPDATE;
	if (IsA(raw, InsertStmt))
		return TRIGGER_TYPE_INSERT |
			   (((const InsertStmt *) raw)->onConflictClause != NULL ? TRIGGER_TYPE_UPDATE : 0);
	return TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE;
}

/* The statement's own write, and those in WITH. */
static bool
check_raw(Node *node, void *search)
{
	const RangeVar *name = node != NULL ? target_of_command(node) : NULL;

	if (name != NULL)
		check_named(search, name, table_find(name), events_of_raw(node));
	return raw_expression_tree_walker(node, check_raw, search);
}

static int
events_of_merge_or_replace(const Statement *statement)
{
	int events = statement->kind == STATEMENT_MERGE ? 0 : TRIGGER_TYPE_INSERT | TRIGGER_TYPE_DELETE;
	ListCell *cell;

	foreach (cell, statement->clauses)
		events |= event_of_command(((const MergeClause *) lfirst(cell))->command);
	return events;
}

/* A statement that reads what only the run creates may still name targets that exist. */
static void
check_unanalyzed(Review *review, const Flow *flow, const List *temporary)
{
	const Statement *statement = flow->statement;
	Node *raw = statement->kind == STATEMENT_PLAIN ? statement->raw->stmt : NULL;
	NameSearch search = {review, temporary};

	/* The flow has looked through a view, if it could. */
	if (raw == NULL)
		check_named(&search, statement->relation,
					OidIsValid(flow->relid) ? flow->relid : table_find(statement->relation),
					events_of_merge_or_replace(statement));
	else if (target_of_command(raw) == NULL && !IsA(raw, SelectStmt))
		unseen_check_command(raw, temporary);
	else if (flow->queries == NIL)
		check_raw(raw, &search);
}

static void
check_statement(Review *review, const Flow *flow, const AnalyzedStatement *analysis,
				const List *temporary)
{
	ListCell *cell;

	if (analysis == NULL)
		check_unanalyzed(review, flow, temporary);
	foreach (cell, analysis != NULL ? analysis->steps : NIL)
		check_step(review, lfirst(cell), temporary);
	if (analysis == NULL ||
		((AnalyzedStep *) linitial(analysis->steps))->query->commandType == CMD_UTILITY)
		check_queries_of(review, flow);
}

static void
point_at_statement(void *arg)
{
	const Statement *statement = arg;

	statement_errposition(statement, statement->range.first);
}

void
uncaptured_check(Review *review)
{
	ErrorContextCallback callback = {error_context_stack, point_at_statement};
	List *temporary = NIL;
	ListCell *flow_cell;
	ListCell *analysis_cell;

	forboth (flow_cell, review->flows, analysis_cell, review->analyses)
	{
		const Flow *flow = lfirst(flow_cell);
		char *made = flow->statement->kind == STATEMENT_PLAIN
						 ? temporary_made_by(flow->statement->raw->stmt)
						 : NULL;

		callback.arg = unconstify(Statement *, flow->statement);
		error_context_stack = &callback;
		check_statement(review, flow, lfirst(analysis_cell), temporary);
		error_context_stack = callback.previous;
		if (made != NULL)
			temporary = lappend(temporary, makeString(made));
	}
	foreach (flow_cell, review->check_flows)
		check_queries_of(review, lfirst(flow_cell));
}
