/*
 * hidden_writes.c
 *		Statements that may do more than their flow shows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "catalog_scan.h"
#include "stale/hidden_writes.h"
#include "stale/log.h"
#include "statement/obstacles.h"
#include "statement/target.h"

static bool
is_temporary(const Flow *flow, const RangeVar *table)
{
	const MadeTable *made = flow_made_table(flow, table->relname);

	return table->relpersistence == RELPERSISTENCE_TEMP ||
		   (table->schemaname == NULL && made != NULL && made->is_temporary);
}

bool
flow_is_harmless_command(const Flow *flow)
{
	const Node *raw = flow->statement->kind == STATEMENT_PLAIN ? flow->statement->raw->stmt : NULL;

	switch (raw != NULL ? nodeTag(raw) : T_Invalid)
	{
		case T_ConstraintsSetStmt:
		case T_LockStmt:
		case T_NotifyStmt:
		case T_RefreshMatViewStmt:
		case T_VacuumStmt:
			return true;
		case T_VariableSetStmt:
			/* The limits on rows are evaluated in the pipeline's zone. */
			return ((VariableSetStmt *) raw)->name == NULL ||
				   pg_strcasecmp(((VariableSetStmt *) raw)->name, "timezone") != 0;
		case T_CreateStmt:
			return ((CreateStmt *) raw)->if_not_exists ||
				   is_temporary(flow, ((CreateStmt *) raw)->relation);
		case T_IndexStmt:
			return ((IndexStmt *) raw)->if_not_exists ||
				   is_temporary(flow, ((IndexStmt *) raw)->relation);
		case T_AlterTableStmt:
			return is_temporary(flow, ((AlterTableStmt *) raw)->relation);
		default:
			return false;
	}
}

/* Does the flow have all that a command of this kind does to rows? */
static bool
is_followed(const Node *raw)
{
	return IsA(raw, SelectStmt) || IsA(raw, InsertStmt) || IsA(raw, UpdateStmt) ||
		   IsA(raw, DeleteStmt) || IsA(raw, CreateTableAsStmt) || IsA(raw, TruncateStmt) ||
		   (IsA(raw, DropStmt) && ((DropStmt *) raw)->removeType == OBJECT_TABLE);
}

/* A flow describes one INSERT or UPDATE, and does not follow rows through RETURNING. */
static bool
writes_in_with(const Flow *flow)
{
	ListCell *cell;
	ListCell *with;

	foreach (cell, flow->queries)
	{
		foreach (with, lfirst_node(Query, cell)->cteList)
		{
			const Query *inner = (Query *) lfirst_node(CommonTableExpr, with)->ctequery;

			if (inner->commandType != CMD_SELECT &&
				(inner->commandType != CMD_DELETE || inner->returningList != NIL ||
				 lfirst_node(Query, cell)->commandType != CMD_INSERT))
				return true;
		}
	}
	return false;
}

/* By names, for a write to a table that the script has made, which is never analysed. */
static bool
may_write_elsewhere(Node *node, void *statement)
{
	FuncCandidateList function = node != NULL && IsA(node, FuncCall)
									 ? FuncnameGetCandidates(((FuncCall *) node)->funcname, -1, NIL,
															 false, false, false, true)
									 : NULL;

	for (; function != NULL; function = function->next)
	{
		if (function->oid >= FirstNormalObjectId &&
			func_volatile(function->oid) == PROVOLATILE_VOLATILE)
			return true;
	}
	return (node != NULL && node != statement && target_of_command(node) != NULL) ||
		   raw_expression_tree_walker(node, may_write_elsewhere, statement);
}

typedef struct TriggerSearch
{
	int events;
	const char *found;
} TriggerSearch;

/* Only a volatile function can write. The server's own and backfill_watch's do no harm. */
static void
visit_trigger(void *arg, HeapTuple row, TupleDesc columns)
{
	TriggerSearch *search = arg;
	const FormData_pg_trigger *trigger = (Form_pg_trigger) GETSTRUCT(row);

	if (trigger->tgenabled != TRIGGER_DISABLED && (trigger->tgtype & search->events) != 0 &&
		trigger->tgfoid >= FirstNormalObjectId &&
		func_volatile(trigger->tgfoid) == PROVOLATILE_VOLATILE &&
		!is_watch_trigger(trigger->tgfoid))
		search->found = pstrdup(NameStr(trigger->tgname));
}

static const char *
find_trigger(const Flow *flow)
{
	TriggerSearch search = {0};
	ListCell *cell;

	foreach (cell, flow->writes)
		search.events |=
			((RowWrite *) lfirst(cell))->inserts ? TRIGGER_TYPE_INSERT : TRIGGER_TYPE_UPDATE;
	if (flow->removals != NIL || flow->deletes_matches ||
		statement_replaces_matches(flow->statement))
		search.events |= TRIGGER_TYPE_DELETE;
	foreach (cell, find_all_inheritors(flow->relid, NoLock, NULL))
		catalog_scan_triggers(lfirst_oid(cell), visit_trigger, &search);
	return search.found;
}

const char *
flow_why_unseen(const Flow *flow)
{
	const Statement *statement = flow->statement;
	Node *raw = statement->kind == STATEMENT_PLAIN ? statement->raw->stmt : NULL;
	const char *trigger;

	if (!flow->is_analyzed)
		return "a statement of it cannot be analysed before it runs";
	if (raw != NULL && (IsA(raw, CallStmt) || IsA(raw, DoStmt)))
		return psprintf("%s hides what it writes", IsA(raw, DoStmt) ? "DO" : "CALL");
	if (flow_is_harmless_command(flow))
		return NULL;
	if (raw != NULL && !is_followed(raw))
		return psprintf("it is not known what its %s command does to rows",
						tokens_text(statement->text->tokens, statement->range.first,
									statement->range.first + 1));
	if (flow->hides_writes || (raw != NULL && flow->queries == NIL &&
							   target_of_command(raw) != NULL && may_write_elsewhere(raw, raw)))
		return "a volatile function, a rule or a view may write rows for it";
	if (writes_in_with(flow))
		return "it writes in a WITH query";
	if (!OidIsValid(flow->relid))
		return NULL;
	if (obstacle_row_security(flow->relid))
		return psprintf("row security may hide from it the rows that it has written to table %s",
						flow->table);
	if ((trigger = find_trigger(flow)) != NULL)
		return psprintf("trigger \"%s\" on table %s may write other rows", trigger, flow->table);
	return NULL;
}
