/*
 * uncaptured.c
 *		What keep_undo and backfill_diff would miss of a script's writes.
 *
 * The refusals are those that a run makes (statement/unseen.c). Triggers, foreign keys and
 *functions only get a warning: whether they write anything is not known until they run.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "check/uncaptured.h"
#include "statement/target.h"
#include "statement/unseen.h"

#define NOT_CAPTURED "which keep_undo and backfill_diff do not see"

/* Extensions' functions in C are mostly volatile for another reason, as uuid_generate_v4 is. */
static bool
may_write(Oid function)
{
	HeapTuple row = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	const FormData_pg_proc *form = row != NULL ? (Form_pg_proc) GETSTRUCT(row) : NULL;

	return form != NULL && form->provolatile == PROVOLATILE_VOLATILE &&
		   form->prolang != INTERNALlanguageId &&
		   (form->prolang != ClanguageId || form->prorettype == TRIGGEROID);
}

/* It reads the catalog, so as not to wait for a lock on a partition. */
static void
warn_of_triggers(Review *review, const TableWrite *write, Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
	{
		const FormData_pg_trigger *trigger = (Form_pg_trigger) GETSTRUCT(row);

		/* A child's statement triggers do not fire, and its clones are named with the parent. */
		if (relid != write->relid &&
			(!TRIGGER_FOR_ROW(trigger->tgtype) || OidIsValid(trigger->tgparentid)))
			continue;
		if (trigger->tgenabled != TRIGGER_DISABLED && (trigger->tgtype & write->events) != 0 &&
			may_write(trigger->tgfoid))
			review->warnings =
				messages_add(review->warnings,
							 psprintf("trigger \"%s\" on %s may write other rows, " NOT_CAPTURED,
									  NameStr(trigger->tgname), flow_table_name(relid, NULL)));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

static void
check_family(Review *review, const TableWrite *write)
{
	ListCell *cell;

	foreach (cell, write->has_children ? find_all_inheritors(write->relid, NoLock, NULL)
									   : list_make1_oid(write->relid))
	{
		CHECK_FOR_INTERRUPTS();
		unseen_check_child(lfirst_oid(cell));
		warn_of_triggers(review, write, lfirst_oid(cell));
	}
}

static void
check_step(Review *review, const AnalyzedStep *step, const List *temporary)
{
	ListCell *cell;
	ListCell *write;

	foreach (cell, pg_rewrite_query(copyObject(step->query)))
	{
		const Query *query = lfirst(cell);

		unseen_check_query(
			query, step->plans != NIL ? list_nth(step->plans, foreach_current_index(cell)) : NULL,
			temporary);
		foreach (write, table_writes_of(query))
			check_family(review, lfirst(write));
	}
}

static int
events_of(const Node *raw)
{
	if (raw != NULL && IsA(raw, DeleteStmt))
		return TRIGGER_TYPE_DELETE;
	if (raw != NULL && IsA(raw, UpdateStmt))
		return TRIGGER_TYPE_UPDATE;
	if (raw != NULL && IsA(raw, InsertStmt) && ((const InsertStmt *) raw)->onConflictClause == NULL)
		return TRIGGER_TYPE_INSERT;
	return TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE;
}

/* A statement that reads what only the run creates may still name a target that exists. */
static void
check_unanalyzed(Review *review, const Flow *flow, const List *temporary)
{
	const Node *raw = flow->statement->kind == STATEMENT_PLAIN ? flow->statement->raw->stmt : NULL;
	const RangeVar *name = raw != NULL ? target_of_command(raw) : flow->statement->relation;

	if (raw != NULL && name == NULL && !IsA(raw, SelectStmt))
		unseen_check_command(raw, temporary);
	else if (name != NULL && !list_member(temporary, makeString(name->relname)))
	{
		/* The flow has looked through a view, if it could. */
		TableWrite write = {OidIsValid(flow->relid) ? flow->relid : table_find(name), name->inh,
							events_of(raw)};

		if (OidIsValid(write.relid))
			check_family(review, &write);
	}
}

static void
warn_of_indirect_writes(Review *review, const Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->cascades)
	{
		HeapTuple row = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(lfirst_oid(cell)));
		const FormData_pg_constraint *key =
			row != NULL ? (Form_pg_constraint) GETSTRUCT(row) : NULL;

		if (key != NULL)
			review->warnings =
				messages_add(review->warnings,
							 psprintf("foreign key \"%s\" may change rows of %s, " NOT_CAPTURED,
									  NameStr(key->conname), flow_table_name(key->conrelid, NULL)));
	}
	foreach (cell, flow->routines)
	{
		if (may_write(lfirst_oid(cell)))
			review->warnings =
				messages_add(review->warnings,
							 psprintf("function %s is volatile and may write rows, " NOT_CAPTURED,
									  get_func_name(lfirst_oid(cell))));
	}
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
	ListCell *step;

	forboth (flow_cell, review->flows, analysis_cell, review->analyses)
	{
		const Flow *flow = lfirst(flow_cell);
		const AnalyzedStatement *analysis = lfirst(analysis_cell);
		char *made = flow->statement->kind == STATEMENT_PLAIN
						 ? temporary_made_by(flow->statement->raw->stmt)
						 : NULL;

		callback.arg = unconstify(Statement *, flow->statement);
		error_context_stack = &callback;
		if (analysis == NULL)
			check_unanalyzed(review, flow, temporary);
		foreach (step, analysis != NULL ? analysis->steps : NIL)
			check_step(review, lfirst(step), temporary);
		warn_of_indirect_writes(review, flow);
		error_context_stack = callback.previous;
		if (made != NULL)
			temporary = lappend(temporary, makeString(made));
	}
}
